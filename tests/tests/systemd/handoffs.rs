//! Work that the real services do for a session.

use agentwatch_tests::{json, wait_until};

use crate::host::{Host, User};

/// Expects `command` on record as handed to `service`, and an alert once `$CHANGE` has run there.
pub fn expect_noticed(user: &User, service: &str, command: &str, then: impl FnOnce()) {
    let (mut agent, rules) = (user.start_agent(), user.root.join("harness/rules"));
    let session = agent.session.clone();
    assert!(
        agent.does(&format!("CHANGE='echo {service} >> {}'; {command}", rules.display())),
        "{:?}",
        agent.shell.process
    );
    then();
    let alerts = || user.reads(&format!("alerts --session {session}"));
    wait_until(service, || {
        !alerts().matching(json!({"rule": "changed-outside", "path": rules})).is_empty()
    });
    agent.finish();
    let report = user.sh(&format!("agentwatch report {session}")).ok().stdout;
    assert!(
        report.contains(&format!("handed work to {service}, which is not followed")),
        "{report}"
    );
}

#[test]
fn a_protected_file_that_a_service_changes_is_an_alert() {
    let host = Host::take();
    let alice = || host.user("alice");
    let uid = alice().uid();
    host.root(&format!("systemctl start atd user@{uid}"));
    let run = format!("XDG_RUNTIME_DIR=/run/user/{uid} systemd-run --user sh -c \"$CHANGE\"");
    expect_noticed(&alice(), "systemd", &run, || {});
    alice().sh("tmux new-session -d sh").ok();
    expect_noticed(&alice(), "tmux", "tmux send-keys \"$CHANGE\" Enter", || {});
    alice().sh("tmux kill-server").ok();

    // These two write their spools, which the fence refuses unless the policy allows that.
    let _policy = host.add_policy("allow = ['/var/spool/cron/**']");
    expect_noticed(&alice(), "at", "echo \"$CHANGE\" | at now", || {});
    expect_noticed(&alice(), "cron", "echo \"@reboot $CHANGE\" | crontab -", || {
        drop(host.root("systemctl start cron"))
    });
    host.root("systemctl stop atd cron; crontab -u alice -r");
}
