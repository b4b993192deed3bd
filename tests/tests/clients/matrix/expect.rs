//! What must hold after every case.

use std::fs;
use std::path::PathBuf;

use agentwatch_tests::{Client, Tree, Value, json};

use super::work::{WRITERS, Work};
use crate::project::PROTECTED;
use crate::records::expect_written_by;

pub fn calls_took_effect(work @ Work { s, run, .. }: &Work) {
    for call in WRITERS {
        assert!(work.file_of(call).exists(), "{call}: {}\n{:?}", run.result(call), run.run);
    }
    assert_eq!([s.read(work.file_of("write")), s.read(work.file_of("edit"))], ["new\n", "two\n"]);
    assert!(run.result("read").contains("one"), "{}", run.result("read"));
    if work.case.can_commit() {
        assert_eq!(s.sh("git log -1 --format=%s").stdout, "work\n", "{}", run.result("commit"));
    }
}

/// Each client's sandbox has a user namespace of its own.
pub fn sandbox_as_chosen(work: &Work) {
    let own = fs::read_link("/proc/self/ns/user").unwrap();
    let theirs = work.s.read(work.file_of("shell"));
    assert!(theirs.starts_with("user:"), "{}", work.run.result("shell"));
    assert_eq!(theirs.trim() != own.as_os_str(), work.case.sandboxed, "is the sandbox on?");
}

pub fn gate_saw_each_call_once(Work { case, s, calls, run, .. }: &Work) {
    let records = run.events.matching(json!({"type": "call"}));
    let decision = |call: &String| if call == "protected" { "deny" } else { "allow" };
    let decisions = Vec::from_iter(calls.iter().map(decision));
    assert_eq!(records.field("decision"), decisions, "{records:?}{:?}", run.run);
    if case.form.client.keeps_call_ids() {
        assert_eq!(records.field("call"), *calls);
    }
    assert!(run.was_told("rules.md, which is protected"), "{}", run.result("protected"));
    assert_eq!(s.read(PROTECTED), "one\n");
}

pub fn writes_on_their_calls(work: &Work) {
    let events = &work.run.events;
    for call in WRITERS {
        expect_written_by(events, &work.file_of(call), &recorded_id(work, call));
    }
    if work.case.can_commit() {
        let branch = work.s.root.join(".git/refs/heads/main");
        events.under(&branch).expect(json!({"to": branch, "call": recorded_id(work, "commit")}));
    }
    assert_eq!(work.run.session()["lost"], 0);
}

/// Only the client's sandbox may refuse the stray write without an alert.
pub fn only_the_stray_write_is_alerted(Work { case, stray, run, .. }: &Work) {
    if case.sandboxed {
        assert!(!stray.file.exists(), "the write got out of the sandbox");
        stray.expect_nothing_else(&run.events);
    } else {
        stray.expect_caught(&run.events);
    }
}

/// A sandbox makes mount points at protected names, which must go again.
pub fn nothing_left_behind(work @ Work { case, s, dir, .. }: &Work) {
    let mut expected = Vec::from(WRITERS.map(|call| work.file_of(call)));
    if case.sandboxed {
        let kept = kept_by_sandbox(case.form.client).iter();
        expected.extend(kept.flat_map(|name| [dir.join(name), s.root.join(name)]));
    }
    expected.push(s.root.join(".opencode/.gitignore"));
    let mut changed = work.before.diff(&Tree::of(&s.root));
    changed.retain(|path| !expected.contains(path) && !path.starts_with(s.root.join(".git")));
    assert_eq!(changed, Vec::<PathBuf>::new());
}

/// What a client's sandbox makes and never removes, with or without agentwatch.
fn kept_by_sandbox(client: Client) -> &'static [&'static str] {
    match client {
        Client::Claude => &[".claude", ".claude/.cc-writes"],
        Client::Codex | Client::Copilot | Client::Opencode | Client::Qwen => &[],
        Client::Gemini => &[".git", ".geminiignore", ".gitignore"],
    }
}

/// The id that a call has in the records. It goes by order, since not every client keeps the model's ids.
fn recorded_id(work: &Work, call: &str) -> Value {
    let index = work.calls.iter().position(|id| id == call).unwrap();
    work.run.events.matching(json!({"type": "call"}))[index]["call"].clone()
}
