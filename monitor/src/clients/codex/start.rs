//! How Codex is started: its shared server, where its tools run, and its sandbox.

use super::config::{self, Config};
use super::trust;
use crate::clients::start::{Outlook, Start, Startup, strings};
use crate::shell::ToolOptions;

/// Set, it keeps the shared server out. With a value, tools run at that address.
const SERVER_VARIABLE: &str = "CODEX_EXEC_SERVER_URL";
const GIVEN_KEY: &str = "/sandbox_workspace_write/writable_roots";
const NO_SANDBOX: &str = "danger-full-access";

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        let name = path.rsplit('/').next().unwrap_or(path);
        matches!(name, "codex" | "codex.js")
            || name.starts_with("codex-") && name.contains("-unknown-linux-")
    },
    valued: "a ask-for-approval add-dir C cd c config color disable enable env listen \
        local-provider m message model o output-last-message output-schema p profile remote \
        remote-auth-token-env s sandbox thread",
    lists: "i image",
    directory: "C cd",
    variables: &[(SERVER_VARIABLE, "")],
    given_key: Some(GIVEN_KEY),
    outlook,
    registrations: trust::registrations,
};

fn outlook(start: &Start) -> Outlook {
    let housekeeping = "apply archive completion debug delete features help login logout mcp \
        migrate-nfs-db migrate-rollouts plugin unarchive update";
    let generates = start.runs("app-server") && start.operand(1).starts_with("generate-");
    if start.options.has("h help V version") || start.runs(housekeeping) || generates {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    let config = Config::read(start);
    let mut given: Vec<_> = start.options.values("add-dir").map(String::from).collect();
    given.extend(config.flags.iter().flat_map(|layer| strings(&layer.settings, GIVEN_KEY)));
    Outlook {
        moves_out: None,
        no_tools: start.runs("doctor exec-server sandbox"),
        shared: shared(start),
        elsewhere: elsewhere(start),
        sandbox: start.runs("sandbox") || has_sandbox(start, &config),
        worktree: false,
        given,
        given_in: config::profile(start).into_iter().collect(),
    }
}

fn shared(start: &Start) -> Option<(String, &'static str)> {
    let plain = "start plain `codex` or `codex exec`, which then has a server of its own";
    let remote = start.options.value("remote");
    if remote.is_some_and(|address| address.starts_with("unix:")) {
        return Some(("`--remote unix://`".into(), "leave it out"));
    }
    let is_local = remote.is_none() && !start.options.has("cloud");
    match (start.operand(0), start.operand(1)) {
        ("agents", _) if is_local && !start.options.has("no-daemon") => {
            Some(("`agents`".into(), "add `--no-daemon`"))
        }
        (name @ ("queue" | "remote-control"), _) if is_local => Some((format!("`{name}`"), plain)),
        ("app-server", name @ ("daemon" | "proxy")) => {
            Some((format!("`app-server {name}`"), plain))
        }
        ("app-server", _) if listens(&start.options) => {
            Some(("`app-server --listen`".into(), "use `--stdio`"))
        }
        _ => None,
    }
}

/// Whether a server with these options takes connections.
pub(super) fn listens(options: &ToolOptions) -> bool {
    options.value("listen").is_some_and(|it| !matches!(it, "stdio://" | "off"))
}

fn elsewhere(start: &Start) -> Option<String> {
    let is_interactive =
        !start.runs("app-server doctor e exec exec-server mcp-server review sandbox");
    let by_variable = match start.environment.get(SERVER_VARIABLE) {
        Some(address) if !address.is_empty() => Some(SERVER_VARIABLE.into()),
        None if is_interactive && !start.options.has("no-daemon") => Some(format!(
            "a wrapper that unsets {SERVER_VARIABLE} (add `--no-daemon` to keep its shared server out)"
        )),
        _ => None,
    };
    start
        .flag("remote cloud")
        .or_else(|| start.runs("cloud").then(|| "`cloud`".into()))
        .or(by_variable)
}

fn has_sandbox(start: &Start, config: &Config) -> bool {
    let configured = config.all().rev().find_map(|layer| {
        let profile = layer.settings["default_permissions"].as_str();
        profile.map(|name| name.trim_start_matches(':')).or(layer.settings["sandbox_mode"].as_str())
    });
    let mode = if start.options.has("dangerously-bypass-approvals-and-sandbox yolo") {
        Some(NO_SANDBOX)
    } else if start.options.has("approve-for-me full-auto") {
        None
    } else {
        start.options.value("s sandbox").map(|it| it.trim_start_matches('=')).or(configured)
    };
    let permitted = config.requirements.settings["allowed_sandbox_modes"].as_array();
    mode != Some(NO_SANDBOX) || permitted.is_some_and(|modes| !modes.contains(&NO_SANDBOX.into()))
}
