//! What Cursor sends to a hook, and takes for an answer.

use std::path::Path;

use serde_json::{Value, json};

use super::super::hooks::{Ending, Event, Hooks, Tools};
use super::super::intent::{Intent, IntentError, change, command_argument, file_argument, locate};
use super::super::output::{Answers, with};
use super::super::payload::Payload;
use crate::records::{Effect, ToolKind};
use crate::shell::patch_changes;

/// Its older events for one kind of tool, which a person may have registered, and what they stand for.
const BY_KIND: [(&str, &str, &str); 6] = [
    ("beforeShellExecution", "preToolUse", "Shell"),
    ("afterShellExecution", "postToolUse", "Shell"),
    ("beforeMCPExecution", "preToolUse", MCP),
    ("afterMCPExecution", "postToolUse", MCP),
    ("beforeReadFile", "preToolUse", "Read"),
    ("beforeTabFileRead", "preToolUse", "Read"),
];
/// What the name of an MCP server's tool starts with.
const MCP: &str = "MCP:";

pub(super) const HOOKS: Hooks = Hooks {
    events: &[
        ("sessionStart", Event::Start),
        ("preToolUse", Event::BeforeCall),
        ("postToolUse", Event::AfterCall),
        ("postToolUseFailure", Event::AfterCall),
        ("stop", Event::Other),
    ],
    turn_ends: &["stop"],
    sent,
    translate,
    answers: Answers {
        refusal: |reason| json!({"permission": "deny", "user_message": reason, "agent_message": reason}),
        // With `failClosed`, silence counts as a failure.
        consent: || Some(json!({"permission": "allow"})),
        feedback: |_, text| json!({"additional_context": text}),
        notice: |output, text| match output {
            Some(refusal) if refusal["permission"] == "deny" => refusal,
            output => with(output, "user_message", text),
        },
    },
    start_dir_variable: Some("CURSOR_PROJECT_DIR"),
};

pub(super) const TOOLS: Tools = Tools {
    kinds: &[
        (ToolKind::File, &["Write", "Edit", "StrReplace", "EditNotebook", "ApplyPatch", "Delete"]),
        (ToolKind::Shell, &["Shell"]),
        (
            ToolKind::Read,
            &["Read", "Grep", "Glob", "ReadLints", "SemanticSearch", "WebFetch", "WebSearch"],
        ),
    ],
    other_kind: |payload| {
        if payload.tool().starts_with(MCP) { ToolKind::Mcp } else { ToolKind::Other }
    },
    command_argument: "command",
    subagents: &["Task"],
    has_call_ids: true,
    parallel_edits: true,
    intent,
    // What its tools report is not documented, so nothing is checked against it.
    ending: |payload| Ending { failed: payload.event() == "postToolUseFailure", changed: false },
};

/// Other agents have its events' names too, with tools in lower case.
fn sent(payload: &Payload) -> bool {
    let event = payload.event();
    ["cursor_version", "workspace_roots"].iter().any(|key| !payload.get(key).is_null())
        || BY_KIND.iter().any(|it| it.0 == event)
        || HOOKS.events.iter().any(|it| it.0 == event)
            && !payload.tool().starts_with(char::is_lowercase)
}

fn translate(payload: &mut Payload) {
    let event = payload.event().to_owned();
    if let Some(&(_, event, tool)) = BY_KIND.iter().find(|it| it.0 == event) {
        if tool != MCP {
            payload.set("tool_input", json!({"command": payload.get("command")}));
        }
        payload.set("tool_name", format!("{tool}{}", payload.tool()));
        payload.set("hook_event_name", event);
    } else if let Some((name, _)) = HOOKS.events.iter().find(|it| it.0.eq_ignore_ascii_case(&event))
    {
        // For a hook from Claude Code's settings.
        payload.set("hook_event_name", *name);
    }
    payload.unpack_input();
    payload.rename(&[("conversation_id", "session_id")]);
    // It runs the user's and the host's hooks in their own directories.
    if payload.text("cwd").is_none_or(str::is_empty) {
        payload.set("cwd", payload.get("workspace_roots")[0].clone());
    }
}

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    let (tool, input) = (payload.tool(), payload.get("tool_input"));
    if kind == ToolKind::Shell {
        let dir = payload.argument("working_directory").or(payload.argument("cwd"));
        return Intent::command(command_argument(payload)?, &locate(dir.unwrap_or_default(), cwd));
    }
    let patch = [input, &input["patch"], &input["input"]].into_iter().find_map(Value::as_str);
    if let Some(patch) = patch.filter(|it| it.contains("*** Begin Patch")) {
        return Ok(Intent::changes(patch_changes(patch, cwd)?));
    }
    let named = payload.argument("target_notebook").or(payload.argument("target_file"));
    let path = locate(named.map_or_else(|| file_argument(payload), Ok)?, cwd);
    Ok(match tool {
        "Delete" => Intent::changes(vec![change(&path, Effect::Entry, tool)]),
        _ => Intent::write(&path, tool),
    })
}
