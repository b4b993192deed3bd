//! The daemon as a service: it says what is wrong, and goes on.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use agentwatch_tests::{Exec as _, Records, Scratch, Signal, USER, json, wait_for, wait_until};

fn alerts(s: &Scratch) -> Records {
    s.agentwatch(&["alerts", "--json"]).finish().ok().records()
}

/// What tells alerts apart. If an id were used twice, one of its two paths would go missing.
fn identities(alerts: &Records) -> BTreeSet<String> {
    alerts
        .iter()
        .map(|alert| format!("{} {} {}", alert["id"], alert["rule"], alert["path"]))
        .collect()
}

#[test]
#[ignore = "slow: 100 restarts"]
fn a_hundred_kills_under_load_lose_no_alert_that_was_seen() {
    let s = Scratch::new().owned_by(USER);
    let mut rng = fastrand::Rng::with_seed(6);
    let mut daemon = s.daemon();
    let mut shell = s.shell(&["--mode", "audit"]);
    shell.ok("mkdir build");
    shell.ok(
        "while [ ! -e stop ]; do for i in {1..100}; do : > build/f$i; done; sleep 0.01; done &",
    );
    let mut seen = BTreeSet::new();
    for round in 0..100 {
        let mut reader = s.agentwatch(&["alerts", "--json", "--follow"]).start();
        if round > 0 {
            reader.wait_until("the gap", |reader| !reader.records().is_empty());
        }
        shell.ok(&format!("mkdir $S/outside/{round}"));
        if round % 2 == 0 {
            reader.wait_for_output(&format!("outside/{round}\""));
        }
        std::thread::sleep(Duration::from_micros(rng.u64(..10_000)));
        let log = daemon.stop(Signal::KILL).stderr;
        assert!(!log.contains("ERROR") && !log.contains("WARN"), "round {round}: {log}");
        seen.extend(identities(&reader.records()));
        drop(reader);
        daemon = s.daemon();
    }
    shell.ok("touch stop");
    let run = shell.exit(0).ok();
    let missing = Vec::from_iter(seen.difference(&identities(&alerts(&s))).cloned());
    assert!(
        seen.len() >= 50 && missing.is_empty(),
        "of {}, these are missing: {missing:?}",
        seen.len()
    );
    assert!(run.events.matching(json!({"cause": "daemon-down"})).len() >= 50);
}

#[test]
fn a_full_disk_costs_only_records_and_they_are_counted() {
    let s = Scratch::new();
    s.sh("mount -t tmpfs -o size=4m,mode=755 none $S/aw");
    let mut daemon = s.daemon();
    let mut shell = s.shell(&[]);
    // Records are stored in batches, and the count below leaves this one out.
    s.agentwatch(&["tail", "--json"]).start().wait_for_output("/dev/tty");
    s.sh("! cat /dev/zero > $S/aw/ballast");
    shell.ok("mkdir a{1..2000}");
    daemon.wait_for_output("the disk is full");
    assert_ne!(shell.run("mkdir b{1..2000}; mkdir $S/outside/d"), 0);

    let meanwhile = s.run(&[], &["mkdir", "c", "../outside/e"]);
    assert!(meanwhile.stderr.contains("cannot write its store"), "{meanwhile:?}");
    meanwhile.events.expect(json!({"rule": "outside-root"}));
    assert_eq!(meanwhile.session()["lost"], 2);

    fs::remove_file(s.state.join("ballast")).unwrap();
    wait_until("the alerts that were held", || alerts(&s).len() == 2);
    let run = shell.exit(0).ok();
    let lost = run.events.matching(json!({"type": "loss", "cause": "store"})).total();
    let made = run.events.writes().total();
    assert!(lost > 0 && run.session()["lost"] == lost && run.session()["writes"] == made);
    // The shell opens /dev/tty once as it starts.
    assert_eq!(run.events.under(&s.dir).writes().total() + lost, 4001);
    assert_eq!(daemon.log().matches("the disk is full").count(), 1);
}

#[test]
fn a_daemon_starts_on_a_full_disk() {
    let s = Scratch::new();
    s.sh("mount -t tmpfs -o size=4m,mode=755 none $S/aw; ! cat /dev/zero > $S/aw/ballast");
    let mut daemon = s.daemon();
    let mut shell = s.shell(&[]);
    daemon.wait_for_output("the disk is full");
    assert_ne!(shell.run("mkdir $S/outside/d"), 0);
    fs::remove_file(s.state.join("ballast")).unwrap();
    shell.exit(0).ok().events.expect(json!({"rule": "outside-root"}));
}

