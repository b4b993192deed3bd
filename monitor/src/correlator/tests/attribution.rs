//! Which call a write belongs to.

use super::*;

#[test]
fn a_binding_outlives_its_call_and_its_shell() {
    let mut w = World::claude();
    let shell = w.run("bg", "(daemon 'it''s' &)");
    let middle = w.fork(shell);
    let daemon = w.spawn(middle, &["/bin/daemon"]);
    w.exit(middle);
    w.exit(shell);
    w.end("bg", false);
    for n in 0..1000 {
        let shell = w.run(&format!("c{n}"), "true");
        w.exit(shell);
        w.end(&format!("c{n}"), false);
    }
    assert_eq!(attribution(&w.write(daemon, "late")), implied("bg"));
    w.replays();
}

#[test]
fn overlapping_calls_are_told_apart_by_their_commands() {
    let mut w = World::claude();
    w.begin(Call { agent: Some("one".into()), ..bash("a", "make a") });
    w.begin(Call { agent: Some("two".into()), paths: vec![w.path("b")], ..bash("b", "make b") });
    let (b, a) = (w.shell("make b"), w.shell("make a"));
    assert_eq!(attribution(&w.write(a, "b")), implied("a"));
    let write = w.write(b, "b");
    assert_eq!((attribution(&write), write.agent.as_deref()), (declared("b"), Some("two")));
    w.replays();
}

#[test]
fn identical_commands_open_at_once_are_in_doubt_and_in_turn_are_not() {
    let mut w = World::claude();
    w.begin(bash("a", "make"));
    w.begin(bash("b", "make"));
    for shell in [w.shell("make"), w.shell("make")] {
        let write = w.write(shell, "out");
        assert_eq!((write.certain, write.candidates), (false, vec!["a".into(), "b".into()]));
    }
    let shell = w.run("c", "make");
    assert_eq!(attribution(&w.write(shell, "out")), implied("c"));
    w.replays();
}

#[test]
fn a_call_that_never_ran_is_forgotten_when_the_turn_ends() {
    let mut w = World::claude();
    w.begin(bash("declined", "make"));
    w.event("Stop");
    let shell = w.run("again", "make");
    assert_eq!(attribution(&w.write(shell, "out")), implied("again"));
}

#[test]
fn a_rewritten_command_falls_back_to_the_open_call_in_doubt() {
    let mut w = World::claude();
    w.begin(bash("a", "make"));
    let shell = w.shell("rtk make");
    let write = w.write(shell, "out");
    assert_eq!(
        (attribution(&write), write.candidates.len()),
        ((Some("a"), Verdict::Implied, false), 1)
    );
    w.replays();
}

#[test]
fn a_command_that_the_kernel_cut_still_binds() {
    let mut w = World::claude();
    let command = "echo 'a b' >> f; ".repeat(2000);
    w.begin(bash("long", &command));
    w.begin(bash("other", "true"));
    let shell = w.spawn(w.client, &["/bin/bash", "-c", &claude_script(&command)[..16_001]]);
    assert_eq!(attribution(&w.write(shell, "f")), implied("long"));
    w.replays();
}

#[test]
fn records_keep_no_preamble_secret_or_foreign_script() {
    let mut w = World::claude();
    let shell = w.run("a", "API_TOKEN=hunter2hunter2 deploy");
    w.spawn(shell, &["/bin/sh", "-c", "echo expanded"]);
    w.spawn(w.client, &["/bin/sh", "-c", "echo expanded"]);
    assert_eq!(attribution(&w.write(shell, "out")), implied("a"));
    let json = serde_json::to_string(&w.out.records).unwrap();
    for secret in ["hunter2", "/private", "expanded"] {
        assert!(!json.contains(secret), "{secret} in {json}");
    }
}

#[test]
fn a_file_tool_declares_its_parents_its_temporary_file_and_the_rename() {
    let mut w = World::claude();
    w.begin(w.edit("e", "new/dir/a.rs"));
    let temporary = "new/dir/a.rs.tmp.101.0123456789ab";
    let rename =
        Write { to: Some(w.path("new/dir/a.rs")), ..w.change(w.client, Op::Rename, temporary) };
    let steps = [(Op::Mkdir, "new"), (Op::Mkdir, "new/dir"), (Op::Open, temporary)];
    for write in steps.map(|(op, path)| w.change(w.client, op, path)).into_iter().chain([rename]) {
        assert_eq!(attribution(&w.record(write)), declared("e"));
    }
    assert_eq!(w.write(w.client, "new/dir/b.rs").verdict, Verdict::Unexplained);
    w.end("e", true);
    assert_eq!(w.rules(), [AlertRule::UnexplainedWrite]);
    w.replays();
}

