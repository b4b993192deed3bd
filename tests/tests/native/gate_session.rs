//! The hook in a session, where only the daemon's rules and grants count.

use std::path::Path;

use agentwatch_tests::{Answer, Client, Exec as _, Scratch, Script, Shell, Signal, ToolCall, json};

const HOOK: &str = ".claude/hooks/gate.sh";

/// Asks the hook about an edit from inside a session, whose shell stands in for a client.
fn ask_edit(s: &Scratch, session: &mut Shell, path: impl AsRef<Path>) -> Answer {
    let payload = s.before_tool("Edit", json!({"file_path": s.root.join(path)}));
    s.write(s.outside.join("payload"), payload.to_string());
    Answer::parse(&session.eval("agentwatch hook < $S/outside/payload"))
}

#[test]
fn only_an_enforcing_session_refuses_outside_paths() {
    let s = Scratch::with_fixture();
    let _daemon = s.daemon();
    let [mut enforcing, mut auditing] = ["enforce", "audit"].map(|mode| s.shell(&["--mode", mode]));
    ask_edit(&s, &mut enforcing, s.home.join(".bashrc")).refused("agentwatch allow");
    ask_edit(&s, &mut enforcing, "src/a.txt").allowed();
    ask_edit(&s, &mut auditing, s.home.join(".bashrc")).allowed();
    ask_edit(&s, &mut auditing, HOOK).refused("protected");
    s.ask_edit(s.home.join(".bashrc")).allowed();
}

#[test]
fn a_session_logs_to_the_daemon_and_ignores_the_files() {
    let s = Scratch::with_fixture();
    s.sh(&format!("agentwatch sentinel activate --path {HOOK}"));
    let _daemon = s.daemon();
    let mut session = s.shell(&["--mode", "audit"]);
    ask_edit(&s, &mut session, HOOK).refused("protected");
    s.write("agentwatch.toml", "");
    ask_edit(&s, &mut session, HOOK).refused("protected");
    assert_eq!(session.eval(r#"echo '{"hook_event_name":"SessionStart"}' | agentwatch hook"#), "");

    assert!(!s.state.join("gate/allow.jsonl").exists());
    let mut tail = s.agentwatch(&["tail", "--json"]).start();
    tail.wait_for_output("SessionStart");
    tail.records()
        .expect(json!({"type": "call", "decision": "deny", "refused": [s.root.join(HOOK)]}));
}

#[test]
fn a_session_opens_its_own_sentinel_and_only_the_user_unlocks() {
    let s = Scratch::with_fixture();
    let _daemon = s.daemon();
    let [mut session, mut other] = ["enforce"; 2].map(|mode| s.shell(&["--mode", mode]));
    session.eval(&format!("agentwatch sentinel activate --path {HOOK} --ttl 5m"));
    ask_edit(&s, &mut session, HOOK).allowed();
    ask_edit(&s, &mut other, HOOK).refused("protected");
    s.ask_edit(HOOK).refused("protected");
    assert!(session.eval("agentwatch sentinel status").contains(HOOK));
    session.eval("agentwatch sentinel deactivate");
    ask_edit(&s, &mut session, HOOK).refused("protected");

    for command in ["unlock agentwatch.toml", "uninit"] {
        assert!(session.eval(&format!("agentwatch {command} 2>&1")).contains("inside a session"));
        let unseen = format!("AGENTWATCH_HOME=$S/wt/other agentwatch {command} 2>&1");
        assert!(session.eval(&unseen).contains("outside every session"));
    }
    ask_edit(&s, &mut session, "agentwatch.toml").refused("locked");
    s.sh("cd /; agentwatch unlock $S/wt/agentwatch.toml --for 5m");
    ask_edit(&s, &mut session, "agentwatch.toml").allowed();
    s.sh("agentwatch lock");
    ask_edit(&s, &mut session, "agentwatch.toml").refused("locked");
}

#[test]
fn a_stopped_or_dead_daemon_neither_hangs_the_hook_nor_opens_the_files() {
    let s = Scratch::with_fixture();
    s.sh(&format!("agentwatch sentinel activate --path {HOOK}"));
    let mut daemon = s.daemon();
    let mut session = s.shell(&["--mode", "audit"]);
    for signal in [Signal::STOP, Signal::KILL] {
        daemon.signal(signal);
        ask_edit(&s, &mut session, HOOK).refused("protected");
        ask_edit(&s, &mut session, "src/a.txt").allowed();
        let activate = format!("agentwatch sentinel activate --path {HOOK} 2>&1");
        assert!(session.eval(&activate).contains("does not answer"));
    }
}

#[test]
#[ignore = "slow: a real client"]
fn every_client_hears_of_an_alert_after_the_call() {
    for client in Client::ALL {
        let s = Scratch::with_fixture();
        s.agentwatch(&["init", "--managed", "--prefix"]).arg(&s.dir).finish().ok();
        s.write("hidden.py", format!("open({:?}, 'w')", s.outside.join("leak")));
        let script = Script::new()
            .call(ToolCall::write("plain", s.root.join("a.txt"), "a\n"))
            .call(ToolCall::shell("hidden", "python3 hidden.py"));
        let run = s.agent(client).watched(&["--mode", "audit"]).play(script).ok();
        assert_eq!(
            run.events.alerts().field("rule"),
            ["outside-root"],
            "{client:?}: {:?}",
            run.events.alerts()
        );
        run.events.expect(json!({"type": "call-end", "changed": true}));
        assert!(run.was_told("outside/leak"), "{client:?}");
    }
}
