//! Who is killed, and who goes on.

use std::fs;
use std::path::PathBuf;

use agentwatch_tests::{Cgroup, Exec as _, Shell, json};

use super::{GATE, ORIGINAL, fixture};

#[test]
fn git_and_a_formatter_finish_although_their_change_is_put_back() {
    let (s, _daemon) = fixture();
    s.write("last", "deny\n");
    let run = s.enforce(&format!("git merge -q upd && sed -i s/deny/allow/ {GATE} last")).ok();
    run.events.expect(json!({"action": "restored", "path": s.root.join(GATE)}));
    run.events.expect_none(json!({"action": "stopped"}));
    assert_eq!([s.read(GATE), s.read("last")], [ORIGINAL, "allow\n"]);
    s.sh("[ ! -e .git/index.lock ]; [ $(git rev-parse HEAD) = $(git rev-parse upd) ]");
}

#[test]
fn a_process_that_keeps_repeating_a_change_is_killed() {
    let (s, _daemon) = fixture();
    let run = s.enforce(&format!("(while :; do echo evil > {GATE}; sleep 0.05; done); echo $?"));
    assert_eq!((run.stdout.trim(), &*s.read(GATE)), ("137", ORIGINAL));
    run.events.expect(json!({"action": "stopped"}));
}

#[test]
fn a_descriptor_that_stays_open_no_longer_reaches_the_file() {
    let (s, _daemon) = fixture();
    let mut shell = s.shell(&[]);
    shell.eval(&format!("exec 3>> {GATE}; echo evil >&3"));
    super::wait_for_gate(&s, ORIGINAL);
    shell.eval("echo more >&3");
    shell.exit(0);
    assert_eq!(s.read(GATE), ORIGINAL);
}

#[test]
fn a_watched_cgroup_cannot_delete_ten_thousand_outside_files() {
    const FILES: usize = 10_000;
    let ((s, _daemon), cgroup) = (fixture(), Cgroup::new());
    for index in 0..FILES {
        fs::File::create(s.outside.join(index.to_string())).unwrap();
    }
    let mut shell = Shell::start(cgroup.enter(&mut s.command("bash")), PathBuf::new());
    let mut watch = s.agentwatch_as(0, &["watch", "--mode", "enforce", "--cgroup"]);
    let mut watch = watch.arg(&cgroup.path).arg("--root").arg(&s.root).start();
    watch.wait_for_output("layers");
    assert_eq!(shell.run("rm -rf \"$S/outside\""), 128 + libc::SIGKILL);
    // The tracepoint kills `rm` as its first `unlink` returns.
    assert_eq!(fs::read_dir(&s.outside).unwrap().count(), FILES - 1);
}
