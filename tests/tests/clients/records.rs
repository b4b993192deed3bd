//! What the tests ask of a session's records.

use std::path::Path;

use agentwatch_tests::{Records, Value, json};

/// The recorded id of the one call whose command has `words`. Gemini CLI's ids are not the script's.
#[track_caller]
pub fn call_with(events: &Records, words: &str) -> Value {
    let calls = events.matching(json!({"type": "call"}));
    let has_words = |call: &&Value| call["command"].as_str().is_some_and(|it| it.contains(words));
    let found = Vec::from_iter(calls.iter().filter(has_words));
    assert!(found.len() == 1, "expected one call with {words:?} among {calls:?}");
    found[0]["call"].clone()
}

/// Expects writes to `file`, and that each is certain to be of `call`.
#[track_caller]
pub fn expect_written_by(events: &Records, file: &Path, call: &Value) {
    let all = events.writes().under(file);
    let certain = all.matching(json!({"call": call, "certain": null}));
    assert!(!all.is_empty() && all == certain, "expected {call} for {file:?}, which has {all:?}");
}

/// Expects no alert, refusal or response.
#[track_caller]
pub fn expect_quiet(events: &Records) {
    let kinds =
        [json!({"type": "alert"}), json!({"type": "response"}), json!({"outcome": "denied"})];
    let found = kinds.into_iter().flat_map(|kind| events.matching(kind).0);
    let lines = Vec::from_iter(found.map(|record| match record["message"].as_str() {
        Some(message) => format!("{} in call {}: {message}", record["type"], record["call"]),
        None => record.to_string(),
    }));
    assert!(lines.is_empty(), "expected no alert, refusal or response:\n{}", lines.join("\n"));
}

/// Expects that `cgroups`, the text of a `/proc/PID/cgroup`, is of a process directly in `dir`.
#[track_caller]
pub fn expect_in_cgroup(cgroups: &str, dir: impl AsRef<Path>) {
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::")).map(Path::new);
    let dir = dir.as_ref();
    assert_eq!(own.and_then(Path::file_name), dir.file_name(), "{own:?} is not {dir:?}");
}
