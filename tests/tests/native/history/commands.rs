//! Choosing what `diff` and `undo` take, and how `undo` asks.

use agentwatch_tests::{Exec as _, Scratch, Terminal, USER, json};

use super::project::{Agent, Project};

fn three_calls(p: &Project) -> Agent<'_> {
    let mut agent = p.agent();
    agent.call("one", "echo 1 >> a; mkdir -p d/e; echo 1 > d/e/f");
    agent.call("two", "echo 2 >> a; echo 2 > b");
    agent.call("three", "echo 3 > c");
    agent
}

#[test]
fn a_part_is_a_call_all_from_a_call_on_or_some_paths() {
    let p = Project::new("echo 0 > a");
    let (start, _agent, end) = (p.tree(), three_calls(&p), p.tree());
    assert_eq!(p.changed(""), ["a", "b", "c", "d", "d/e", "d/e/f"]);
    assert_eq!(p.changed("--call tw"), ["a", "b"]);
    assert_eq!(p.changed("--path d/e --path ./c"), ["c", "d/e", "d/e/f"]);
    assert_eq!(
        p.sh("cd d; agentwatch diff --stat --path ../a").stdout,
        "changed a  +2\n1 path, +2 -0\n"
    );

    p.refuses("undo --call one", "conflict a: a later call or someone else");
    p.undo("--call one --path d");
    assert!(!p.exists("d") && p.exists("b"));
    p.undo("--from two");
    assert!(p.read("a") == "0\n1\n" && !p.exists("b") && !p.exists("c"));
    p.undo("");
    p.expect_tree(&start);
    for _ in 0..3 {
        p.cli("redo --yes").ok();
    }
    p.expect_tree(&end);
    assert!(p.cli("redo --yes").ok().stdout.contains("Nothing to redo"));
}

#[test]
fn one_file_comes_back_with_the_directories_that_it_needs() {
    let p = Project::new("mkdir -p d/e; echo one | tee d/e/f d/g");
    p.once("rm -r d");
    p.undo("--path d/e/f");
    assert!(p.read("d/e/f") == "one\n" && !p.exists("d/g"));
}

#[test]
fn partial_does_all_but_the_conflicts_and_redo_has_conflicts_too() {
    let p = Project::new("echo one | tee a b");
    p.once("echo two | tee a b");
    p.sh("echo mine > a");
    p.undo("--partial");
    assert_eq!([p.read("a"), p.read("b")], ["mine\n", "one\n"]);
    p.sh("echo mine > b");
    p.refuses("redo", "conflict b");
}

#[test]
fn a_mistake_in_the_arguments_is_named() {
    let p = Project::new("echo 0 > a");
    p.refuses("undo", "there has been no session in");
    p.enforce("echo x > a");
    p.refuses("undo", "a session has one if it has a hook or was started with `run --history`");
    let _agent = three_calls(&p);
    p.refuses("undo --call four", "the session has no call `four`");
    p.refuses("undo --call t", "several calls start with `t`");
    p.refuses("undo --path ../outside", "is not in the session's root");
    p.refuses("undo zzz", "zzz");
}

#[test]
fn undo_shows_what_it_will_do_and_asks() {
    let p = Project::new("echo one > a");
    let summary = p.once("rm a; touch b").output.stderr;
    assert!(summary.contains("agentwatch undo"), "{summary}");
    let worked = p.tree();
    let plan = p.cli("undo --dry-run --json").ok().records();
    assert_eq!(
        (plan.field("action"), plan.field("path")),
        (vec!["create", "remove"], vec!["a", "b"])
    );
    p.cli("undo").fails_with("`--yes` goes on without one");
    for (keys, status) in [("\r", 1), ("y\r", 0)] {
        p.expect_tree(&worked);
        let mut terminal = Terminal::start(p.agentwatch(&["undo"]), USER);
        terminal.wait_for_screen("Change 2 paths? [y/N]");
        assert!(terminal.screen().contains("  create   a\n  remove   b\n"), "{terminal:?}");
        terminal.press(keys);
        assert_eq!(agentwatch_tests::wait_for("its exit", || terminal.status()), status);
    }
    assert_eq!(p.read("a"), "one\n");
}

#[test]
fn an_edit_while_it_asks_stops_it() {
    let p = Project::new("echo one | tee a b");
    p.once("echo two | tee a b");
    let mut terminal = Terminal::start(p.agentwatch(&["undo"]), USER);
    terminal.wait_for_screen("[y/N]");
    p.sh("echo mine > b");
    let edited = p.tree();
    terminal.press("y\r");
    terminal.wait_for_screen("nothing was changed: b has changed meanwhile");
    p.expect_tree(&edited);
}

#[test]
fn audit_mode_has_history_too() {
    let p = Project::new("echo one > a");
    let mut agent = p.agent_with(&["--mode", "audit"]);
    agent.call("rm", "rm a");
    p.cli("diff --json")
        .ok()
        .records()
        .expect(json!({"path": "a", "change": "deleted", "removed": 1}));
}

#[test]
fn root_needs_no_daemon() {
    let s = Scratch::new();
    s.write("a", "one\n");
    s.run(&["--history"], &["rm", "a"]).ok();
    agentwatch_tests::wait_until("the daemon to leave", || !s.socket().exists());
    s.agentwatch(&["undo", "--yes"]).finish().ok();
    assert_eq!(s.read("a"), "one\n");
}
