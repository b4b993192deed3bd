//! What cannot be watched is not run, and the message has the cause and the fix.

use agentwatch_tests::{Exec as _, Scratch, json};

/// Expects `agentwatch run FLAGS` to fail with `words`, after `setup` in a private mount namespace.
#[track_caller]
fn assert_not_run(setup: &str, flags: &str, words: &str) {
    let s = Scratch::new();
    let script = format!("{setup}; exec agentwatch run {flags} -- mkdir $S/wt/ran");
    let output =
        s.command("unshare").args(["--mount", "bash", "-ec", &script]).finish().fails_with(words);
    assert!(output.stderr.lines().count() <= 6 && !s.root.join("ran").exists(), "{output:?}");
    assert_eq!((s.cgroup.pids().len(), s.cgroup.children().len()), (0, 0));
}

#[test]
fn a_missing_root() {
    assert_not_run("true", "--root missing", "cannot use missing as the root");
    assert_not_run("touch file", "--root file", "is not a directory");
    assert_not_run("mkdir gone; cd gone; rmdir ../gone", "", "working directory");
}

#[test]
fn a_broken_policy() {
    assert_not_run("echo '[oops' > $S/aw/policy.toml", "", "aw/policy.toml");
    assert_not_run("echo '[oops' > agentwatch.toml", "", "agentwatch.toml");
    let user = "mkdir -p ~/.config/agentwatch; echo 'alow = []' > ~/.config/agentwatch/policy.toml";
    assert_not_run(user, "", "alow");
}

#[test]
fn no_btf() {
    assert_not_run("mount -t tmpfs none /sys/kernel/btf", "", "BTF");
}

#[test]
fn no_cgroup_v2() {
    assert_not_run("umount --all --lazy --types cgroup2", "", "cgroup");
}

#[test]
fn an_events_file_that_cannot_be_written() {
    assert_not_run("true", "--events missing/events", "cannot write the events file");
}

#[test]
fn a_state_directory_that_others_can_write() {
    assert_not_run("chmod 777 $S/aw", "", "writable by users other than root");
    assert_not_run("chown 65534 $S/aw", "", "writable by users other than root");
    assert_not_run("chown 65534 $S", "", "could replace the state directory");
}

#[test]
fn a_state_directory_too_deep_for_a_socket_address_works() {
    let s = Scratch::new();
    let (mut run, events) = s.run_command(&[]);
    run.env("AGENTWATCH_HOME", s.state.join("deep/".repeat(40))).args(["mkdir", "d"]).finish().ok();
    agentwatch_tests::Records::read(events).expect(json!({"op": "mkdir"}));
}

#[test]
fn a_second_daemon() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    s.agentwatch(&["daemon"]).finish().fails_with("already running");
    s.enforce("true").ok();
}

#[test]
fn a_cgroup_that_cannot_be_watched() {
    let s = Scratch::new();
    let watch = |path| s.agentwatch(&["watch", "--cgroup"]).arg(path).finish();
    watch(s.cgroup.path.join("missing")).fails_with("no cgroup at");
    watch(s.root.clone()).fails_with("not a directory of the cgroup v2 hierarchy");
    watch(s.cgroup.path.clone()).fails_with("holds the daemon itself");
}
