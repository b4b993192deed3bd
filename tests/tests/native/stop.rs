//! `agentwatch stop`.

use std::io::{BufRead as _, BufReader, Write as _};
use std::os::unix::net::UnixListener;
use std::{fs, thread};

use agentwatch_tests::{
    Background, Cgroup, Exec as _, OTHER_USER, Records, Run, Scratch, Signal, USER, Value, json,
    wait_for, wait_until,
};

fn sessions(s: &Scratch) -> Records {
    s.agentwatch(&["sessions", "--json"]).finish().ok().records()
}

/// The id of the first session, once it is stored.
fn first_session(s: &Scratch) -> String {
    wait_for("a session", || sessions(s).field("session").first().map(ToString::to_string))
}

/// Starts a session whose bash script prints `ready`.
fn start(s: &Scratch, script: &str) -> (Background, String) {
    let mut run = s.agentwatch(&["run", "--mode", "audit", "--", "bash", "-c", script]).start();
    run.wait_for_output("ready\n");
    (run, first_session(s))
}

fn stop(s: &Scratch, id: &str) -> Value {
    let output = s.agentwatch(&["stop", "--json", id]).finish().ok();
    output.records().expect(json!({"v": 1, "type": "stopped", "stored": true})).clone()
}

#[test]
fn a_command_can_save_its_state_and_the_record_is_stored() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let (mut run, id) =
        start(&s, "sleep 1000 & trap 'echo > saved; exit 3' TERM; echo ready; wait");
    let said = s.agentwatch(&["stop", &id[..4]]).finish().ok().stdout;
    assert!(
        said.starts_with(&format!("Stopped session {id}: sent SIGTERM to 2 processes")),
        "{said}"
    );
    sessions(&s).expect(json!({"session": id, "state": "ended", "status": 3}));
    assert!(s.root.join("saved").exists() && s.cgroup.children().is_empty());
    assert_eq!(run.wait().status, 3);
    s.agentwatch(&["stop", &id]).finish().fails_with("already ended");
}

#[test]
#[ignore = "slow: waits out the grace period"]
fn what_ignores_the_signal_is_killed_and_is_no_survivor() {
    let s = Scratch::new();
    let (mut run, id) = start(&s, "(trap '' TERM; echo ready; exec sleep 1000) & wait");
    let stopped = stop(&s, &id);
    assert_eq!((&stopped["signalled"], &stopped["killed"]), (&json!(2), &json!(1)));
    let output = run.wait();
    assert!(output.status == 143 && !output.stderr.contains("still running"), "{output:?}");
}

#[test]
fn a_lingering_session_ends_and_its_neighbour_does_not() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let (mut run, id) = start(&s, "setsid sleep 1000 & echo ready");
    run.wait().ok();
    let mut neighbour = s.shell(&[]);
    assert_eq!(stop(&s, &id)["signalled"], 1);
    sessions(&s).expect(json!({"session": id, "state": "ended", "status": 0}));
    neighbour.ok("true");
}

#[test]
fn nested_sessions_end_too() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let (_run, id) =
        start(&s, "agentwatch run --mode audit -- sh -c 'echo ready; exec sleep 1000'; :");
    let stopped = stop(&s, &id);
    assert_eq!(stopped["killed"], 0);
    sessions(&s).expect(json!({"session": stopped["nested"][0], "state": "ended", "status": 143}));
    sessions(&s).expect(json!({"session": id, "state": "ended"}));
}

#[test]
fn a_suspended_session_ends_and_its_run_gets_the_record_later() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let (mut command, events) = s.run_command(&["--mode", "audit"]);
    let mut run = command.args(["sh", "-c", "kill -STOP $$; exec sleep 1000"]).start();
    let stat = format!("/proc/{}/stat", run.pid());
    wait_until("run is suspended", || fs::read_to_string(&stat).unwrap().contains(") T "));
    assert_eq!(stop(&s, &first_session(&s))["killed"], 0);
    sessions(&s).expect(json!({"state": "ended"}));
    run.signal(Signal::CONT);
    let run = Run::new(run.wait(), events);
    assert!(run.status == 143 && run.session()["state"] == "ended", "{run:?}");
}

