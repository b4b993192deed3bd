//! How Claude Code is started, and what keeps its hooks from running.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::clients::adapter::files_in;
use crate::clients::settings_file::entries;
use crate::clients::start::{
    IsGate, Layer, Obstacles, Outlook, Start, Startup, is_on, setting, strings,
};

const GIVEN_KEY: &str = "/permissions/additionalDirectories";
/// Either turns off every hook but a managed one.
const MODES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];
/// It names a program that is run in place of each hook's command.
const PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        let (dir, name) = path.rsplit_once('/').unwrap_or(("", path));
        matches!(name, "claude" | "claude.exe" | "claude.js" | "claude-code")
            || path.ends_with("claude-code/cli.js")
            || dir.ends_with("claude/versions")
    },
    valued: "agent agents append-system-prompt append-system-prompt-file autocompact debug-file \
        effort environment fallback-model input-format json-schema max-budget-usd max-turns model \
        n name output-format permission-mode permission-prompts permission-prompt-tool plugin-dir \
        plugin-url session-id setting-sources settings system-prompt system-prompt-file",
    lists: "add-dir allowedTools allowed-tools betas disallowedTools disallowed-tools file \
        mcp-config tools cloud d debug from-pr r resume remote-control teleport w worktree",
    directory: "",
    variables: &[("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1")],
    given_key: Some(GIVEN_KEY),
    outlook,
    registrations,
};

/// Where settings come from, the weakest first.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    User,
    Project,
    Local,
    Flag,
    Managed,
}

fn outlook(start: &Start) -> Outlook {
    let housekeeping = "accept-program auth auto-mode doctor import install mcp plugin plugins \
        purge setup-token update upgrade";
    if start.options.has("h help v version")
        || start.runs(housekeeping) && start.operand(1) != "serve"
    {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    let subcommand = start.runs("agents attach daemon logs respawn rm stop kill");
    let background = start
        .flag("bg background")
        .or_else(|| subcommand.then(|| format!("`{}`", start.operand(0))));
    let in_foreground =
        "run Claude Code in the foreground, in tmux if it is to outlast the terminal";
    let in_tmux = "leave it out, and use `agentwatch run` inside tmux";
    let layers = layers(start);
    let read = layers.iter().filter(|(source, _)| ignored(start, *source).is_none());
    let inline = start.options.value("settings").and_then(|it| serde_json::from_str(it).ok());
    let mut given: Vec<_> = start.options.values("add-dir").map(String::from).collect();
    given.extend(strings(&inline.unwrap_or_default(), GIVEN_KEY));
    Outlook {
        no_tools: false,
        moves_out: None,
        shared: background
            .map(|it| (it, in_foreground))
            .or_else(|| Some((start.flag("tmux")?, in_tmux))),
        elsewhere: start.flag("cloud remote environment desktop"),
        sandbox: setting(read.map(|it| &it.1), "/sandbox/enabled").is_some_and(|it| *it.0 == true),
        worktree: start.options.has("w worktree"),
        given,
        given_in: settings_file(start).into_iter().collect(),
    }
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let layers = layers(start);
    let has_gate =
        |layer: &Layer| entries(&layer.settings, "PreToolUse").any(|it| is_gate(it.hook));
    let registering = layers.iter().filter(|(_, layer)| has_gate(layer));
    registering.map(|(source, _)| obstacles(start, &layers, *source)).collect()
}

/// What keeps a hook from running that `source` registers.
fn obstacles(start: &Start, layers: &[(Source, Layer)], source: Source) -> Obstacles {
    let from = |wanted: fn(Source) -> bool| {
        let read = layers.iter().filter(move |it| wanted(it.0) && ignored(start, it.0).is_none());
        read.map(|it| &it.1)
    };
    let switch = |wanted: fn(Source) -> bool, key: &str| {
        let (_, origin) = setting(from(wanted), &format!("/{key}")).filter(|it| *it.0 == true)?;
        Some(format!("{origin} sets {key} (remove that key)"))
    };
    let outer = outer_environment(start);
    let variable = |wanted: fn(Source) -> bool, name: &str, counts: fn(&str) -> bool| {
        let (value, origin) = setting(outer.iter().chain(from(wanted)), &format!("/env/{name}"))?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_lowercase);
        counts(text.trim()).then(|| format!("{origin} sets {name} (unset it)"))
    };
    let is_managed = |source| source == Source::Managed;
    // A project's settings can neither choose a mode nor redirect a managed hook.
    let not_the_projects = |source| !matches!(source, Source::Project | Source::Local);
    let is_set = |value: &str| !value.is_empty();
    if source == Source::Managed {
        let found =
            [switch(is_managed, "disableAllHooks"), variable(not_the_projects, PREFIX, is_set)];
        return found.into_iter().flatten().collect();
    }
    let flags = ["bare", "safe-mode"].map(|name| start.flag(name));
    let flags = flags.into_iter().chain([ignored(start, source)]).flatten();

    let settings = [
        variable(|_| true, PREFIX, is_set),
        switch(|_| true, "disableAllHooks"),
        switch(is_managed, "allowManagedHooksOnly"),
    ];
    let modes = MODES.map(|name| variable(not_the_projects, name, is_on));
    let flags = flags.map(|flag| format!("it is started with {flag} (leave that out)"));
    flags.chain(modes.into_iter().chain(settings).flatten()).collect()
}

