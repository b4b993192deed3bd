//! The hook's output, in the shapes that the clients share.

use serde_json::{Value, json};

use super::payload::Payload;

/// The refusal of a call, for the clients that have a `PreToolUse` event.
pub(crate) fn permission_denied(reason: &str) -> Value {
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

/// Tells the agent something after a call.
pub(crate) fn feedback(payload: &Payload, text: &str) -> Value {
    json!({"hookSpecificOutput": {"hookEventName": payload.event(), "additionalContext": text}})
}

/// Tells the user something.
pub(crate) fn notice(text: &str) -> Value {
    with_notice(Value::Null, text)
}

/// The same, beside what `output` says.
pub(crate) fn with_notice(mut output: Value, text: &str) -> Value {
    output["systemMessage"] = text.into();
    output
}
