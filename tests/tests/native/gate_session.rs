//! The hook in a session, where only the daemon's rules and grants count.

use std::io::Write as _;
use std::path::Path;
use std::process::{ChildStdin, Stdio};

use agentwatch_tests::{Answer, Background, Client, Exec as _, Scratch, Script, Signal};
use agentwatch_tests::{ToolCall, json};

const HOOK: &str = ".claude/hooks/gate.sh";

/// A shell in a session, which stands in for a client.
struct Session<'a> {
    s: &'a Scratch,
    shell: Background,
    input: ChildStdin,
    lines: usize,
}

impl<'a> Session<'a> {
    fn start(s: &'a Scratch, mode: &str) -> Self {
        let mut shell =
            s.agentwatch(&["run", "--mode", mode, "--", "sh"]).stdin(Stdio::piped()).start();
        let mut session = Self { s, input: shell.stdin(), shell, lines: 0 };
        session.run("true");
        session
    }

    /// Runs a command line, and returns its output.
    fn run(&mut self, line: &str) -> String {
        self.lines += 1;
        let (start, end) = (self.shell.stdout().len(), format!("end of {}\n", self.lines));
        writeln!(self.input, "{line}; printf '{end}'").unwrap();
        self.shell.wait_for_output(&end);
        self.shell.stdout()[start..].replace(&end, "")
    }

    fn ask_edit(&mut self, path: impl AsRef<Path>) -> Answer {
        let payload = self.s.before_tool("Edit", json!({"file_path": self.s.root.join(path)}));
        self.s.write(self.s.outside.join("payload"), payload.to_string());
        Answer::parse(&self.run("agentwatch hook < $S/outside/payload"))
    }
}

#[test]
fn only_an_enforcing_session_refuses_outside_paths() {
    let s = Scratch::with_fixture();
    let _daemon = s.daemon();
    let [mut enforcing, mut auditing] = ["enforce", "audit"].map(|mode| Session::start(&s, mode));
    enforcing.ask_edit(s.home.join(".bashrc")).refused("agentwatch allow");
    enforcing.ask_edit("src/a.txt").allowed();
    auditing.ask_edit(s.home.join(".bashrc")).allowed();
    auditing.ask_edit(HOOK).refused("protected");
    s.ask_edit(s.home.join(".bashrc")).allowed();
}

#[test]
fn a_session_logs_to_the_daemon_and_ignores_the_files() {
    let s = Scratch::with_fixture();
    s.sh(&format!("agentwatch sentinel activate --path {HOOK}"));
    let _daemon = s.daemon();
    let mut session = Session::start(&s, "audit");
    session.ask_edit(HOOK).refused("protected");
    s.write("agentwatch.toml", "");
    session.ask_edit(HOOK).refused("protected");
    assert_eq!(session.run(r#"echo '{"hook_event_name":"SessionStart"}' | agentwatch hook"#), "");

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
    let [mut session, mut other] = ["enforce"; 2].map(|mode| Session::start(&s, mode));
    session.run(&format!("agentwatch sentinel activate --path {HOOK} --ttl 5m"));
    session.ask_edit(HOOK).allowed();
    other.ask_edit(HOOK).refused("protected");
    s.ask_edit(HOOK).refused("protected");
    assert!(session.run("agentwatch sentinel status").contains(HOOK));
    session.run("agentwatch sentinel deactivate");
    session.ask_edit(HOOK).refused("protected");

    for command in ["unlock agentwatch.toml", "uninit"] {
        assert!(session.run(&format!("agentwatch {command} 2>&1")).contains("inside a session"));
        let unseen = format!("AGENTWATCH_HOME=$S/wt/other agentwatch {command} 2>&1");
        assert!(session.run(&unseen).contains("outside every session"));
    }
    session.ask_edit("agentwatch.toml").refused("locked");
    s.sh("cd /; agentwatch unlock $S/wt/agentwatch.toml --for 5m");
    session.ask_edit("agentwatch.toml").allowed();
    s.sh("agentwatch lock");
    session.ask_edit("agentwatch.toml").refused("locked");
}

#[test]
fn a_stopped_or_dead_daemon_neither_hangs_the_hook_nor_opens_the_files() {
    let s = Scratch::with_fixture();
    s.sh(&format!("agentwatch sentinel activate --path {HOOK}"));
    let mut daemon = s.daemon();
    let mut session = Session::start(&s, "audit");
    for signal in [Signal::STOP, Signal::KILL] {
        daemon.signal(signal);
        session.ask_edit(HOOK).refused("protected");
        session.ask_edit("src/a.txt").allowed();
        let activate = format!("agentwatch sentinel activate --path {HOOK} 2>&1");
        assert!(session.run(&activate).contains("does not answer"));
    }
}

#[test]
fn every_client_hears_of_an_alert_after_the_call() {
    for client in Client::ALL {
        let s = Scratch::with_fixture();
        s.agentwatch(&["init", "--managed", "--prefix"]).arg(&s.dir).finish().ok();
        s.write("hidden.py", format!("open({:?}, 'w')", s.outside.join("leak")));
        let script = Script::new()
            .call(ToolCall::write("plain", s.root.join("a.txt"), "a\n"))
            .call(ToolCall::shell("hidden", "python3 hidden.py"));
        let run = s.agent(client).watched(&["--mode", "audit"]).play(script).ok();
        assert_eq!(run.events.alerts().field("rule"), ["outside-root"], "{client:?}");
        run.events.expect(json!({"type": "call-end", "changed": true}));
        assert!(run.was_told("outside/leak"), "{client:?}");
    }
}
