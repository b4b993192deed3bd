//! A session whose client hands its tool calls to a process outside it.

use agentwatch_tests::{Exec as _, Scratch, USER, Value, json};

use super::client::{Client, in_project, read, start_event};

const PLAIN_HOOK: &str = "agentwatch hook";

/// Runs a client in a session while `meanwhile` runs. Returns the summary and the session.
fn around(s: &Scratch, meanwhile: impl FnOnce(&mut Client)) -> (String, Value) {
    let mut client = Client::from(&mut s.agentwatch(&["run", "--mode", "audit", "--", "claude"]));
    client.run("true");
    meanwhile(&mut client);
    client.exit();
    (client.process.wait().ok().stderr, read(s, &["sessions"])[0].clone())
}

fn shared_server(s: &Scratch) -> Client {
    s.write("daemon", "while read -r it; do eval \"$it\"; done");
    Client::from(s.command("claude").args(["daemon", "run"]))
}

#[test]
fn a_call_in_a_shared_server_is_alerted_in_the_projects_session() {
    in_project(USER, |s, _daemon| {
        let call = s.before_tool("Bash", json!({"command": "make"}));
        around(s, |_| shared_server(s).pipe_through(PLAIN_HOOK, &call).allowed());
        read(s, &["alerts"]).expect(json!({"rule": "tools-elsewhere"}));
    });
}

#[test]
fn other_clients_and_projects_raise_no_alert_and_the_silence_is_reported() {
    in_project(USER, |s, _daemon| {
        let (summary, session) = around(s, |_| {
            let mut call = s.before_tool("Bash", json!({"command": "make"}));
            Client::start(s).pipe_through(PLAIN_HOOK, &call).allowed();
            call["cwd"] = json!(s.outside);
            shared_server(s).pipe_through(PLAIN_HOOK, &call).allowed();
        });
        assert!(summary.contains("0 alerts, but no hook was heard"), "{summary}");
        assert_eq!(session["hook_unheard"], true);
        let report = s.agentwatch(&["report"]).finish().ok().stdout;
        assert!(report.contains("a client ran and no hook was heard"), "{report}");
    });
}

#[test]
fn a_session_with_a_hook_or_with_no_client_reports_no_silence() {
    in_project(USER, |s, _daemon| {
        let (summary, _) = around(s, |client| client.hook(&start_event(s)).allowed());
        assert!(!summary.contains("no hook"), "{summary}");
        assert!(!s.audit("true").ok().stderr.contains("no hook"));
    });
}
