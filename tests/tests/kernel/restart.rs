//! Sessions outlast their daemon.

use std::fs;

use agentwatch_tests::{Exec as _, Scratch, Signal, USER, json, wait_until};

fn project() -> Scratch {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = [\"harness/**\"]\n");
    s.write("harness/open", "old");
    s.write("harness/shut", "old");
    s.owned_by(USER)
}

fn survives(signal: Signal) {
    let s = project();
    let daemon = s.daemon();
    let mut shell = s.shell(&[]);
    shell.ok("agentwatch sentinel activate --path harness/open --ttl 30m");
    assert_ne!(shell.run("mkdir before; mkdir $S/outside/before"), 0);
    wait_until("the alert", || {
        !s.agentwatch(&["alerts", "--json"]).finish().ok().stdout.is_empty()
    });

    daemon.stop(signal);
    assert_ne!(shell.run("mkdir $S/outside/between"), 0);
    let _daemon = s.daemon();

    shell.ok("agentwatch sentinel status | grep harness/open");
    shell.ok("mkdir after; echo new > harness/open");
    assert_ne!(shell.run("mkdir $S/outside/after"), 0);
    shell.run("echo new > harness/shut");
    let run = shell.exit(3);
    assert_eq!(run.status, 3, "{run:?}");
    assert_eq!(fs::read_dir(&s.outside).unwrap().count(), 0);
    assert_eq!([s.read("harness/open"), s.read("harness/shut")], ["new\n", "old"]);
    run.events.expect(json!({"type": "loss", "cause": "daemon-down"}));
    for name in ["before", "after"] {
        run.events.expect(json!({"op": "mkdir", "path": s.root.join(name)}));
    }
    let rules = ["outside-root", "events-lost", "outside-root", "protected-write"];
    assert_eq!(run.events.alerts().field("rule"), rules);
    assert_eq!(run.session()["alerts"], 4);
    assert_eq!(run.session()["writes"], run.events.writes().total());
    assert_eq!(s.cgroup.children().len(), 0);
}

#[test]
fn a_session_survives_a_restart() {
    survives(Signal::TERM);
}

#[test]
fn a_session_survives_a_kill() {
    survives(Signal::KILL);
}

#[test]
fn a_session_whose_launcher_is_a_zombie_is_taken_over() {
    let s = project();
    let daemon = s.daemon();
    let script = "sleep 1000 > /dev/null 2>&1 & echo started; wait";
    let mut run = s.agentwatch(&["run", "--", "sh", "-c", script]).start();
    run.wait_for_output("started");
    daemon.stop(Signal::KILL);
    let stat = format!("/proc/{}/stat", run.pid());
    run.signal(Signal::KILL);
    wait_until("a zombie", || fs::read_to_string(&stat).unwrap().contains(") Z "));
    let log = s.daemon().log();
    assert!(log.contains("is taken over"), "{log}");
}

#[test]
fn run_returns_the_status_though_no_daemon_comes_back() {
    let s = project();
    let daemon = s.daemon();
    let shell = s.shell(&[]);
    daemon.stop(Signal::KILL);
    let run = shell.exit(5);
    assert!(run.status == 5 && run.stderr.contains("none has come back"), "{run:?}");
    run.events.expect(json!({"type": "loss", "cause": "daemon-down"}));
    assert_eq!(run.session()["status"], 5);

    let _daemon = s.daemon();
    let sessions = || s.agentwatch(&["sessions", "--json"]).finish().ok().records();
    wait_until("the session's end", || sessions().field("state") == ["ended"]);
    wait_until("its cgroup to go", || s.cgroup.children().is_empty());
}

#[test]
fn root_replaces_the_daemon_that_it_started() {
    let s = Scratch::new();
    let mut shell = s.shell(&[]);
    let is_daemon = |pid: &u32| {
        fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(b"--until-idle\0"))
    };
    let first = s.cgroup.pids().into_iter().find(is_daemon).unwrap();
    s.sh(&format!("kill -KILL {first}"));
    let alerts = || s.agentwatch(&["alerts", "--json"]).finish().stdout;
    wait_until("the next daemon", || alerts().contains("events-lost"));
    shell.ok("mkdir after");
    shell.exit(0).ok().events.expect(json!({"op": "mkdir", "path": s.root.join("after")}));
    assert_eq!(s.cgroup.pids(), [0; 0]);
}

#[test]
fn a_session_cannot_start_its_own_daemon() {
    let s = Scratch::new();
    let daemon = s.daemon();
    let mut shell = s.shell(&["--mode", "audit"]);
    daemon.stop(Signal::KILL);
    for command in ["run -- true", "daemon", "daemon --release"] {
        assert_ne!(shell.run(&format!("agentwatch {command}")), 0);
    }
    assert_eq!(shell.process.stderr().matches("inside session").count(), 3, "{:?}", shell.process);
}

#[test]
fn release_leaves_no_pin_and_no_cgroup() {
    let s = project();
    let release = || s.agentwatch_as(0, &["daemon", "--release"]).finish();
    let daemon = s.daemon();
    let mut shell = s.shell(&[]);
    release().fails_with("stop it first");
    daemon.stop(Signal::TERM);
    assert!(release().ok().stderr.contains("released 1 session"));
    assert_eq!(s.cgroup.children().len(), 0);
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(s.dir.to_str().unwrap()));
    shell.ok("echo new > harness/shut");
    let sessions = s.agentwatch_as(0, &["sessions", "--json"]).finish().ok().records();
    assert_eq!(sessions.field("state"), ["ended"]);
}
