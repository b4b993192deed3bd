//! Codex.

mod config;
mod files;
mod processes;
mod start;
mod trust;

use std::path::Path;

use self::files::USER_DIR;
use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Pin, ROOT_FROM_GIT,
    Registration, Switch,
};
use super::entries::{REFUSE_ON_FAILURE, entry_with_status};
use super::hooks::{Ending, Event, Hooks, Tools};
use super::intent::{Intent, IntentError, command_argument};
use super::payload::Payload;
use super::{output, unlisted};
use crate::records::{Client, ToolKind};
use crate::shell::patch_changes;

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Codex,
    program: "codex",
    title: "Codex",
    tested: Some("0.177.3"),
    hooks: Hooks {
        events: &[
            ("SessionStart", Event::Start),
            ("PreToolUse", Event::BeforeCall),
            ("PostToolUse", Event::AfterCall),
            ("Stop", Event::Other),
        ],
        turn_ends: &["SessionStart", "Stop"],
        sent: |payload| {
            payload.text("turn_id").is_some()
                || payload.tool() == "apply_patch"
                || payload.text("transcript_path").is_some_and(|path| path.contains("/rollout-"))
        },
        translate: |_| {},
        answers: output::USUAL,
        start_dir_variable: None,
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, &["apply_patch"]),
            (ToolKind::Shell, &["Bash"]),
            (ToolKind::Read, &["view_image", "web_search"]),
        ],
        other_kind: unlisted::kind_of,
        command_argument: "command",
        subagents: &[],
        has_call_ids: true,
        parallel_edits: true,
        intent,
        ending,
    },
    registration: Registration {
        file: "hooks.json",
        managed: "hooks.json",
        form: Form::Groups(entry_with_status),
        format: None,
        pin: Some(Pin::Table("requirements.toml", "[features]\nhooks = true\n")),
        turns_off: |_| false,
        hook_keys: &["/hooks", "/features/hooks", "/features/codex_hooks"],
        false_by_default: &[],
        trust_key: Some("trusted_hash"),
        comments: false,
        skills: ".agents/skills",
        root: ROOT_FROM_GIT,
        command_suffix: Some(REFUSE_ON_FAILURE),
        next_step: Some(
            "Codex runs a project's hooks only once you trust them: type /hooks in it.",
        ),
        lookup: Lookup::MainCheckout,
        shared_server: Some(Switch {
            file: "config.toml",
            table: "features",
            key: "daemon_auto_start",
        }),
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".codex",
        user_dir: (USER_DIR, ""),
        signs: &[".codex"],
        settings: &["hooks.json", "config.toml"],
        user_settings: &["hooks.json", "config.toml"],
        root_settings: &[],
        hook_files: &[],
        locked: &[],
        borrowed: &[],
        shared_settings: &[],
        managed_dir: "/etc/codex",
        managed_settings: &["hooks.json", "config.toml", "requirements.toml"],
        harness: &[".agents/skills/**", ".codex/rules/**"],
        is_shell_bookkeeping: |_| false,
        temporary_suffixes: &[],
        settings_suffixes: &[],
        temporary_names: &[".tmp??????"],
    },
    files: files::FILES,
    processes: processes::PROCESSES,
    landlock: LandlockNeeds {
        names: &["codex", "codex.js"],
        open_user_dir: OpenUserDir::Never,
        home_file: None,
    },
};

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    match kind {
        ToolKind::Shell => Intent::command(command_argument(payload)?, cwd),
        _ => Ok(Intent::changes(patch_changes(command_argument(payload)?, cwd)?)),
    }
}

/// Only a patch reports how it went: a shell's response is the command's own output.
fn ending(payload: &Payload) -> Ending {
    let changed = payload.text("tool_response").is_some_and(|text| text.contains("Success. "));
    Ending { failed: payload.tool() == "apply_patch" && !changed, changed }
}