#[test]
fn a_watch_ends_and_its_processes_run_on() {
    let (s, cgroup) = (Scratch::new(), Cgroup::new());
    let mut service = cgroup.enter(s.command("sleep").arg("1000")).start();
    let mut watch = s.agentwatch(&["watch", "--cgroup"]).arg(&cgroup.path).start();
    watch.wait_for_output("layers");
    let said = s.agentwatch(&["stop", &first_session(&s)]).finish().ok().stdout;
    assert!(said.contains("got no signal"), "{said}");
    let output = watch.wait().ok();
    assert!(output.stderr.contains("0 alerts"), "{output:?}");
    sessions(&s).expect(json!({"state": "ended"}));
    assert!(service.is_running());
}

#[test]
fn another_users_session_looks_unknown_and_root_may_stop_it() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let (mut run, id) = start(&s, "echo ready; exec sleep 1000");
    let answers = [&*id, "0000000000"].map(|id| {
        let output = s.agentwatch_as(OTHER_USER, &["stop", id]).finish().fails_with("no session");
        let reply = s.connect_as(OTHER_USER).ask(json!({"request": "stop", "session": id}));
        (output.stderr.replace(id, "ID"), reply)
    });
    assert_eq!(answers[0], answers[1]);
    s.agentwatch(&["stop", ""]).finish().fails_with("SESSION");
    assert!(run.is_running());
    s.agentwatch_as(0, &["stop", &id]).finish().ok();
    assert_eq!(run.wait().status, 143);
}

#[test]
fn no_agent_may_stop_a_session() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let (mut run, id) = start(&s, "echo ready; exec sleep 1000");
    let request = json!({"v": 1, "request": "stop", "session": id});
    let ask = format!(
        "import socket\ns = socket.socket(socket.AF_UNIX)\ns.connect({:?})\n\
         s.sendall(b'{request}\\n')\nprint(s.makefile().readline())",
        s.socket()
    );
    s.write("ask.py", ask);
    s.sh("ln -s \"$(command -v bash)\" ~/claude");
    for command in [&format!("agentwatch stop {id}"), "python3 ask.py"] {
        let inside = s.audit(&format!("{command} 2>&1"));
        assert!(inside.stdout.contains("inside a session"), "{inside:?}");
        let beneath = s.sh(&format!("~/claude -c '{command} 2>&1; true'"));
        assert!(beneath.stdout.contains("claude started it"), "{beneath:?}");
    }
    s.ask_shell(&format!("agentwatch stop {id}")).refused("only the user");
    s.ask_shell("agentwatch status").allowed();
    assert!(run.is_running());
}

#[test]
fn no_daemon_and_an_older_one_are_explained() {
    let s = Scratch::new();
    s.agentwatch(&["stop", "abc"]).finish().fails_with("no daemon is running");

    let listener = UnixListener::bind(s.socket()).unwrap();
    let connections = thread::spawn(move || {
        for stream in listener.incoming().take(2).map(Result::unwrap) {
            thread::spawn(move || {
                for line in BufReader::new(&stream).lines().map_while(Result::ok) {
                    let request: Value = serde_json::from_str(&line).unwrap();
                    let reply = match request["request"].as_str().unwrap() {
                        "context" => json!({"v": 1, "reply": "context", "sessions": []}),
                        "read" => {
                            json!({"v": 1, "reply": "records", "records": [], "next": 0, "done": true})
                        }
                        _ => json!({"v": 1, "reply": "error", "message": "unknown variant `stop`"}),
                    };
                    writeln!(&stream, "{reply}").unwrap();
                }
            });
        }
    });
    s.agentwatch(&["stop", "abc"]).finish().fails_with("too old");
    connections.join().unwrap();
}
