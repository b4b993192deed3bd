//! Codex.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Adapter, Ending, Event, Intent, Payload, Pin, Registration, claude, command};
use crate::gate::shell::patch_changes;
use crate::policy::{Footprint, Place};
use crate::record::{Client, ToolKind};

const USER_DIR: Place = Place::at("CODEX_HOME", ".codex");

pub static ADAPTER: Adapter = Adapter {
    client: Client::Codex,
    program: "codex",
    events: &[
        ("SessionStart", Event::Start),
        ("PreToolUse", Event::BeforeCall),
        ("PostToolUse", Event::AfterCall),
        ("Stop", Event::Other),
    ],
    sent: |payload| {
        payload.text("turn_id").is_some()
            || payload.tool() == "apply_patch"
            || payload.text("transcript_path").is_some_and(|path| path.contains("/rollout-"))
    },
    tools: &[
        (ToolKind::File, &["apply_patch"]),
        (ToolKind::Shell, &["Bash"]),
        (ToolKind::Read, &["view_image", "web_search"]),
    ],
    intent,
    ending,
    refusal: claude::refusal,
    registration: Registration {
        managed: "hooks.json",
        pin: Some(Pin::Table("requirements.toml", "[features]\nhooks = true\n")),
        turns_off: |_| false,
        comments: false,
        skills: ".agents/skills",
        root: "\"$(git rev-parse --show-toplevel 2>/dev/null || pwd)\"",
        entry,
        next_step: Some(
            "Codex runs a project's hooks only once you trust them: type /hooks in it.",
        ),
    },
    footprint: Footprint {
        dir: ".codex",
        user_dir: (USER_DIR, ""),
        settings: &["hooks.json", "config.toml"],
        shared_settings: &[],
        managed_dir: "/etc/codex",
        managed_settings: &["hooks.json", "config.toml", "requirements.toml"],
        bookkeeping: &[(USER_DIR, "**")],
        other_bookkeeping: &[],
    },
};

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent> {
    match kind {
        ToolKind::Shell => Intent::command(command(payload)?, cwd),
        _ => Ok(Intent::changes(patch_changes(command(payload)?, cwd)?)),
    }
}

/// Only a patch reports how it went: a shell's response is the command's own output.
fn ending(payload: &Payload) -> Ending {
    let changed = payload.text("tool_response").is_some_and(|text| text.contains("Success. "));
    Ending { failed: payload.tool() == "apply_patch" && !changed, changed }
}

fn entry(command: &str, event: Event) -> Value {
    // Status 2 is the only failure that stops a call.
    let on_failure = if matches!(event, Event::BeforeCall) { " || exit 2" } else { "" };
    json!({"type": "command", "command": format!("{command}{on_failure}"), "timeout": 30})
}
