//! Large baselines, and what has no copy.

use std::path::PathBuf;

use agentwatch_tests::{Tree, json};

use super::fixture;

#[test]
fn a_file_too_large_to_keep_is_a_conflict_and_a_fifo_hangs_nothing() {
    let (s, _daemon) = fixture();
    s.sh("truncate -s 1T .claude/hooks/huge; mkfifo .claude/hooks/fifo");
    let run = s.enforce("rm .claude/hooks/huge");
    assert!(run.stderr.contains("the baseline has no copy of"), "{run:?}");
    run.events.expect(json!({"action": "conflict", "path": s.root.join(".claude/hooks/huge")}));
}

#[test]
#[ignore = "slow: 40 MiB and 2,000 files"]
fn many_files_and_large_ones_all_come_back() {
    let (s, _daemon) = fixture();
    s.sh("cd .claude/hooks; seq 2000 | split -l 1 -a 3; head -c 40M /dev/urandom | split -b 10M - large");
    let before = Tree::of(s.root.join(".claude"));
    s.enforce("truncate -s 0 .claude/hooks/*").ok();
    assert_eq!(before.diff(&Tree::of(s.root.join(".claude"))), Vec::<PathBuf>::new());
}
