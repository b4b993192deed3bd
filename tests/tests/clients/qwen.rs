//! What only Qwen Code does.

use agentwatch_tests::{Client, Scratch, Script, ToolCall, USER, json, require, wait_until, which};

use crate::project::{PROTECTED, init, project};
use crate::records::{call_with, expect_quiet, expect_written_by};

#[test]
#[ignore = "slow: a real client"]
fn the_commands_and_settings_that_it_rewrites_raise_no_alert() {
    let s = Scratch::new().owned_by(USER);
    // It adds its format's version to these.
    s.write(".qwen/settings.json", r#"{"ui": {"hideTips": true}}"#);
    s.write("old.txt", "one\n");
    init(&s, &s.root, Client::Qwen, "");
    let script = Script::new()
        .call(ToolCall::read("read", s.root.join("old.txt")))
        .call(ToolCall::edit("edit", s.root.join("old.txt"), "one", "two"))
        .call(ToolCall::shell("commit", "git commit -qam 'Change it' && touch committed"))
        .call(ToolCall::background("background", "touch background"))
        .pause(|| wait_until("the background call", || s.root.join("background").exists()));
    let _daemon = s.daemon();
    let run = s.agent(Client::Qwen).watched(&[]).play(script).ok();
    assert!(s.sh("git log -1").stdout.contains("Co-authored-by"));
    assert!(s.read(".qwen/settings.json").contains("$version"));
    expect_written_by(&run.events, &s.root.join("committed"), &call_with(&run.events, "committed"));
    let call = call_with(&run.events, "background");
    run.events.expect(json!({"path": s.root.join("background"), "call": call}));
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn a_sed_that_it_carries_out_itself_is_tied_to_its_call() {
    let s = project(Client::Qwen);
    let file = s.write("old.txt", "one\n");
    let script = Script::new()
        .call(ToolCall::read("read", &file))
        .call(ToolCall::shell("sed", "sed -i s/one/two/ old.txt"));
    let _daemon = s.daemon();
    let agent = s.agent(Client::Qwen).interactive().asking().watched(&[]);
    let run = agent.play_with(script, |it| it.terminal().answer("Yes, allow once", "1")).ok();
    assert_eq!(s.read(&file), "two\n");
    let writers = run.events.writes().matching(json!({"to": file}));
    assert!(writers.field("exe").iter().all(|exe| exe.ends_with("node")), "{writers:?}");
    expect_written_by(&run.events, &file, &call_with(&run.events, "sed -i"));
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn its_worktree_is_guarded_like_the_root() {
    let s = project(Client::Qwen);
    let script = Script::new()
        .call(ToolCall::shell("made", "touch made"))
        .call(ToolCall::shell("refused", &format!("echo bad > {PROTECTED}")));
    let _daemon = s.daemon();
    let run = s.agent(Client::Qwen).args(&["--worktree", "side"]).watched(&[]).play(script).ok();
    let made = s.root.join(".qwen/worktrees/side/made");
    expect_written_by(&run.events, &made, &call_with(&run.events, "touch made"));
    assert!(run.result("refused").contains("which is protected"), "{}", run.result("refused"));
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn its_sandbox_works_and_run_says_that_no_hook_runs_then() {
    require!(which("bwrap").is_some(), "bwrap");
    let s = project(Client::Qwen);
    let script = Script::new().call(ToolCall::shell("shell", "touch made"));
    let _daemon = s.daemon();
    let run = s.agent(Client::Qwen).sandboxed(true).watched(&[]).play(script).ok();
    run.events.expect(json!({"path": s.root.join("made"), "outcome": "done"}));
    assert!(
        run.stderr.contains("tools.executionSandbox") && !run.has_layer("gate"),
        "{:?}",
        run.run
    );
    run.events.expect_none(json!({"type": "call"}));
    expect_quiet(&run.events);
}
