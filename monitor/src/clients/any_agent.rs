//! The form in which any other agent or framework announces its calls. `docs/clients.md` defines it.

use std::path::Path;

use serde_json::{Value, json};

use super::hooks::{Ending, Event, Hooks, Tools};
use super::intent::{Intent, IntentError, change, command_argument};
use super::output::{Answers, with};
use super::payload::Payload;
use crate::records::{Effect, ToolKind};

/// The field that names the form, and its version.
const FORM: (&str, u32) = ("agentwatch", 1);

/// The variable that gives a command the id of its call.
pub(super) const CALL_ID_VARIABLE: &str = "AGENTWATCH_CALL_ID";

pub(super) const ANSWERS: Answers = Answers {
    refusal: |reason| json!({"decision": "deny", "reason": reason}),
    consent: || None,
    feedback: |_, text| json!({"context": text}),
    notice: |output, text| with(output, "notice", text),
};

pub(super) const HOOKS: Hooks = Hooks {
    events: &[("before", Event::BeforeCall), ("after", Event::AfterCall)],
    turn_ends: &[],
    sent: |payload| *payload.get(FORM.0) == FORM.1,
    translate: |payload| {
        let given = ["command", "writes", "removes"].map(|key| (key, payload.get(key).clone()));
        payload.set("tool_input", Value::from_iter(given));
        payload.rename(&[
            ("event", "hook_event_name"),
            ("id", "tool_use_id"),
            ("tool", "tool_name"),
        ]);
    },
    answers: ANSWERS,
    start_dir_variable: None,
};

pub(super) const TOOLS: Tools = Tools {
    kinds: &[],
    other_kind: |payload| match ["command", "writes", "removes"].map(|it| payload.get(it).is_null())
    {
        [false, ..] => ToolKind::Shell,
        [true, true, true] => ToolKind::Other,
        _ => ToolKind::File,
    },
    command_argument: "command",
    subagents: &[],
    has_call_ids: true,
    parallel_edits: false,
    intent,
    ending: |payload| Ending { failed: *payload.get("failed") == true, changed: false },
};

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    payload.text("tool_use_id").ok_or(IntentError::Missing("`id` text"))?;
    let mut intent = match kind {
        ToolKind::Shell => Intent::command(command_argument(payload)?, cwd)?,
        _ => Intent::default(),
    };
    for (key, effect) in [("writes", Effect::Content), ("removes", Effect::Entry)] {
        let paths: Option<Vec<String>> = serde_json::from_value(payload.get(key).clone())
            .map_err(|_| IntentError::Missing("list of paths in `writes` or `removes`"))?;
        let changes =
            paths.iter().flatten().map(|it| change(&cwd.join(it), effect, payload.tool()));
        intent.seen.changes.extend(changes);
    }
    Ok(intent)
}
