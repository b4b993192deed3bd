//! How Copilot CLI is started, and what keeps its hooks from running.

use std::env;
use std::path::Path;

use crate::clients::adapter::files_in;
use crate::clients::settings_file::any_entries;
use crate::clients::start::{IsGate, Layer, Obstacles, Outlook, Start, Startup, setting, strings};
use crate::shell::ToolOptions;
use crate::sys::path::resolve;
use crate::sys::{BytePath, Instance};

/// Its settings in `.github`, Claude Code's that it reads before those, and the user's.
pub(super) const SETTINGS: &[&str] = &["copilot/settings.json", "copilot/settings.local.json"];
pub(super) const BORROWED: &[&str] = &[".claude/settings.json", ".claude/settings.local.json"];
pub(super) const USER_SETTINGS: &[&str] = &["config.json", "settings.json"];
/// Its directories of hooks: a project's or the user's, and the host's.
pub(super) const HOOKS_DIR: &str = "hooks/";
pub(super) const POLICY_DIR: &str = "policy.d/";

/// If either is `true`, it runs a project's hooks with `--prompt` too.
const TRUST_VARIABLES: [&str; 2] = ["COPILOT_ALLOW_ALL", "GITHUB_COPILOT_PROMPT_MODE_REPO_HOOKS"];

pub(super) const STARTUP: Startup = Startup {
    is_program: |path| {
        Path::new(path).ends_with("copilot") || path.ends_with("copilot/npm-loader.js")
    },
    valued: "C add-dir additional-mcp-config agent attachment context disable-mcp-server \
        environment-host i interactive log-dir log-level mode model n name output-format p \
        plugin-dir port prompt reasoning-effort session-id stream",
    lists: "allow-tool allow-url available-tools connect deny-tool deny-url excluded-tools r resume \
        secret-env-vars share w worktree",
    directory: "C",
    variables: &[],
    given_key: None,
    outlook,
    registrations,
};

/// The option with which it serves whoever connects.
pub(super) fn listens(options: &ToolOptions) -> Option<&'static str> {
    let servers = ["server", "headless", "ahp-host", "environment-host"];
    let server = servers.into_iter().find(|it| options.has(it) && !options.has("stdio"));
    server.or((options.has("acp") && options.has("port")).then_some("acp"))
}

fn outlook(start: &Start) -> Outlook {
    let housekeeping = "app completion config help instruction login lsp mcp memories plugin sandbox \
        sessions skill update version";
    if start.options.has("h help v version") || start.runs(housekeeping) {
        return Outlook { no_tools: true, ..Outlook::default() };
    }
    let shared = listens(&start.options).and_then(|name| start.flag(name)).or(start.flag("ahp"));
    Outlook {
        shared: shared.map(|flag| (flag, "leave it out, or talk to it with `--acp` or `--stdio`")),
        moves_out: start.options.has("w worktree").then(|| "`--worktree`".into()),
        elsewhere: start.flag("cloud connect"),
        sandbox: sandbox(start).is_some(),
        given: start.options.values("add-dir").map(Into::into).collect(),
        ..Outlook::default()
    }
}

/// What turns its sandbox on.
fn sandbox(start: &Start) -> Option<String> {
    let mut layers = users(start, USER_SETTINGS);
    layers.push(managed(start));
    let set = setting(&layers, "/sandbox/enabled").filter(|it| *it.0 == true);
    let set = set.filter(|_| !start.options.has("no-sandbox"));
    start.flag("sandbox").or(set.map(|(_, origin)| format!("sandbox.enabled in {origin}")))
}

/// Why a hook cannot reach the daemon. All but the host's run inside the sandbox, if that is on.
fn shut_in(start: &Start) -> Option<String> {
    let (cause, socket_dir) = (sandbox(start)?, Instance::from_env().run_dir());
    let layers = users(start, USER_SETTINGS);
    let lists =
        ["readonly", "readwrite"].map(|it| format!("/sandbox/userPolicy/filesystem/{it}Paths"));
    let mut open =
        layers.iter().flat_map(|it| lists.iter().flat_map(|list| strings(&it.settings, list)));
    (!open.any(|dir| socket_dir.starts_with(dir))).then(|| {
        let [program, dir] = [env::current_exe().unwrap_or_default(), socket_dir].map(BytePath::from);
        format!(
            "with {cause}, the hook runs in its sandbox and cannot reach the daemon (add {program} and \
             {dir} to sandbox.userPolicy.filesystem.readonlyPaths in its settings.json)"
        )
    })
}

fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let top = start.checkout.as_deref().unwrap_or(&start.cwd);
    let github = top.join(".github");
    let (user, distrust) = (users(start, USER_SETTINGS), distrust(start, top));
    let project = Vec::from_iter(read(top, BORROWED).into_iter().chain(read(&github, SETTINGS)));
    let switch = |layers: &[&Layer], key: &str| {
        let (_, origin) =
            setting(layers.iter().copied(), &format!("/{key}")).filter(|it| *it.0 == true)?;
        Some(format!("{origin} sets {key} (remove that key)"))
    };
    let read_settings = user.iter().chain(project.iter().filter(|_| distrust.is_none()));
    let unless_managed = [
        switch(&Vec::from_iter(read_settings), "disableAllHooks"),
        switch(&[&managed(start)], "allowManagedHooksOnly"),
        shut_in(start),
    ];
    let has_gate =
        |layer: &&Layer| any_entries(&layer.settings, "PreToolUse").into_iter().any(is_gate);
    let mut found = Vec::from_iter(
        read(&start.managed_dir, &[POLICY_DIR]).iter().filter(has_gate).map(|_| Obstacles::new()),
    );
    let (of_user, of_project) = (users(start, &[HOOKS_DIR]), read(&github, &[HOOKS_DIR]));
    for (layers, distrust) in [([&user, &of_user], None), ([&project, &of_project], distrust)] {
        for layer in layers.into_iter().flatten().filter(has_gate) {
            let own = [distrust.clone(), switch(&[layer], "disableAllHooks")];
            found.push(unless_managed.iter().cloned().chain(own).flatten().collect());
        }
    }
    found
}

/// Why it does not read the settings at `top`. In a terminal it asks first, or else exits.
fn distrust(start: &Start, top: &Path) -> Option<String> {
    let config = users(start, &USER_SETTINGS[..1]);
    let mut trusted = config.iter().flat_map(|it| strings(&it.settings, "/trustedFolders"));
    let own = [Some(&start.cwd), start.main_checkout.as_ref()];
    let is_trusted = !start.options.has("p prompt")
        || start.options.has("trust-folder") && start.cwd == top
        || TRUST_VARIABLES.iter().any(|name| start.variable(name) == Some("true"))
        || trusted.any(|dir| own.iter().flatten().any(|it| it.starts_with(resolve(dir.as_ref()))));
    let top = BytePath::from(top);
    (!is_trusted).then(|| format!("it does not trust {top} (start it there with `--trust-folder`)"))
}

fn users(start: &Start, names: &[&str]) -> Vec<Layer> {
    start.user_dir.iter().flat_map(|dir| read(dir, names)).collect()
}

fn managed(start: &Start) -> Layer {
    Layer::read(&start.managed_dir.join("managed-settings.json"))
}

fn read(dir: &Path, names: &[&str]) -> Vec<Layer> {
    files_in(dir, names).iter().map(|path| Layer::read(path)).collect()
}