/// The option, if any, because of which it does not read `source`.
fn ignored(start: &Start, source: Source) -> Option<String> {
    let name = match source {
        Source::User => "user",
        Source::Project => "project",
        Source::Local => "local",
        Source::Flag | Source::Managed => return None,
    };
    let left_out = |list: &str| !list.split(',').any(|it| it.trim() == name);
    let left_out = start.options.value("setting-sources").is_some_and(left_out);
    start.flag("restricted").or_else(|| start.flag("setting-sources").filter(|_| left_out))
}

/// All its settings, the weakest first.
fn layers(start: &Start) -> Vec<(Source, Layer)> {
    let local = |dir: &Path| (Source::Local, dir.join(".claude/settings.local.json"));
    let mut files =
        Vec::from_iter(start.user_dir.as_ref().map(|it| (Source::User, it.join("settings.json"))));
    files.extend([(Source::Project, start.cwd.join(".claude/settings.json")), local(&start.cwd)]);
    files.extend(start.main_checkout.as_deref().map(local));
    files.extend(settings_file(start).map(|path| (Source::Flag, path)));
    let managed = files_in(&start.managed_dir, &["managed-settings.json", "managed-settings.d/"]);
    files.extend(managed.into_iter().map(|path| (Source::Managed, path)));
    files.dedup();
    let read = |(source, path): (_, PathBuf)| (source, Layer::read(&path));
    let mut layers: Vec<_> = files.into_iter().map(read).collect();
    if let Some(Ok(inline)) = start.options.value("settings").map(serde_json::from_str) {
        let at = layers.partition_point(|(source, _)| *source != Source::Managed);
        layers.insert(at, (Source::Flag, Layer::new("`--settings`", inline)));
    }
    layers
}

fn settings_file(start: &Start) -> Option<PathBuf> {
    let value = start.options.value("settings").filter(|it| !it.trim_start().starts_with('{'));
    value.map(|path| start.cwd.join(path))
}

/// The variables that it has before its settings add theirs, in the form of settings.
fn outer_environment(start: &Start) -> Vec<Layer> {
    let own: Value = start.environment.clone().into_iter().collect();
    let dir = start.variable("CLAUDE_CONFIG_DIR").or(start.variable("HOME"));
    let files = dir.map(|dir| Path::new(dir).join(".claude.json")).into_iter();
    let files = files.chain(start.user_dir.as_ref().map(|dir| dir.join(".config.json")));
    let own = Layer::new("the environment", Value::from_iter([("env", own)]));
    [own].into_iter().chain(files.map(|path| Layer::read(&path))).collect()
}
