//! Cursor, from its documentation. No test runs the real one.

mod payloads;

use std::path::Path;

use serde_json::json;

use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Processes, Registration,
};
use super::commands::CommandSources;
use super::files::ClientFiles;
use super::hooks::Event;
use super::settings_file::{self, any_entries};
use super::start::{IsGate, Obstacles, Outlook, Start, Startup};
use crate::records::Client;
use crate::sys::EnvDir;

const HOOKS_FILE: &str = "hooks.json";
const BORROWED: &[&str] = &[".claude/settings.json", ".claude/settings.local.json"];

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Cursor,
    program: "cursor",
    title: "Cursor",
    tested: None,
    hooks: payloads::HOOKS,
    tools: payloads::TOOLS,
    registration: Registration {
        file: HOOKS_FILE,
        managed: HOOKS_FILE,
        form: Form::Entries(|command, event| match event {
            Event::BeforeCall => json!({"command": command, "timeout": 30, "failClosed": true}),
            _ => json!({"command": command, "timeout": 30}),
        }),
        format: Some(("version", "1")),
        pin: None,
        turns_off: |_| false,
        hook_keys: &["/hooks"],
        false_by_default: &[],
        trust_key: None,
        comments: false,
        skills: ".cursor/skills",
        root: "\"$CURSOR_PROJECT_DIR\"",
        command_suffix: None,
        next_step: Some(
            "Cursor runs a project's hooks only in a workspace that you trust. agentwatch follows its \
             documentation, and has not been run with it.",
        ),
        lookup: Lookup::Checkout,
        shared_server: None,
    },
    // Only its command line: the editor serves every window, and its terminals are the user's own.
    startup: Startup {
        is_program: |path| Path::new(path).ends_with("cursor-agent"),
        valued: "api-key m mode model output-format sandbox workspace",
        lists: "resume",
        directory: "workspace",
        variables: &[],
        given_key: None,
        outlook: |start| Outlook {
            no_tools: start.options.has("h help v version")
                || start.runs("about login logout ls mcp models status update"),
            elsewhere: start.flag("cloud"),
            ..Outlook::default()
        },
        registrations,
    },
    paths: ClientPaths {
        dir: ".cursor",
        user_dir: (EnvDir::HOME, ".cursor"),
        signs: &[".cursor"],
        settings: &[HOOKS_FILE],
        user_settings: &[HOOKS_FILE, "cli-config.json", "mcp.json"],
        root_settings: &[],
        hook_files: &[],
        locked: &[],
        borrowed: BORROWED,
        shared_settings: &[],
        managed_dir: "/etc/cursor",
        managed_settings: &[HOOKS_FILE],
        harness: &[".cursor/{agents,commands,hooks,rules,skills}/**", ".cursor/{cli,mcp}.json"],
        is_shell_bookkeeping: |_| false,
        temporary_suffixes: &[],
        settings_suffixes: &[".tmp"],
        temporary_names: &[],
    },
    files: ClientFiles {
        invited: &[],
        invited_elsewhere: &[],
        invited_for: |_| None,
        state: &[(EnvDir::HOME, ".cursor/{*,projects}/**"), (EnvDir::CONFIG, "cursor/**")],
        private: &[(EnvDir::HOME, ".cursor/{chats,projects}"), (EnvDir::CONFIG, "cursor")],
        code: &[],
        installed: &[(EnvDir::DATA, "cursor-agent")],
        for_hooks: &[],
        hook_state: &[".cursor/hooks/{state,logs}"],
        npm_scope: None,
        mount_points: &[],
        placeholders: &[],
        worktrees: None,
    },
    processes: Processes {
        has_name: |program| {
            let versions = program.ancestors().nth(2);
            program.ends_with("index.js")
                && versions.is_some_and(|it| it.ends_with("cursor-agent/versions"))
        },
        scripts: &["index.js"],
        is_helper: |_| false,
        is_shared_server: |_| false,
        own_commands: &[],
        commands: CommandSources {
            shell_keys: &[],
            servers_key: "mcpServers",
            user_files: &[],
            project_files: &[".cursor/mcp.json"],
            project_variables: &[],
            plugins: None,
        },
        unwrap_command: |_| None,
        own_programs: &[],
        call_id_variable: None,
        tool_variable: None,
    },
    landlock: LandlockNeeds {
        names: &["cursor-agent"],
        open_user_dir: OpenUserDir::WhenNamed,
        home_file: None,
    },
};

/// Claude Code's settings do not count, since it reads those only if the user has asked it to.
fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let project = start.checkout.as_ref().unwrap_or(&start.cwd).join(".cursor");
    let dirs = [&project, &start.managed_dir].into_iter().chain(&start.user_dir);
    let settings = dirs.map(|dir| settings_file::read(&dir.join(HOOKS_FILE)));
    let registering = settings.filter(|it| any_entries(it, "preToolUse").into_iter().any(is_gate));
    registering.map(|_| Obstacles::new()).collect()
}
