//! How Gemini CLI is started, and what keeps its hooks from running.

use serde_json::Value;

use crate::clients::gemini_family::{Names, given, outer_setting};
use crate::clients::settings_file::entries;
use crate::clients::start::{IsGate, Layer, Obstacles, Outlook, Start, Startup, setting, strings};
use crate::sys::BytePath;

const NAMES: Names =
    Names { dir: ".gemini", prefix: "GEMINI_CLI", sandbox_variable: "GEMINI_SANDBOX" };
const TRUST_VARIABLE: &str = "GEMINI_CLI_TRUST_WORKSPACE";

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
    variables: &[],
    given_key: Some("/context/includeDirectories"),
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
    let layers = NAMES.layers(start);
    let container = NAMES.container(start, &layers);
    Outlook {
        sandbox: container.is_some()
            || setting(&layers, "/security/toolSandboxing").is_some_and(|it| *it.0 == true),
        elsewhere: container.map(|cause| format!("the container that {cause} asks for")),
        worktree: start.options.has("w worktree"),
        given: given(start, "include-directories"),
        ..Outlook::default()
    }
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let layers = NAMES.layers(start);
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
    let never_asks =
        outer_setting(layers, "/security/folderTrust/enabled").is_some_and(|it| *it.0 == false);
    match start.variable(TRUST_VARIABLE) {
        _ if start.options.has("skip-trust") => return None,
        Some("false") => {
            return Some(format!("the environment has {TRUST_VARIABLE}=false (unset it)"));
        }
        Some("true") => return None,
        _ if never_asks => return None,
        _ => {}
    }
    NAMES.distrusting_file(start).map(|file| {
        let (file, dir) = (BytePath::from(file), BytePath::from(&*start.cwd));
        format!("{file} does not trust {dir} (trust it when Gemini CLI asks, or with /permissions)")
    })
}
