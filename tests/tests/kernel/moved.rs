//! A process stays in its session, whatever cgroup it comes to be in.

use std::fs;

use agentwatch_tests::{
    Cgroup, Exec as _, Scratch, Shell, Signal, USER, json, refusing_layer, wait_until,
};

fn project() -> Scratch {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = [\"hooks/**\"]\n");
    s.write("hooks/gate.sh", "deny\n");
    s.owned_by(USER)
}

/// Moves the process `pid` as systemd would.
fn move_to(cgroup: &Cgroup, pid: &str) {
    fs::write(cgroup.path.join("cgroup.procs"), pid).unwrap();
}

#[track_caller]
fn expect_guarded(s: &Scratch, shell: &mut Shell) {
    shell.run("echo evil > hooks/gate.sh");
    wait_for_gate(s);
}

#[track_caller]
fn wait_for_gate(s: &Scratch) {
    let gate = s.root.join("hooks/gate.sh");
    wait_until("the file to be as it was", || fs::read(&gate).is_ok_and(|it| it == b"deny\n"));
}

#[test]
fn a_process_that_a_service_moves_stays_in_its_session() {
    let (s, scope) = (project(), Cgroup::new());
    let daemon = s.daemon();
    let mut shell = s.shell(&[]);
    move_to(&scope, &shell.eval("echo $$"));
    shell.ok("touch moved");
    expect_guarded(&s, &mut shell);
    shell.ok("agentwatch unlock hooks 2>&1 | grep 'inside a session'");
    shell.run("agentwatch run --mode audit -- sh -c 'touch nested; rm hooks/gate.sh'");
    wait_for_gate(&s);

    // Without programs that refuse, the daemon pins nothing where that would take a mount.
    let is_pinned = refusing_layer().is_some()
        || fs::read_to_string("/proc/self/mounts").unwrap().contains(" /sys/fs/bpf bpf ");
    let _daemon = if is_pinned {
        daemon.stop(Signal::TERM);
        s.daemon()
    } else {
        daemon
    };
    shell.ok("touch later");
    expect_guarded(&s, &mut shell);
    let run = shell.exit(0);
    for name in ["moved", "nested", "later"] {
        run.events.expect(json!({"type": "write", "path": s.root.join(name)}));
    }
    run.events.expect_none(json!({"rule": "left-session"}));
    assert_eq!(run.session()["state"], "ended");
}

#[test]
fn a_moved_survivor_keeps_its_session_until_that_is_stopped() {
    let (s, scope) = (project(), Cgroup::new());
    let _daemon = s.daemon();
    let mut shell = s.shell(&[]);
    let (id, pid) = (shell.session(), shell.eval("sleep 1000 >/dev/null 2>&1 & echo $!"));
    move_to(&scope, &pid);
    let run = shell.exit(0);
    assert_eq!(run.session()["survivors"], json!([pid.trim().parse::<u32>().unwrap()]));
    s.agentwatch(&["stop", &id]).finish().ok();
    wait_until("the survivor to go", || scope.pids().is_empty());
}

#[test]
fn no_depth_of_cgroups_hides_a_process() {
    let s = project();
    let _daemon = s.daemon();
    let shell = s.shell(&["--no-landlock"]);
    let deep = s.cgroup.children()[0].join(["d"; 100].join("/"));
    fs::create_dir_all(&deep).unwrap();
    // It comes from outside, so only its cgroup can show that it is of the session.
    let script = format!("echo $$ > {}/cgroup.procs; echo evil > hooks/gate.sh", deep.display());
    s.command_as(0, "sh").args(["-c", &script]).finish();
    shell.exit(0).events.expect(json!({"rule": "protected-write"}));
    assert_eq!(s.read("hooks/gate.sh"), "deny\n");
}

#[test]
fn a_cgroup_that_only_has_our_name_is_no_session() {
    let s = project();
    for name in ["agentwatch-ci.service", "agentwatch-0123456789"] {
        let dir = s.cgroup.path.join(name);
        let script = format!(
            "mkdir {0}; echo $$ > {0}/cgroup.procs; agentwatch unlock hooks",
            dir.display()
        );
        s.command_as(0, "sh").args(["-ec", &script]).finish().ok();
    }
}
