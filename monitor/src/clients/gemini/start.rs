//! How Gemini CLI is started, and what keeps its hooks from running.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::clients::settings_file::{self, entries};
use crate::clients::start::{IsGate, Layer, Obstacles, Outlook, Start, Startup, setting, strings};
use crate::sys::path::resolve;
use crate::sys::{BytePath, text};

const SANDBOX_VARIABLE: &str = "GEMINI_SANDBOX";
const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";
/// The place of the project's settings among [`layers`].
const PROJECT: usize = 2;

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        let name = path.rsplit('/').next().unwrap_or(path);
        matches!(name, "gemini" | "gemini.js" | "gemini-cli")
            || path.ends_with("gemini-cli/dist/index.js")
    },
    valued: "approval-mode delete-session i include-directories m model o output-format p prompt \
        prompt-interactive session-file session-id",
    lists: "admin-policy allowed-mcp-server-names allowed-tools e extensions policy r resume s \
        sandbox w worktree",
    directory: "",
    server_off: None,
    given_key: "/context/includeDirectories",
    outlook,
    registrations,
};

fn outlook(start: &Start) -> Outlook {
    let listing = "h help v version l list-extensions list-models list-sessions delete-session";
    let housekeeping = "extension extensions gemma hook hooks mcp models skill skills";
    if start.options.has(listing) || start.runs(housekeeping) {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    // The project's settings count even in a folder that is not trusted, since it is about to ask.
    let layers = layers(start);
    let container = container(start, &layers);
    let given = start.options.values("include-directories").flat_map(|list| list.split(','));
    Outlook {
        sandbox: container.is_some()
            || setting(&layers, "/security/toolSandboxing").is_some_and(|it| *it.0 == true),
        elsewhere: container.map(|cause| format!("the container that {cause} asks for")),
        worktree: start.options.has("w worktree"),
        given: given.map(|dir| dir.trim().into()).collect(),
        ..Outlook::default()
    }
}

/// What makes it start again inside a container.
fn container(start: &Start, layers: &[Layer]) -> Option<String> {
    let is_on = |text: &str| !matches!(text.trim().to_lowercase().as_str(), "" | "0" | "false");
    // This one says that it is in the container already.
    if start.variable("SANDBOX").is_some() {
        return None;
    }
    let own = start.variable(SANDBOX_VARIABLE).map(|it| (it.into(), SANDBOX_VARIABLE.into()));
    if let Some((value, origin)) = own.or_else(|| in_env_file(start)) {
        return is_on(&value).then_some(origin);
    }
    if start.options.has("s sandbox no-sandbox") {
        let on = start.options.value("s sandbox").is_none_or(is_on);
        return (on && !start.options.has("no-sandbox")).then(|| "`--sandbox`".into());
    }
    let (value, origin) = setting(layers, "/tools/sandbox")?;
    let on = *value == true || value["enabled"] == true || value.as_str().is_some_and(is_on);
    on.then(|| format!("tools.sandbox in {origin}"))
}

/// The sandbox's variable in the nearest `.env` file, and where that is.
fn in_env_file(start: &Start) -> Option<(String, String)> {
    let dirs = start.cwd.ancestors().chain(start.user_dir.as_deref().and_then(Path::parent));
    let mut files = dirs.flat_map(|dir| [dir.join(".gemini/.env"), dir.join(".env")]);
    let file = files.find(|file| file.is_file())?;
    let text = text::read(&file)?;
    let assigned =
        text.lines().filter_map(|line| line.trim_start_matches("export ").split_once('='));
    let (_, value) = assigned.rev().find(|(name, _)| name.trim() == SANDBOX_VARIABLE)?;
    let origin = format!("{SANDBOX_VARIABLE} in {}", BytePath::from(file));
    Some((value.trim().trim_matches(['"', '\'']).into(), origin))
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let layers = layers(start);
    let switch = setting(&layers, "/hooksConfig/enabled").filter(|it| *it.0 == false);
    let switch = switch
        .map(|(_, origin)| format!("{origin} turns hooksConfig.enabled off (remove that key)"));
    let for_all: Vec<_> = switch.into_iter().chain(distrust(start, &layers)).collect();
    let obstacles = |hook: &Value| {
        let name = hook["name"].as_str().or(hook["command"].as_str()).unwrap_or_default();
        let lists = |layer: &&Layer| {
            strings(&layer.settings, "/hooksConfig/disabled").contains(&name.into())
        };
        let listing = layers.iter().filter(lists).map(|Layer { origin, .. }| {
            format!("{origin} lists the hook in hooksConfig.disabled (take it out)")
        });
        for_all.iter().cloned().chain(listing).collect()
    };
    let hooks = layers.iter().flat_map(|layer| entries(&layer.settings, "BeforeTool"));
    hooks.map(|entry| entry.hook).filter(|hook| is_gate(hook)).map(obstacles).collect()
}

/// Why it does not trust its folder. It then runs no hook, not even the host's.
fn distrust(start: &Start, layers: &[Layer]) -> Option<String> {
    if start.variable("GEMINI_RESTRICTED_MODE") == Some("true") {
        return Some("the environment sets GEMINI_RESTRICTED_MODE (unset it)".into());
    }
    let outer = layers[..PROJECT].iter().chain(&layers[PROJECT + 1..]);
    let never_asks =
        setting(outer, "/security/folderTrust/enabled").is_some_and(|it| *it.0 == false);
    match start.variable(TRUST_VARIABLE) {
        _ if start.options.has("skip-trust") => return None,
        Some("false") => {
            return Some(format!("the environment has {TRUST_VARIABLE}=false (unset it)"));
        }
        Some("true") => return None,
        _ if never_asks => return None,
        _ => {}
    }
    let moved = start.variable("GEMINI_CLI_TRUSTED_FOLDERS_PATH").map(PathBuf::from);
    let file = moved.or_else(|| Some(start.user_dir.as_ref()?.join("trustedFolders.json")))?;
    let rules = settings_file::read(&file);
    let applies = |(dir, level): &(&String, &Value)| {
        let parent = Path::new(dir).parent().filter(|_| *level == "TRUST_PARENT");
        start.cwd.starts_with(resolve(&start.cwd.join(parent.unwrap_or(dir.as_ref()))))
    };
    let rule = rules.as_object().into_iter().flatten().filter(applies).max_by_key(|it| it.0.len());
    rule.is_none_or(|(_, level)| *level == "DO_NOT_TRUST").then(|| {
        let (file, dir) = (BytePath::from(file), BytePath::from(&*start.cwd));
        format!("{file} does not trust {dir} (trust it when Gemini CLI asks, or with /permissions)")
    })
}

/// Its settings, the weakest first: the host's defaults, the user's, the project's and the host's.
fn layers(start: &Start) -> [Layer; 4] {
    let moved = |name| start.variable(name).map(PathBuf::from);
    let host =
        moved("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(start.managed_dir.join("settings.json"));
    let defaults = moved("GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
        .unwrap_or(host.with_file_name("system-defaults.json"));
    let user = start.user_dir.as_ref().map(|dir| dir.join("settings.json")).unwrap_or_default();
    let files = [defaults, user, start.cwd.join(".gemini/settings.json"), host];
    files.map(|path| Layer::at(&path, settings_file::read(&path)))
}
