//! How Qwen Code is started, and what keeps its hooks from running.

use crate::clients::gemini_family::{Names, PROJECT, given, outer_setting};
use crate::clients::settings_file::entries;
use crate::clients::start::{IsGate, Layer, Obstacles, Outlook, Start, Startup, is_on, setting};
use crate::shell::ToolOptions;
use crate::sys::BytePath;

const NAMES: Names = Names { dir: ".qwen", prefix: "QWEN_CODE", sandbox_variable: "QWEN_SANDBOX" };
/// Its launcher and itself, from npm and in its own archive.
pub(super) const SCRIPTS: &[&str] = &[
    "qwen-code/cli-entry.js",
    "qwen-code/cli.js",
    "qwen-code/lib/cli-entry.js",
    "qwen-code/lib/cli.js",
];
/// Either turns every hook off.
const MODES: [&str; 2] = ["QWEN_CODE_SAFE_MODE", "QWEN_CODE_SIMPLE"];
/// The setting for its sandbox, with which it runs no hook either.
const SANDBOX: &str = "/tools/executionSandbox";

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        matches!(path.rsplit('/').next(), Some("qwen" | "qwen-code"))
            || SCRIPTS.iter().any(|it| path.ends_with(it))
    },
    valued: "append-system-prompt approval-mode auth-type channel i input-format json-schema m \
        max-session-turns mcp-config model o openai-api-key openai-base-url output-format p prompt \
        prompt-interactive proxy session-id system-prompt",
    lists: "add-dir allowed-mcp-server-names allowed-tools core-tools e exclude-tools extensions \
        include-directories r resume s sandbox worktree",
    directory: "",
    variables: &[],
    given_key: Some("/context/includeDirectories"),
    outlook,
    registrations,
};

/// The subcommand with which it serves any project.
pub(super) fn listens(options: &ToolOptions) -> Option<&'static str> {
    match Vec::from_iter(options.operands.iter().map(String::as_str))[..] {
        ["serve", ..] => Some("`serve`"),
        ["channel", "start", ..] => Some("`channel start`"),
        _ => None,
    }
}

fn outlook(start: &Start) -> Outlook {
    let shared = listens(&start.options);
    let housekeeping = "auth board channel extensions hooks mcp sessions update";
    if start.options.has("h help v version l list-extensions")
        || shared.is_none() && start.runs(housekeeping)
    {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    let layers = NAMES.layers(start);
    let container = NAMES.container(start, &layers);
    Outlook {
        shared: shared.map(|cause| (cause.into(), "start `qwen` or `qwen --acp` in the project")),
        sandbox: container.is_some() || sandbox(&layers).is_some() || start.runs("sandbox"),
        elsewhere: container.map(|cause| format!("the container that {cause} asks for")),
        worktree: start.options.has("worktree"),
        given: given(start, "include-directories add-dir"),
        ..Outlook::default()
    }
}

/// The settings that turn its sandbox on.
fn sandbox(layers: &[Layer]) -> Option<&str> {
    outer_setting(layers, SANDBOX).filter(|it| it.0.is_object()).map(|(_, origin)| origin)
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let layers = NAMES.layers(start);
    let flag = start.flag("bare safe-mode");
    let switch = setting(&layers, "/disableAllHooks").filter(|it| *it.0 == true);
    let mode = |name: &str| {
        let in_settings = setting(&layers, &format!("/env/{name}"));
        let in_settings = in_settings
            .and_then(|(it, file)| Some((it.as_str()?.into(), format!("{name} in {file}"))));
        let (value, origin) = start.variable_or_env_file(name, NAMES.dir).or(in_settings)?;
        is_on(&value).then(|| format!("{origin} is set (unset it)"))
    };
    let for_all = [
        flag.map(|flag| format!("it is started with {flag} (leave that out)")),
        switch.map(|(_, origin)| format!("{origin} sets disableAllHooks (remove that key)")),
        sandbox(&layers).map(|origin| {
            format!(
                "{origin} sets tools.executionSandbox, with which it runs none (remove that key)"
            )
        }),
    ];
    let for_all = Vec::from_iter(for_all.into_iter().chain(MODES.map(mode)).flatten());
    let asks =
        outer_setting(&layers, "/security/folderTrust/enabled").is_some_and(|it| *it.0 == true);
    let distrust = NAMES.distrusting_file(start).filter(|_| asks).map(|file| {
        let (file, dir) = (BytePath::from(file), BytePath::from(&*start.cwd));
        format!("{file} does not trust {dir} (trust it when Qwen Code asks, or with /trust)")
    });
    let has_gate = |(_, layer): &(usize, &Layer)| {
        entries(&layer.settings, "PreToolUse").any(|it| is_gate(it.hook))
    };
    let obstacles = |(at, _)| {
        for_all.iter().cloned().chain(distrust.clone().filter(|_| at == PROJECT)).collect()
    };
    layers.iter().enumerate().filter(has_gate).map(obstacles).collect()
}