#[test]
fn two_agents_are_in_doubt_only_when_they_edit_one_file() {
    let mut w = World::claude();
    w.begin(Call { agent: Some("three".into()), ..w.edit("c", "g") });
    w.begin(Call { agent: Some("one".into()), ..w.edit("a", "f") });
    w.begin(Call { agent: Some("two".into()), ..w.edit("b", "f") });
    assert_eq!(w.write(w.client, "f").candidates, ["a".into(), "b".into()]);
    assert_eq!(attribution(&w.write(w.client, "g.tmp.1.ab")), declared("c"));
    w.end("a", true);
    w.end("b", true);
    assert_eq!(w.rules(), []);
}

#[test]
fn hooks_git_and_the_clients_own_files_are_bookkeeping() {
    let mut w = World::claude();
    w.begin(w.edit("e", "a.rs"));
    w.write(w.client, "a.rs");
    let formatter = w.spawn(w.client, &["/bin/sh", "-c", "rustfmt a.rs"]);
    let git = w.spawn(w.client, &["/bin/git", "status"]);
    let own =
        [".claude/scheduled_tasks.json", "/home/dev/.claude.json"].map(|path| (w.client, path));
    for (pid, path) in [(formatter, "a.rs"), (git, ".git/index.lock")].into_iter().chain(own) {
        assert_eq!(attribution(&w.write(pid, path)), (None, Verdict::Bookkeeping, true), "{path}");
    }
    assert_eq!(w.rules(), []);
    w.replays();
}

#[test]
fn an_mcp_server_is_accounted_for_only_during_its_call() {
    let mut w = World::claude();
    let server = w.spawn(w.client, &["/bin/node", "server.js"]);
    assert_eq!(w.write(server, "start.log").verdict, Verdict::Bookkeeping);
    w.begin(tool("m", "mcp__notes__add", ToolKind::Mcp));
    let hook = w.spawn(w.client, &["/bin/sh", "-c", "date >> calls.log"]);
    assert_eq!(w.write(hook, "calls.log").verdict, Verdict::Bookkeeping);
    assert_eq!(attribution(&w.write(server, "note")), implied("m"));
    w.end("m", false);
    assert_eq!(w.write(server, ".notes/cache").verdict, Verdict::Bookkeeping);
    assert_eq!(w.write(server, "note").verdict, Verdict::Unexplained);
    w.replays();
}

#[test]
fn without_a_hook_writes_are_unchecked() {
    let mut w = World::bare(&[]);
    let make = w.spawn(1, &["/bin/make"]);
    w.client = w.spawn(make, &["/bin/claude"]);
    let shells: Vec<_> = (0..10).map(|_| w.shell("touch a")).collect();
    for pid in [make, w.client, shells[9]] {
        assert_eq!(w.write(pid, "a").verdict, Verdict::Unchecked);
    }
    assert_eq!(w.rules(), []);
}

#[test]
fn the_kernels_subtree_bridges_lost_forks() {
    let mut w = World::claude();
    let shell = w.run("a", "make");
    w.exit(shell);
    for (pid, head) in [(900, shell), (901, 800)] {
        w.step(ProcessEvent::Seen, pid, |seen| (seen.ppid, seen.subtree) = (1, Some(id(head))));
    }
    assert_eq!(attribution(&w.write(900, "out")), implied("a"));
    assert_eq!(attribution(&w.write(901, "out")), (None, Verdict::Unexplained, false));
    assert_eq!(w.rules(), []);
    w.replays();
}

#[test]
fn a_reused_pid_does_not_inherit_the_binding() {
    let mut w = World::claude();
    let shell = w.run("a", "make");
    w.step(ProcessEvent::Fork, shell, |fork| (fork.id.start, fork.ppid) = (5000, 1));
    assert_eq!(w.write(shell, "out").call, None);
}

#[test]
fn a_log_with_only_the_contracts_fields_is_enough() {
    let mut w = World::bare(&[]);
    w.correlator.replay(true);
    w.client = w.spawn(1, &["/bin/python3", "agent.py"]);
    for call in ["e1", "e2"] {
        w.feed(Body::Call(Call { kind: None, ..w.edit(call, "a") }.into()));
        assert_eq!(attribution(&w.write(w.client, "a")), declared(call));
    }
    for call in ["b1", "b2"] {
        w.feed(Body::Call(Call { kind: None, ..bash(call, "make") }.into()));
        let shell = w.spawn(w.client, &["/bin/bash", "-c", "make"]);
        assert_eq!(attribution(&w.write(shell, "out")), implied(call));
    }
    assert_eq!(w.write(w.client, "b").verdict, Verdict::Unexplained);
}
