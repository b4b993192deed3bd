//! The support library itself, on which every other test's verdict rests.

use std::path::Path;

use agentwatch_tests::{Exec as _, Records, Scratch, Tree, USER, json};

#[test]
fn an_ordinary_user_can_run_the_binary_and_work_in_the_fixture() {
    let s = Scratch::with_fixture().owned_by(USER);
    assert!(s.agentwatch(&["--version"]).finish().ok().stdout.starts_with("agentwatch "));
    s.write("new/file", "x");
    let output = s.sh("echo y >> new/file; git add .; git commit -qm x; id -u > /dev/stderr");
    assert_eq!(output.stderr.trim(), USER.to_string());
}

#[test]
fn nothing_outlives_a_scratch_tree() {
    let s = Scratch::new();
    s.sh("mkdir m; mount -t tmpfs none m; setsid sleep 1000 &");
    assert_eq!(s.cgroup.pids().len(), 1);
    let (dir, cgroup) = (s.dir.clone(), s.cgroup.path.clone());
    drop(s);
    assert!(!dir.exists() && !cgroup.exists());
}

#[test]
fn a_diff_names_what_changed() {
    let s = Scratch::new();
    s.sh("touch -d 2020-01-01 edited gone kept mode time");
    let before = Tree::of(&s.root);
    s.sh("echo x > edited; rm gone; chmod +x mode; ln -s kept new; touch time");
    let after = Tree::of(&s.root);
    assert_eq!(before.diff(&after), ["edited", "gone", "mode", "new"].map(|n| s.root.join(n)));
    assert!(before.diff_with_times(&after).contains(&s.root.join("time")));
}

#[test]
fn a_pattern_matches_by_its_own_fields() {
    let records = Records(vec![json!({"path": "/a/b", "count": 2}), json!({"path": "/ab"})]);
    assert_eq!(records.expect(json!({"count": null}))["path"], "/ab");
    records.expect_none(json!({"path": "/ab", "count": 2}));
    assert_eq!(records.under(Path::new("/a")).total(), 2);
}
