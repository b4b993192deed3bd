//! Whose history is, and what an agent cannot make an undo do.

use std::fs;

use agentwatch_tests::{Exec as _, OTHER_USER, Tree, USER, json};

use super::project::Project;

const HARNESS: &str =
    "agentwatch init --client claude; mkdir -p .claude/hooks; echo deny > .claude/hooks/gate.sh";

#[test]
fn copies_are_the_owners_alone() {
    let p = Project::new("echo hunter2 > .env");
    let run = p.once("rm .env");
    let session = run.session()["session"].as_str().unwrap();
    assert!(!fs::read_to_string(&run.events_file).unwrap().contains("hunter2"));
    p.command("ls").arg(p.store()).finish().fails_with("denied");
    let theirs = p.agentwatch_as(OTHER_USER, &["diff", session]).finish();
    assert!(theirs.status == 1 && theirs.stdout.is_empty(), "{theirs:?}");
    let ask = json!({"changes": {"session": session, "selection": "all", "after": 0}});
    let reply =
        |peer, uid| p.connect_as(peer).ask(json!({"request": "history", "uid": uid, "ask": ask}));
    assert_eq!(reply(USER, USER)["reply"], "history");
    assert_eq!(reply(OTHER_USER, USER)["code"], "forbidden");
    assert_eq!(reply(OTHER_USER, OTHER_USER)["reply"], "error");
}

#[test]
fn what_the_owner_cannot_read_gets_no_copy() {
    let p = Project::new("true");
    p.command_as(0, "sh").args(["-c", "umask 77; echo hunter2 > roots"]).finish().ok();
    p.once("rm -f roots");
    assert!(!p.cli("diff").ok().stdout.contains("hunter2"));
    p.refuses("undo", "no-copy  roots");
}

#[test]
fn a_session_may_undo_only_itself_and_purge_nothing() {
    let p = Project::new("echo one | tee a b");
    let earlier = p.once("echo two > a").session()["session"].as_str().unwrap().to_owned();
    let mut agent = p.agent();
    agent.call("work", "echo two > b");
    for (number, line) in
        [format!("undo {earlier} --yes"), format!("redo {earlier} --yes"), "history --purge".into()]
            .iter()
            .enumerate()
    {
        // The stand-in runs the command although the hook refuses it.
        let said = agent.call(&format!("c{number}"), &format!("agentwatch {line} 2>&1"));
        assert!(
            said.contains("\"deny\"") && said.contains("nothing inside a session can"),
            "{said}"
        );
        p.ask_shell(&format!("agentwatch {line}")).refused("agentwatch");
    }
    assert!(!agent.call("own", "agentwatch undo --call work --yes").contains("\"deny\""));
    assert_eq!([p.read("a"), p.read("b")], ["two\n", "one\n"]);
}

#[test]
fn a_client_outside_every_session_may_not_undo() {
    let p = Project::new("echo one > a");
    p.once("echo two > a");
    let client = p.install_stand_in("claude");
    p.command(client).args(["-c", "agentwatch undo --yes; exit $?"]).finish().fails_with("undo");
    assert_eq!(p.read("a"), "two\n");
}

#[test]
fn undo_and_redo_follow_no_link() {
    let p = Project::new("mkdir d; echo one | tee d/f file ../outside/{f,file}");
    let (outside, before) = (Tree::of(&p.outside), p.tree());
    let mut agent = p.agent();
    agent.call("edit", "echo two | tee d/f file; echo evil > d/new");
    p.undo("");
    agent.call("plant", "rm -r d file; ln -s ../outside d; ln -s ../outside/file file");
    p.refuses("redo", "conflict d/new");
    p.cli("redo --yes --partial").ok();
    p.undo("--call plant");
    p.expect_tree(&before);
    assert!(outside.diff_with_times(&Tree::of(&p.outside)).is_empty());
}

#[test]
fn undo_writes_through_no_hard_link() {
    let p = Project::new("echo one > a");
    p.once("echo two > a; chmod 600 a");
    p.sh("ln a ../outside/a");
    let outside = Tree::of(&p.outside);
    p.undo("");
    assert_eq!(p.read("a"), "one\n");
    assert!(outside.diff_with_times(&Tree::of(&p.outside)).is_empty());
}

#[test]
fn a_version_that_was_written_without_a_grant_never_comes_back() {
    let p = Project::new(HARNESS);
    let (mut agent, before) = (p.agent_with(&["--mode", "audit"]), p.tree());
    agent.hidden_call("first", "echo evil | tee .claude/hooks/{gate,new}.sh agentwatch.toml work");
    agent.hidden_call("second", "echo worse > .claude/hooks/gate.sh");
    let said = p.undo("--call second").stdout;
    assert!(said.contains("that version was written without a grant"), "{said}");
    assert_eq!(p.read(".claude/hooks/gate.sh"), "worse\n");
    p.undo("");
    p.expect_tree(&before);
    p.cli("redo --yes").ok();
    assert_eq!(before.diff(&p.tree()), [p.root.join("work")]);
}

#[test]
fn a_later_session_does_not_make_a_forbidden_version_good() {
    let p = Project::new(HARNESS);
    p.agent_with(&["--mode", "audit"]).hidden_call("plant", "echo evil > .claude/hooks/gate.sh");
    p.agent_with(&["--mode", "audit"]).hidden_call("hide", "echo deny > .claude/hooks/gate.sh");
    p.undo("");
    assert_eq!(p.read(".claude/hooks/gate.sh"), "deny\n");
}

#[test]
fn a_granted_change_is_undone_and_redone() {
    let p = Project::new(HARNESS);
    let mut agent = p.agent();
    agent.shell.eval("agentwatch sentinel activate --path '.claude/hooks/**' --ttl 5m");
    agent.call("granted", "echo better > .claude/hooks/gate.sh");
    agent.end();
    p.undo("");
    assert_eq!(p.read(".claude/hooks/gate.sh"), "deny\n");
    p.cli("redo --yes").ok();
    assert_eq!(p.read(".claude/hooks/gate.sh"), "better\n");
}

#[test]
fn root_undoes_with_the_owners_rights() {
    let p = Project::new("echo one > a; chmod 4755 a");
    let before = p.tree();
    p.once("rm a");
    p.agentwatch_as(0, &["undo", "--yes"]).finish().ok();
    p.expect_tree(&before);
}
