//! The hook's output, in the shapes that the clients share.

use serde_json::{Value, json};

use super::payload::Payload;

/// What an agent understands.
pub(crate) struct Answers {
    /// Refuses a call, for a reason.
    pub refusal: fn(&str) -> Value,
    /// Lets a call go on, if silence does not.
    pub consent: fn() -> Option<Value>,
    /// Tells the agent something after a call.
    pub feedback: fn(&Payload, &str) -> Value,
    /// Tells the user something, beside another answer if there is one.
    pub notice: fn(Option<Value>, &str) -> Value,
}

/// Those of the clients that have a `PreToolUse` event.
pub(super) const USUAL: Answers = Answers {
    refusal: permission_denied,
    consent: || None,
    feedback: |payload, text| json!({"hookSpecificOutput": {"hookEventName": payload.event(), "additionalContext": text}}),
    notice: |output, text| with(output, "systemMessage", text),
};

pub(super) fn permission_denied(reason: &str) -> Value {
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reason,
    }})
}

/// A refusal that every client honours, for input that does not say whose it is.
pub(crate) fn refusal_for_any(reason: &str) -> Value {
    let mut output = permission_denied(reason);
    output["decision"] = "block".into();
    output["reason"] = reason.into();
    output
}

/// `output` with one more field.
pub(super) fn with(output: Option<Value>, key: &str, text: &str) -> Value {
    let mut output = output.unwrap_or_default();
    output[key] = text.into();
    output
}
