//! The entry that registers the hook, where several clients take the same.

use serde_json::{Value, json};

use super::hooks::Event;

/// Makes any failure of the hook the one that stops a call.
pub(super) const REFUSE_ON_FAILURE: &str = " || exit 2";

/// For a client that runs a call unless a failed hook's status is 2.
pub(super) fn entry_with_status(command: &str, event: Event) -> Value {
    let on_failure = if matches!(event, Event::BeforeCall) { REFUSE_ON_FAILURE } else { "" };
    json!({"type": "command", "command": format!("{command}{on_failure}"), "timeout": 30})
}
