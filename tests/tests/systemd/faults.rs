//! Sessions outlive the daemon.

use agentwatch_tests::{json, wait_until};

use crate::host::{Host, INSTALL};

/// Replaces the daemon by `fault`, while the agent keeps trying to write outside.
fn a_session_survives(fault: &str) {
    let host = Host::take();
    let alice = host.user("alice");
    let mut agent = alice.start_agent();
    let session = agent.session.clone();
    alice.types(&format!("agentwatch unlock harness/open --for 1h --session {session}")).ok();
    assert!(agent.does("until [ -e stop ]; do touch ~/outside; sleep 0.2; done 2> /dev/null &"));

    let old = host.property("MainPID");
    host.root(fault);
    wait_until("a new daemon", || {
        host.property("MainPID") != old && host.property("SubState") == "running"
    });

    assert!(agent.does("touch stop; echo granted > harness/open"));
    agent.expect_fenced();
    agent.expect_harness_kept();
    agent.finish();
    assert_eq!(alice.sh("cat harness/open").stdout, "granted\n");
    let alerts = alice.reads(&format!("alerts --session {session}"));
    alerts.expect(json!({"rule": "events-lost"}));
    alerts.expect(json!({"rule": "protected-write", "path": alice.root.join("harness/rules")}));
}

#[test]
fn a_restart() {
    a_session_survives("systemctl restart agentwatch");
}

#[test]
fn an_upgrade() {
    a_session_survives(INSTALL);
}

#[test]
fn kill_9() {
    a_session_survives("systemctl kill --signal=KILL agentwatch");
}

#[test]
fn the_fence_stands_while_the_service_is_stopped() {
    let host = Host::take();
    let mut agent = host.user("alice").start_agent();
    host.root("systemctl stop agentwatch.socket agentwatch");
    assert_eq!(host.property("Result"), "success");
    agent.expect_fenced();
    host.root("systemctl start agentwatch");
    agent.finish();
}

#[test]
fn the_watchdog_is_fed_and_replaces_a_stuck_daemon() {
    let host = Host::take();
    let dir = "/run/systemd/system/agentwatch.service.d";
    host.root(&format!(
        "mkdir -p {dir}; printf '[Service]\\nWatchdogSec=12\\n' > {dir}/short.conf
         systemctl daemon-reload; systemctl restart agentwatch"
    ));
    let (daemon, fed) = (host.property("MainPID"), host.property("WatchdogTimestampMonotonic"));
    wait_until("a sign of life", || host.property("WatchdogTimestampMonotonic") != fed);
    assert_eq!(host.property("MainPID"), daemon);

    host.root("systemctl kill --signal=STOP agentwatch");
    host.wait_for_journal("Watchdog timeout");
    wait_until("a new daemon", || ![&*daemon, "0"].contains(&&*host.property("MainPID")));
    host.root(&format!("rm -r {dir}; systemctl daemon-reload; systemctl restart agentwatch"));
}

#[test]
fn a_run_that_comes_before_the_daemon_waits_for_it() {
    let host = Host::take();
    let alice = host.user("alice");
    host.root("systemctl stop agentwatch");
    assert_ne!(alice.sh("agentwatch run -- sh -c 'echo changed > harness/rules'").status, 0);
    alice
        .reads("alerts")
        .expect(json!({"rule": "protected-write", "path": alice.root.join("harness/rules")}));
    assert_eq!(host.property("SubState"), "running");
}
