//! What Copilot CLI sends to a hook, and takes for an answer.
//!
//! It has two shapes. A hook that is registered for `PreToolUse`, as `init` does and as Claude Code's
//! settings have it, gets Claude Code's names. One for `preToolUse` gets its own.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::super::hooks::{Ending, Event, Hooks, Tools};
use super::super::intent::{Intent, IntentError, command_argument, file_argument, locate};
use super::super::output::{Answers, permission_denied};
use super::super::payload::Payload;
use crate::records::ToolKind;
use crate::shell::patch_changes;

pub(super) const HOOKS: Hooks = Hooks {
    events: &[
        ("SessionStart", Event::Start),
        ("PreToolUse", Event::BeforeCall),
        ("PostToolUse", Event::AfterCall),
        ("PostToolUseFailure", Event::AfterCall),
        ("Stop", Event::Other),
    ],
    turn_ends: &["SessionStart", "Stop"],
    sent,
    translate,
    answers: Answers {
        refusal: |reason| {
            let mut output = permission_denied(reason);
            output["permissionDecision"] = "deny".into();
            output["permissionDecisionReason"] = reason.into();
            output
        },
        consent: || None,
        feedback: |_, text| json!({"additionalContext": text}),
        // It shows only this kind of line, which cannot hold a refusal too.
        notice: |output, text| {
            output.unwrap_or_else(|| json!({"type": "progress", "message": text}))
        },
    },
    start_dir_variable: Some("COPILOT_PROJECT_DIR"),
};

pub(super) const TOOLS: Tools = Tools {
    kinds: &[
        (ToolKind::File, &["Write", "Edit"]),
        (ToolKind::Shell, &["Bash"]),
        (
            ToolKind::Read,
            &["Read", "Glob", "Grep", "WebFetch", "WebSearch", "read_bash", "list_bash"],
        ),
    ],
    // An MCP server's tool is `SERVER-TOOL`.
    other_kind: |payload| {
        if payload.tool().contains('-') { ToolKind::Mcp } else { ToolKind::Other }
    },
    command_argument: "command",
    subagents: &["Agent"],
    has_call_ids: false,
    parallel_edits: true,
    intent,
    ending: |payload| {
        let failed = payload.event() == "PostToolUseFailure";
        let is_same =
            payload.argument("old_str").is_some_and(|it| payload.argument("new_str") == Some(it));
        Ending { failed, changed: !failed && !is_same && !only_views(payload) }
    },
};

/// It has a time and no call id. Unlike Gemini CLI, it names its transcript only as a turn ends.
fn sent(payload: &Payload) -> bool {
    let has = |key| !payload.get(key).is_null();
    let event = payload.event();
    let is_own_shape = payload.get("timestamp").is_number() && (has("cwd") || has("toolName"));
    is_own_shape && event.is_empty()
        || has("timestamp")
            && !has("tool_use_id")
            && HOOKS.events.iter().any(|(name, _)| *name == event)
            && (event != "SessionStart" || !has("transcript_path"))
}

/// Both shapes of one call come out the same, so that it is recorded once.
fn translate(payload: &mut Payload) {
    if let Some(milliseconds) = payload.get("timestamp").as_i64() {
        if payload.event().is_empty() {
            payload.set("hook_event_name", event_of(payload));
        }
        let time = Timestamp::from_millisecond(milliseconds).unwrap_or_default();
        payload.set("timestamp", format!("{time:.3}"));
        payload.rename(&[
            ("sessionId", "session_id"),
            ("agentId", "agent_id"),
            ("toolName", "tool_name"),
            ("toolArgs", "tool_input"),
        ]);
    }
    let usual = match payload.tool() {
        "bash" => "Bash",
        "create" => "Write",
        "edit" | "apply_patch" | "str_replace" | "str_replace_editor" => "Edit",
        "view" => "Read",
        "glob" => "Glob",
        "grep" | "rg" => "Grep",
        "web_fetch" => "WebFetch",
        "web_search" => "WebSearch",
        "task" => "Agent",
        _ => "",
    };
    if !usual.is_empty() {
        payload.set("tool_name", usual);
    }
    payload.unpack_input();
    // The main agent's turn goes on.
    if payload.event() == "Stop" && payload.agent().is_some() {
        payload.set("hook_event_name", "SubagentStop");
    }
}

/// Its own shape does not name the event.
fn event_of(payload: &Payload) -> &'static str {
    let has = |key| !payload.get(key).is_null();
    match has("toolName") {
        true if has("toolResult") => "PostToolUse",
        true if has("error") => "PostToolUseFailure",
        true => "PreToolUse",
        false if has("source") => "SessionStart",
        false if has("stopReason") => "Stop",
        false => "Other",
    }
}

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    if kind == ToolKind::Shell {
        // It runs bash, whatever the user's shell is.
        return Intent::command_in(Some("bash".into()), command_argument(payload)?, cwd);
    }
    let input = payload.get("tool_input");
    match [input, &input["input"], &input["patch"]].into_iter().find_map(Value::as_str) {
        Some(patch) => Ok(Intent::changes(patch_changes(patch, cwd)?)),
        None if only_views(payload) => Ok(Intent::default()),
        None => Ok(Intent::write(&locate(file_argument(payload)?, cwd), payload.tool())),
    }
}

/// For some models, one tool both shows and edits files.
fn only_views(payload: &Payload) -> bool {
    payload.tool() == "Edit"
        && payload.argument("command") == Some("view")
        && ["new_str", "old_str", "file_text"].iter().all(|key| payload.argument(key).is_none())
}
