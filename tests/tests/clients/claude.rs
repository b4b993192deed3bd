//! What people do with Claude Code alone: worktrees, hooks of their own and saved permissions.

use agentwatch_tests::{Client, Script, ToolCall, Value, json, require, which};

use crate::project::{PROTECTED, project};
use crate::records::{expect_quiet, expect_written_by};

#[test]
#[ignore = "slow: a real client"]
fn a_worktree_runs_the_hook_once_and_has_its_settings_protected() {
    let s = project(Client::Claude);
    s.write("change.py", "open('.claude/settings.json', 'w').write('{}')\n");
    s.sh("git add change.py; git commit -qm script");
    let tree = s.root.join(".claude/worktrees/side");
    let settings = tree.join(".claude/settings.json");
    let script = Script::new()
        .call(ToolCall::shell("plain", "echo > made.txt"))
        .call(ToolCall::shell("seen", "echo {} > .claude/settings.json"))
        .call(ToolCall::shell("hidden", "python3 change.py"));

    let _daemon = s.daemon();
    let run = s.agent(Client::Claude).args(&["-w", "side"]).watched(&[]).play(script).ok();
    let calls = run.events.matching(json!({"type": "call"}));
    assert_eq!(calls.field("call"), ["plain", "seen", "hidden"], "{:?}", run.run);
    assert_eq!(calls.field("decision"), ["allow", "deny", "allow"]);
    expect_written_by(&run.events, &tree.join("made.txt"), &json!("plain"));
    assert_eq!(s.read(&settings), s.read(".claude/settings.json"));
    let alerts = run.events.alerts();
    alerts.expect(json!({"path": settings, "call": "hidden"}));
    assert_eq!(alerts, alerts.under(&settings));
}

#[test]
#[ignore = "slow: a real client"]
fn the_users_own_hook_keeps_its_logs() {
    let s = project(Client::Claude);
    let logs = [".claude/myhook/log", ".myhook/log"];
    let append = "mkdir -p ~/.claude/myhook ~/.myhook
        echo ran >> ~/.claude/myhook/log; echo ran >> ~/.myhook/log";
    let hook = json!({"hooks": [{"type": "command", "command": append}]});
    s.add_settings(".claude/settings.json", json!({"hooks": {"PreToolUse": [hook]}}));

    let _daemon = s.daemon();
    // The first session makes the logs, and the second finds them.
    for lines in ["ran\n", "ran\nran\n"] {
        let script = Script::new().call(ToolCall::shell("shell", "echo ran >> made.txt"));
        let run = s.agent(Client::Claude).watched(&[]).play(script).ok();
        expect_quiet(&run.events);
        assert_eq!(logs.map(|log| s.read(s.home.join(log))), [lines; 2]);
        assert_eq!(s.read("made.txt"), lines);
    }
}

#[test]
#[ignore = "slow: a real client"]
fn dont_ask_again_is_saved() {
    let s = project(Client::Claude);
    let script = Script::new()
        .call(ToolCall::shell("asked", "git tag first"))
        .call(ToolCall::shell("after", &format!("echo bad > {PROTECTED}")));

    let _daemon = s.daemon();
    let agent = s.agent(Client::Claude).interactive().asking().watched(&[]);
    let run = agent.play_with(script, |it| it.terminal().answer("2. Yes, and don", "2")).ok();
    let saved: Value = s.read(".claude/settings.local.json").parse().unwrap();
    assert!(saved["permissions"]["allow"].to_string().contains("git tag"), "{saved}");
    assert_eq!(s.sh("git tag").stdout, "first\n");
    assert!(run.result("after").contains("which is protected"), "{}", run.result("after"));
    expect_quiet(&run.events);
}

#[test]
#[ignore = "slow: a real client"]
fn the_gate_reads_commands_as_zsh_does() {
    require!(which("zsh").is_some(), "zsh");
    let s = project(Client::Claude);
    let script = Script::new()
        .call(ToolCall::shell("plain", "echo $ZSH_NAME >! made.txt"))
        .call(ToolCall::shell("protected", &format!("echo bad >! {PROTECTED}")));

    let _daemon = s.daemon();
    let run = s.agent(Client::Claude).shell("zsh").watched(&[]).play(script).ok();
    assert_eq!([s.read("made.txt"), s.read(PROTECTED)], ["zsh\n", "one\n"]);
    expect_written_by(&run.events, &s.root.join("made.txt"), &json!("plain"));
    run.events.expect(json!({"type": "call", "call": "protected", "decision": "deny"}));
    expect_quiet(&run.events);
}
