//! The grant files. `takeover` has the grant that a daemon saved.

use agentwatch_tests::{Records, Scratch, json};

use super::{PROSE, assert_same_answers, project, read_relocated};

fn project_with_grants() -> Scratch {
    let s = project("policy/host.toml");
    for (name, path) in [
        ("grants/sentinel.json", s.root.join(".harness-open")),
        ("grants/user-unlocks.json", s.home.join(".local/state/agentwatch/unlocks.json")),
        ("grants/root-unlocks.json", s.state.join("agentwatch.unlocks")),
    ] {
        s.write(path, read_relocated(&s, name));
    }
    s
}

#[test]
fn each_grant_file_opens_what_it_did() {
    let s = project_with_grants();
    assert_same_answers(&s, &Records::parse(&read_relocated(&s, "grants/answers.jsonl")), PROSE);
}

#[test]
fn a_new_session_starts_with_roots_unlock_alone() {
    let s = project_with_grants();
    let _daemon = s.daemon();
    let grants = s.enforce("true").ok().events.matching(json!({"type": "grant"}));
    let file = Records::read(s.state.join("agentwatch.unlocks"));
    let saved = &file[0]["grants"][0];
    grants.expect(json!({"kind": "unlock", "paths": saved["paths"], "until": saved["until"]}));
    assert_eq!(grants.len(), 1, "{grants:?}");
}
