//! The store, and the files of records that `reconcile` reads.

use agentwatch_tests::{Exec as _, Records, Scratch, USER, json};

use super::{
    PROSE, assert_kept, assert_same_answers, fixture, install_state, old_records, project,
    records_after,
};

#[track_caller]
fn assert_store_is_whole(s: &Scratch) {
    assert_kept("tail", &json!(*old_records()), &json!(*records_after(s, &json!(0))), &[]);
    assert_same_answers(s, &Records::read(fixture("store-answers.jsonl")), &[]);
}

#[test]
fn the_store_is_read_with_no_daemon() {
    let s = Scratch::new();
    install_state(&s, "store.db");
    assert_store_is_whole(&s);
}

#[test]
fn a_daemon_serves_the_store_and_adds_to_it() {
    let s = project("policy/host.toml");
    install_state(&s, "store.db");
    let _daemon = s.daemon();
    assert_store_is_whole(&s);

    let old = old_records();
    let visible = s.agentwatch(&["sessions", "--json"]).finish().ok().records();
    let mut owned = old.matching(json!({"type": "session", "uid": USER})).0;
    owned.dedup_by_key(|record| record["session"].clone());
    assert_eq!(visible.field("session"), Records(owned).field("session"));

    // Retention has run by now, and only the host policy keeps the first session.
    s.audit("touch src/new").ok();
    let all = records_after(&s, &json!(0));
    assert_kept("tail", &json!(*old), &json!(all[..old.len()]), &[]);
    Records(all[old.len()..].to_vec()).expect(json!({"path": s.root.join("src/new")}));
}

fn reconcile(allow_log: &str, events: &str) -> Records {
    let s = Scratch::new();
    let mut command = s.agentwatch(&["reconcile", "--json", "--allow-log"]);
    command.arg(fixture(allow_log)).arg("--events").arg(fixture(events)).finish().ok().records()
}

#[test]
fn an_allow_log_and_its_events_reconcile_as_they_did() {
    let old = Records::read(fixture("log/reconciled.jsonl"));
    let new = reconcile("log/allow.jsonl", "log/events.jsonl");
    assert_kept("reconcile", &json!(*old), &json!(*new), PROSE);
}

/// Writes, alerts and sessions are judged anew, so the test above has those.
#[test]
fn exported_records_of_the_other_types_pass_through_reconcile() {
    let (old, new) = (old_records(), reconcile("/dev/null", "records.jsonl"));
    for kind in ["process", "call", "call-end", "hook", "grant", "loss", "response"] {
        let in_order = |records: &Records| {
            let mut records = records.matching(json!({"type": kind})).0;
            records.iter_mut().for_each(|it| drop(it.as_object_mut().unwrap().remove("cursor")));
            records.sort_by_key(|record| record["time"].to_string());
            json!(records)
        };
        assert_kept(kind, &in_order(&old), &in_order(&new), &[]);
    }
}
