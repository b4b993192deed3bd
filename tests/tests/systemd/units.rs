//! Units that a `[[watch]]` table names, and a `watch` command as a unit.

use std::fs;

use agentwatch_tests::{json, wait_until};

use crate::host::{ADDED_POLICY, Host};

pub const WATCH: &str =
    "[[watch]]\nunit = 'agent@.service'\nroot = '/srv/agents/%i'\nallow = ['/var/lib/agent-%i']\n";

/// Its first act is to write a protected file. It notes each start in `log`, and each write that gets through.
const UNIT: &str = "[Service]
User=nobody
WorkingDirectory=/srv/agents/%i
ExecStartPre=sh -c 'echo x > /tmp/own && echo x > /var/lib/agent-%i/own'
ExecStart=sh -c 'echo x >> harness/rules && echo through >> log; echo started >> log; \\
  while sleep 0.3; do echo x >> harness/rules && echo through >> log; done 2> /dev/null'
ExecReload=sh -c 'echo x >> harness/rules; echo reloaded >> log'
ExecStopPost=sh -c 'echo x >> harness/rules; echo stopped >> log'
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
NoNewPrivileges=yes
ReadWritePaths=/srv/agents
StateDirectory=agent-%i
[Install]
WantedBy=multi-user.target
";

/// Installs the template, and makes the project of one instance.
pub fn install(host: &Host, instance: &str) {
    fs::write("/etc/systemd/system/agent@.service", UNIT).unwrap();
    host.root(&format!(
        "mkdir -p /srv/agents/{instance}/harness; cd /srv/agents/{instance}; echo original > harness/rules
         printf '[harness]\\nprotect = [\"harness/**\"]\\n' > agentwatch.toml; : > log
         chown -R nobody .; systemctl daemon-reload"
    ));
}

/// Waits until an instance's log has as many lines as `expected`, and compares them.
#[track_caller]
pub fn expect_log(instance: &str, expected: &str) {
    let read = |name| fs::read_to_string(format!("/srv/agents/{instance}/{name}")).unwrap();
    wait_until(expected, || read("log").lines().count() >= expected.split_whitespace().count());
    assert_eq!(read("log").replace('\n', " ").trim(), expected.trim());
    assert_eq!(read("harness/rules"), "original\n");
}

#[test]
fn a_unit_is_guarded_from_its_first_write_through_reloads_and_restarts() {
    let host = Host::take();
    install(&host, "a");
    install(&host, "b");
    let _policy = host.add_policy(WATCH);
    host.root("systemctl start agent@a agent@b");
    expect_log("a", "started");
    host.root("systemctl reload agent@a; systemctl restart agent@a");
    expect_log("a", "started reloaded stopped started");
    expect_log("b", "started");
    host.root("systemctl stop agent@a agent@b; agentwatch health");

    let alerts = host.reads("alerts").under("/srv/agents/a");
    alerts.expect(json!({"rule": "protected-write", "write": {"outcome": "denied"}}));
    let of_a =
        || host.reads("sessions").matching(json!({"root": "/srv/agents/a", "state": "ended"}));
    wait_until("both sessions to end", || of_a().len() == 2);
    for session in of_a().field("session") {
        let alerts = host.reads(&format!("alerts --session {session}"));
        assert!(alerts.field("rule").iter().all(|it| *it == "protected-write"), "{alerts:?}");
    }
}

#[test]
fn no_order_of_kills_and_restarts_lets_a_write_through() {
    const KILL: &str = "systemctl kill --signal=KILL";
    let host = Host::take();
    install(&host, "c");
    let _policy = host.add_policy(WATCH);
    host.root("systemctl start agent@c");
    let mut log = "started".to_owned();
    expect_log("c", &log);
    for steps in [
        format!("{KILL} agentwatch; systemctl restart agent@c"),
        "systemctl stop agentwatch.socket agentwatch; systemctl --no-block restart agent@c; sleep 5".into(),
        format!("systemctl --no-block restart agent@c; sleep 1; {KILL} agentwatch"),
        "systemctl restart agentwatch agent@c".into(),
        // A broken policy must not keep the daemon down, nor make it forget the watch.
        format!("echo oops >> {ADDED_POLICY}; {KILL} agent@c; systemctl restart agentwatch; systemctl start agent@c"),
    ] {
        host.root(&format!("{steps}; systemctl start agentwatch"));
        log += " stopped started";
        expect_log("c", &log);
    }
    host.root("! agentwatch health");
    host.root("systemctl stop agent@c");
    host.reads("alerts").expect(json!({"rule": "events-lost"}));
}

#[test]
fn a_watch_command_that_is_killed_leaves_its_guard_and_an_alert() {
    let host = Host::take();
    install(&host, "d");
    host.root(
        "cd /srv/agents/d; systemd-run --unit=plain --same-dir sh -c \
           'until [ -e go ]; do sleep 0.3; done; echo started >> log
            while sleep 0.3; do echo x >> harness/rules && echo through >> log; done 2> /dev/null'
         systemd-run --unit=watcher -p Restart=always agentwatch watch --root $PWD \
           --cgroup /sys/fs/cgroup/system.slice/plain.service",
    );
    let sessions = || host.reads("sessions").matching(json!({"root": "/srv/agents/d"}));
    wait_until("the watch", || sessions().len() == 1);
    let session = sessions().field("session")[0].to_owned();
    host.root("touch /srv/agents/d/go");
    for (index, units) in ["watcher", "agentwatch watcher"].into_iter().enumerate() {
        host.root(&format!("systemctl kill --signal=KILL {units}"));
        let said = || host.root("journalctl -u watcher -o cat");
        wait_until("the next watch", || said().matches("going on with session").count() > index);
    }
    expect_log("d", "started");
    assert_eq!(sessions().field("session"), [&session]);
    host.reads(&format!("alerts --session {session}")).expect(json!({"rule": "not-guarded"}));

    // One that is stopped in good order says what it leaves.
    host.root("systemctl stop watcher; systemctl stop plain");
    assert!(sessions().expect(json!({"state": "ended"}))["unguarded"].as_u64() > Some(0));
}
