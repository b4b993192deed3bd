//! Calls that go on changing the project while the daemon reads it.

use super::project::Project;

const FILES: &str =
    "for d in $(seq 60); do mkdir -p old/$d; (cd old/$d; seq ${d}00 ${d}19 | split -l 1); done";

const BUSY: &[&str] = &[
    "for n in 1 2 3; do mkdir x; cp -a old x; mv x y$n; done; rm -r y2/old",
    "tar c old | (mkdir z; tar xC z); mv z/old new; mv old z/old",
    "for n in $(seq 200); do mkdir -p a/b/c; echo $n > a/b/c/f; mv a a$n; done",
    "for n in $(seq 300); do echo $n >> log; mv log turned; mv turned log; done",
    "for n in $(seq 100); do mv old turned; echo $n > turned/1/xaa; mv turned old; done",
    "find old -type f | xargs sed -i s/0/x/; rm -r old/1*",
    "seq -f t%g 400 | xargs touch; rm t*[1-9]; echo back | tee t11 t399",
    "for p in 1 2 3; do for n in $(seq 300); do echo $n | tee old/1/xaa > $p.$n; done & done; wait",
    // Each redirection moves the descriptor of `log` away and back.
    "exec > log; sleep 0.2; for n in {1..50000}; do echo $n; : >&2; : >&2; : >&2; : >&2; done",
];

#[test]
#[ignore = "slow: thousands of changes"]
fn what_changes_while_it_is_read_is_undone_and_redone() {
    let p = Project::new(FILES);
    let before = p.tree();
    for command in BUSY {
        p.once(command);
        let after = p.tree();
        for (line, wanted) in [("undo", &before), ("redo", &after), ("undo", &before)] {
            let output = p.cli(&format!("{line} --yes"));
            let (wrong, why) = (wanted.diff(&p.tree()), &output.stderr);
            let conflict = output.stdout.lines().find(|it| it.contains("conflict"));
            assert!(
                output.status == 0 && wrong.is_empty(),
                "{line} of `{command}` left {} wrong, from {:?}: {conflict:?}, {why:?}",
                wrong.len(),
                wrong.first(),
            );
        }
    }
}

#[test]
#[ignore = "slow: thousands of changes"]
fn a_directory_that_is_renamed_back_and_forth_leaves_nothing_to_undo() {
    let p = Project::new(FILES);
    let before = p.tree();
    for _ in 0..8 {
        p.once("for n in $(seq 150); do mv old turned; mv turned old; done; touch last");
        assert_eq!(p.changed(""), ["last"]);
        p.undo("");
        p.expect_tree(&before);
    }
}
