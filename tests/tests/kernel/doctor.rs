//! `agentwatch doctor`.

use agentwatch_tests::{
    Exec as _, Records, Scratch, Tree, USER, Value, can_skip_checks, json, refuses_all,
    refusing_layer,
};

fn doctor(s: &Scratch) -> (Value, Records) {
    let report = s.agentwatch(&["doctor", "--json"]).finish().ok().records()[0].clone();
    let changes = Records(report["changes"].as_array().unwrap().clone());
    assert_eq!(changes.len(), 14);
    (report, changes)
}

fn expect_full_coverage(report: &Value, changes: &Records) {
    assert_eq!(report["layers"]["tracepoints"]["ok"], true, "{report}");
    assert_eq!(report["layers"]["landlock"]["ok"], true, "{report}");
    for layer in ["bpf-lsm", "bpf-override"] {
        assert_eq!(report["layers"][layer]["ok"], refusing_layer() == Some(layer), "{report}");
    }
    assert_eq!(report["skippable"].is_string(), can_skip_checks(), "{report}");
    if can_skip_checks() {
        assert!(!report.to_string().contains("prevented"), "{report}");
        assert!(report["advice"].to_string().contains(",bpf"), "{report}");
        return;
    }
    if refuses_all() {
        let prevented = changes.matching(json!({"outside": "prevented", "protected": "prevented"}));
        assert_eq!(prevented, *changes);
        return;
    }
    changes.expect(json!({"op": "open", "outside": "prevented", "protected": "detected"}));
    changes.expect(json!({"op": "chmod", "outside": "detected", "protected": "detected"}));
    changes.expect_none(json!({"protected": "detected", "restored": false}));
    changes.expect_none(json!({"op": "io_uring", "protected": "detected"}));
    assert!(report["advice"].to_string().contains("BPF LSM"), "{report}");
}

#[test]
fn root_proves_the_layers_with_no_daemon_and_leaves_nothing() {
    let s = Scratch::new();
    let before = Tree::of(&s.dir);
    let (report, changes) = doctor(&s);
    assert_eq!(report["daemon"]["ok"], false);
    expect_full_coverage(&report, &changes);
    assert_eq!(before.diff(&Tree::of(&s.dir)), [""; 0].map(std::path::PathBuf::from));
}

#[test]
fn a_user_proves_them_through_the_daemon() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let (report, changes) = doctor(&s);
    assert_eq!(report["daemon"]["ok"], true);
    expect_full_coverage(&report, &changes);
    let required = s.agentwatch(&["doctor", "--require", "prevented"]).finish();
    assert_eq!(required.status == 0, refuses_all(), "{required:?}");
}

#[test]
fn a_user_with_no_daemon_is_told_what_is_blind() {
    let s = Scratch::new().owned_by(USER);
    let (report, changes) = doctor(&s);
    assert_eq!(report["layers"]["tracepoints"]["ok"], false);
    changes.expect(json!({"op": "open", "outside": "prevented", "protected": "blind"}));
    changes.expect(json!({"op": "chmod", "outside": "blind", "protected": "blind"}));
    s.agentwatch(&["doctor", "--require", "landlock"]).finish().ok();
    s.agentwatch(&["doctor", "--require", "landlock,daemon"]).finish().fails_with("daemon");
    s.agentwatch(&["doctor", "--require", "detected"]).finish().fails_with("not detected");
    s.agentwatch(&["doctor", "--require"]).finish().fails_with("not prevented");
}

#[test]
fn the_gate_and_an_open_bootstrap_window_are_shown() {
    let s = Scratch::new().owned_by(USER);
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    let manifest = |until| {
        format!("[harness]\nprotect = ['h/**']\n[bootstrap]\npaths = ['h/**']\nuntil = {until}\n")
    };
    s.write("agentwatch.toml", manifest(format!("{until:.0}")));
    let unhooked = s.agentwatch(&["doctor", "--require", "gate"]).finish().fails_with("gate");
    assert!(unhooked.stdout.contains("bootstrap window"), "{unhooked:?}");

    s.write("agentwatch.toml", manifest("2020-01-01T00:00:00Z".into()));
    s.sh("agentwatch init --client claude");
    let hooked = s.agentwatch(&["doctor", "--require", "gate"]).finish().ok();
    assert!(!hooked.stdout.contains("bootstrap window"), "{hooked:?}");
}
