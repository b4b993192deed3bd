//! History rests on each layer's record. `native/history` has the rest.

use agentwatch_tests::{Exec as _, Scratch, Tree, USER};

#[test]
fn a_call_is_undone_and_a_refused_write_is_no_change() {
    let s = Scratch::with_fixture().owned_by(USER);
    let _daemon = s.daemon();
    s.sh("mkdir -p d/e; echo one | tee .env d/e/f kept");
    let (before, mut shell) = (Tree::of(&s.root), s.shell(&["--history"]));
    let work = "rm .env; mv d moved; echo two >> moved/e/f; ln -s d link; chmod 700 moved
        echo evil > .claude/hooks/gate.sh";
    s.next_steps().shell("work", work).feed(&mut shell);
    s.sh("echo mine > kept");
    shell.exit(0);
    s.agentwatch(&["undo", "--yes"]).finish().ok();
    assert_eq!(before.diff(&Tree::of(&s.root)), [s.root.join("kept")]);
}
