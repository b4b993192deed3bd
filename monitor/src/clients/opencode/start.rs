//! How OpenCode is started, and what keeps its plugins from loading.

use std::path::{Path, PathBuf};

use crate::clients::settings_file::{self, PLUGIN_EVENT, any_entries};
use crate::clients::start::{IsGate, Obstacles, Outlook, Start, Startup, is_on, strings};
use crate::shell::ToolOptions;

pub(super) const SETTINGS: &[&str] = &["opencode.json", "opencode.jsonc"];
/// The plugin that `init` writes, in a project's or the user's directory, and in the host's.
pub(super) const PLUGIN: &str = "plugins/agentwatch.js";
pub(super) const MANAGED_PLUGIN: &str = "agentwatch.js";

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        matches!(path.rsplit('/').next(), Some("opencode" | "opencode.exe" | "opencode-ai"))
    },
    valued: "agent attach command dir format hostname log-level m mdns-domain model p password port \
        prompt replay-limit s session title u username variant",
    lists: "cors f file",
    directory: "dir",
    // It updates itself with a shell script, which cannot be told from a tool call's.
    variables: &[("OPENCODE_DISABLE_AUTOUPDATE", "1")],
    given_key: None,
    outlook,
    registrations,
};

/// The subcommand with which it serves any project.
pub(super) fn listens(options: &ToolOptions) -> Option<&str> {
    options.operands.first().map(String::as_str).filter(|it| matches!(*it, "serve" | "web"))
}

fn outlook(start: &Start) -> Outlook {
    let housekeeping = "agent auth completion db debug export import mcp models plug plugin providers \
        session stats uninstall upgrade";
    if start.options.has("h help v version") || start.runs(housekeeping) {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    let subcommand = listens(&start.options).or(start.runs("attach").then_some("attach"));
    let shared = subcommand.map(|name| format!("`{name}`")).or(start.flag("attach"));
    let alone = "start `opencode`, `opencode run` or `opencode acp` in the project";
    Outlook { shared: shared.map(|cause| (cause, alone)), ..Outlook::default() }
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let variable = |name: &str| {
        let is_set = start.variable(name).is_some_and(is_on);
        is_set.then(|| format!("the environment sets {name} (unset it)"))
    };
    let pure = start.flag("pure").map(|flag| format!("it is started with {flag} (leave that out)"));
    let pure = pure.or(variable("OPENCODE_PURE"));
    let no_project = variable("OPENCODE_DISABLE_PROJECT_CONFIG");

    // Its first operand may be the directory to work in.
    let cwd = Some(start.cwd.join(start.operand(0)))
        .filter(|dir| dir.is_dir() && !start.runs("run acp pr"));
    let cwd = cwd.as_deref().unwrap_or(&start.cwd);
    let in_checkout = |dir: &&Path| start.checkout.as_ref().is_none_or(|top| dir.starts_with(top));
    let of_project =
        cwd.ancestors().take_while(in_checkout).map(|dir| dir.join(".opencode").join(PLUGIN));
    let lists_it = |name: &&str| {
        let listed = strings(&settings_file::read(&start.managed_dir.join(name)), "/plugin");
        listed.iter().any(|it| it.ends_with(MANAGED_PLUGIN))
    };
    let of_host = SETTINGS.iter().any(lists_it).then(|| start.managed_dir.join(MANAGED_PLUGIN));
    let others = start.user_dir.iter().map(|dir| dir.join(PLUGIN)).chain(of_host);

    let has_gate = |path: &PathBuf| {
        any_entries(&settings_file::read(path), PLUGIN_EVENT).into_iter().any(is_gate)
    };
    let of_project =
        of_project.filter(has_gate).map(|_| pure.iter().chain(&no_project).cloned().collect());
    of_project.chain(others.filter(has_gate).map(|_| Vec::from_iter(pure.clone()))).collect()
}
