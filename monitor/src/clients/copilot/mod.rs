//! GitHub Copilot CLI.

mod files;
mod payloads;
mod processes;
mod start;

use serde_json::json;

use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Registration,
};
use crate::records::Client;

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Copilot,
    program: "copilot",
    title: "Copilot CLI",
    tested: Some("1.0.102"),
    hooks: payloads::HOOKS,
    tools: payloads::TOOLS,
    registration: Registration {
        file: "hooks/agentwatch.json",
        managed: "policy.d/agentwatch.json",
        // The host's hooks need `bash` and the version. Any failure before a call refuses it.
        form: Form::Entries(
            |command, _| json!({"type": "command", "bash": command, "timeoutSec": 30}),
        ),
        format: Some(("version", "1")),
        pin: None,
        turns_off: |settings| settings["disableAllHooks"] == true,
        hook_keys: &["/hooks", "/disableAllHooks", "/disabledHooks"],
        false_by_default: &["/disableAllHooks"],
        trust_key: None,
        comments: false,
        skills: ".github/skills",
        root: "\"$COPILOT_PROJECT_DIR\"",
        command_suffix: None,
        next_step: Some("Copilot CLI runs a project's hooks only in a folder that you trust."),
        lookup: Lookup::Checkout,
        shared_server: None,
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".github",
        user_dir: (files::USER_DIR, ""),
        signs: &[".github/hooks", ".github/copilot"],
        settings: start::SETTINGS,
        user_settings: start::USER_SETTINGS,
        root_settings: &[],
        hook_files: &[start::HOOKS_DIR],
        locked: &["hooks/*.json"],
        borrowed: start::BORROWED,
        shared_settings: &[],
        managed_dir: "/etc/github-copilot",
        managed_settings: &["managed-settings.json", start::POLICY_DIR],
        harness: &[".github/{agents,extensions,hooks,skills}/**", ".github/{lsp,mcp}.json"],
        is_shell_bookkeeping: |path| path.starts_with(b"/tmp/copilot-detached-"),
        temporary_suffixes: &[".tmp.*"],
        settings_suffixes: &[".lock"],
        temporary_names: &[],
    },
    files: files::FILES,
    processes: processes::PROCESSES,
    landlock: LandlockNeeds {
        names: &["copilot", "npm-loader.js"],
        open_user_dir: OpenUserDir::Always,
        home_file: None,
    },
};