#[test]
fn a_corrupt_store_is_set_aside() {
    let s = Scratch::new();
    s.enforce("mkdir first").ok();
    let junk = "not a database ".repeat(1000);
    s.sh("rm -f $S/aw/store.db-*");
    s.write(s.state.join("store.db"), &junk);
    let run = s.enforce("mkdir second").ok();
    assert!(run.stderr.contains("set aside"), "{run:?}");
    run.events.expect(json!({"path": s.root.join("second")}));
    assert_eq!(s.sh("cat $S/aw/store.db.corrupt-*Z").stdout, junk);
}

#[test]
fn a_reload_takes_a_good_policy_and_keeps_the_old_one_over_a_broken() {
    let s = Scratch::new();
    let mut daemon = s.daemon();
    let policy = s.state.join("policy.toml");
    s.write(&policy, format!("allow = [\"{}/**\"]\n", s.outside.display()));
    daemon.signal(Signal::HUP);
    daemon.wait_for_output("reloaded");
    s.enforce("mkdir $S/outside/first").ok();
    s.write(&policy, "[write");
    daemon.signal(Signal::HUP);
    daemon.wait_for_output("the old policy stays");
    assert!(daemon.log().contains("policy.toml"));
    s.enforce("mkdir $S/outside/second").ok();
}

#[test]
#[ignore = "slow: waits for a 10 s timeout"]
fn a_stalled_subscriber_is_dropped_and_slows_nothing() {
    let s = Scratch::new();
    let mut daemon = s.daemon();
    let mut stalled = s.connect_as(0);
    assert_eq!(stalled.ask(json!({"request": "read", "query": {}, "follow": true}))["done"], true);
    let run = s.audit("mkdir d{1..5000}").ok();
    assert_eq!((run.events.under(&s.root).total(), &run.session()["lost"]), (5000, &json!(0)));
    daemon.wait_for_output("stalled subscriber");
    let last =
        std::iter::repeat_with(|| stalled.receive()).find(|reply| reply["reply"] != "records");
    assert!(last.unwrap()["message"].as_str().unwrap().contains("stalled subscriber"));
}

#[test]
fn garbage_gets_an_answer() {
    let s = Scratch::new();
    let mut daemon = s.daemon();
    let mut rng = fastrand::Rng::with_seed(7);
    let noise = Vec::from_iter((0..5000).map(|_| rng.u8(..)).chain([b'\n']));
    let write = json!({"type": "loss", "time": "2026-01-01T00:00:00Z", "count": 1});
    for (bytes, words) in [
        (noise, "not a request"),
        (b"GET / HTTP/1.1\r\n".into(), "not a request"),
        (b"\n".into(), "not a request"),
        (b"{\"v\":1,\"request\":\"dance\"}\n".into(), "unknown variant"),
        (b"{\"v\":9,\"request\":\"dance\"}\n".into(), "version"),
        (format!("{{\"v\":1,\"x\":{}\n", "[".repeat(100_000)).into(), "not a request"),
        (vec![b' '; 3 << 20], "at most"),
        (b"{\"v\":1,\"request\":\"start\"}\n".into(), "no session is prepared"),
        (format!("{}\n", json!({"v": 1, "request": "hook", "record": write})).into(), "only call"),
    ] {
        let mut socket = s.connect_as(USER);
        socket.send(bytes);
        socket.expect_error(words);
    }
    daemon.wait_for_output("not a request");
    s.enforce("mkdir d").ok();
}

#[test]
fn the_service_manager_hears_of_each_state() {
    let s = Scratch::new();
    let address = s.dir.join("notify");
    let manager = UnixDatagram::bind(&address).unwrap();
    manager.set_nonblocking(true).unwrap();
    let expect = |state: &str| {
        let mut message = [0; 256];
        wait_for(state, || {
            manager.recv(&mut message).ok().filter(|&n| message[..n].starts_with(state.as_bytes()))
        });
    };
    let mut command = s.agentwatch(&["daemon"]);
    let mut daemon = command.env("NOTIFY_SOCKET", address).env("WATCHDOG_USEC", "900000").start();
    expect("READY=1");
    assert!(s.socket().exists());
    expect("WATCHDOG=1");
    expect("WATCHDOG=1");
    daemon.signal(Signal::HUP);
    expect("RELOADING=1\nMONOTONIC_USEC=");
    expect("READY=1");
    daemon.signal(Signal::TERM);
    expect("STOPPING=1");
    daemon.wait().ok();
    assert!(!s.socket().exists());
}

#[test]
#[ignore = "slow: watches for 15 s"]
fn an_idle_daemon_sleeps() {
    let s = Scratch::new();
    let daemon = s.daemon();
    let mut shell = s.shell(&[]);
    shell.ok("mkdir d");
    // Any timer with a shorter period than this fails the test.
    daemon.wait_until_idle(Duration::from_secs(15));
}
