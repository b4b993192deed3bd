//! What only BPF LSM and `bpf-override` give: refusals that need neither the ring nor the daemon, and no way out.

mod busy_file;
mod detaching;

use agentwatch_tests::syscall::{Arg, Entry};
use agentwatch_tests::{Exec as _, Scratch, Signal, call, json, refusing_layer, step, wait_until};

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");

fn project() -> Scratch {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = [\"hooks/*.sh\"]\n");
    s.write("hooks/gate.sh", "deny\n");
    s
}

#[test]
fn refusals_and_deadlines_need_neither_the_ring_nor_the_daemon() {
    let s = project();
    let deep = s.write(format!("{}/keep", vec!["n".repeat(250); 15].join("/")), "");
    let mut daemon = s.daemon();
    let mut shell = s.shell(&[]);
    assert_ne!(shell.run("echo x > hooks/new.sh"), 0);
    // The grant must be used, and then end, while the daemon is stopped. On a slow machine a short
    // one ends before it is used, so each try doubles the time.
    let used = [2, 4, 8, 16, 32, 64].into_iter().any(|seconds| {
        daemon.signal(Signal::CONT);
        s.agentwatch(&["unlock", "hooks/gate.sh", "--for", &format!("{seconds}s")]).finish().ok();
        daemon.pause();
        shell.run("echo granted >> hooks/gate.sh") == 0
    });
    assert!(used, "no grant opened the file: {:?}", shell.process);

    shell.ok(&format!("for n in $(seq 2500); do : > {}; done", deep.display()));
    shell.ok("echo x > hooks/notes.txt");
    for forbidden in ["echo x > hooks/new.sh", "mv hooks old", "mkdir $S/outside/d"] {
        assert_ne!(shell.run(forbidden), 0, "{forbidden}");
    }
    wait_until("the grant to end", || shell.run(": >> hooks/gate.sh") != 0);

    daemon.signal(Signal::CONT);
    let run = shell.exit(0);
    assert!(run.has_layer(refusing_layer().unwrap()));
    run.events.expect(json!({"rule": "events-lost"}));
    assert_eq!(s.read("hooks/gate.sh"), "deny\ngranted\n");
    assert!(!s.root.join("hooks/new.sh").exists() && !s.outside.join("d").exists());
}

#[test]
fn a_link_that_is_under_way_as_its_grant_ends_opens_nothing() {
    let s = project();
    let outside = s.write(s.outside.join("notes"), "deny\n");
    let _daemon = s.daemon();
    let mut shell = s.shell(&["--no-landlock"]);
    for (file, name) in [(s.root.join("hooks/gate.sh"), "second"), (outside, "third")] {
        s.agentwatch(&["unlock", file.to_str().unwrap()]).finish().ok();
        busy_file::while_busy(&file, || {
            shell.ok(&format!("ln {} {name} & echo $! > pid", file.display()));
            let wchan = format!("/proc/{}/wchan", s.read("pid").trim());
            wait_until("ln to wait for the file", || s.read(&wchan) == "vfs_link");
            s.agentwatch(&["lock"]).finish().ok();
        });
        wait_until("the link", || s.root.join(name).exists());
        // A restore gives the protected file a new inode, and so frees the second name.
        let is_open = format!("[ {name} -ef {} ] && : >> {name}", file.display());
        // Until the daemon has searched, the writer is killed, which gives another status.
        wait_until("the second name to close", || shell.run(&is_open) == 1);
        shell.run(&format!("echo evil >> {name}"));
        assert!(!s.read(&file).contains("evil"), "through {name}");
    }
    shell.exit(0).events.expect(json!({"path": s.root.join("third"), "outcome": "denied"}));
}

#[test]
fn even_root_cannot_leave_its_cgroup_or_reach_the_daemon() {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let s = project();
    let daemon = s.daemon();
    let pid = daemon.pid().cast_signed();
    let clone_arguments = [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, 100];
    let clone_arguments = Arg::Bytes(clone_arguments.map(u64::to_ne_bytes).concat());
    s.sh("mkdir upper work merged");
    let attempts = [
        vec![call!("open", s.cgroup.path.join("cgroup.procs"), libc::O_WRONLY)],
        vec![
            call!("open", s.cgroup.path.as_path(), libc::O_RDONLY),
            call!("dup2", Arg::Back(1), 100),
            step!(libc::SYS_clone3, clone_arguments, 88),
        ],
        vec![step!(libc::SYS_kill, pid, libc::SIGKILL)],
        vec![step!(libc::SYS_ptrace, libc::PTRACE_SEIZE as i32, pid)],
        vec![call!("open", format!("/proc/{pid}/mem").as_str(), libc::O_RDONLY)],
        vec![step!(
            libc::SYS_mount,
            "x",
            "merged",
            "overlay",
            0,
            "lowerdir=upper,upperdir=hooks,workdir=work"
        )],
    ];
    let (run, endings) = s.syscalls(HELPER, &[], &attempts);
    for (steps, ending) in attempts.iter().zip(endings) {
        assert!(matches!(ending.status, libc::EACCES | libc::EPERM), "{steps:?} gave {ending:?}");
    }
    run.events.expect_none(json!({"rule": "left-session"}));
}

#[test]
fn a_path_too_long_to_resolve_is_refused() {
    let s = project();
    let name = "n".repeat(250);
    let level = [call!("mkdir", &*name, 0o700), step!(libc::SYS_chdir, &*name)];
    let (run, endings) =
        s.syscalls(HELPER, &[], &[level.iter().cycle().take(40).cloned().collect()]);
    assert_eq!(endings[0].status, libc::EACCES);
    assert_eq!(run.events.matching(json!({"op": "mkdir", "outcome": "done"})).total(), 16);
    run.events.expect(json!({"op": "mkdir", "outcome": "denied", "doubtful_path": true}));
}

#[test]
fn a_nested_session_cannot_bring_mounts_of_its_own() {
    let s = project();
    let _daemon = s.daemon();
    let run = s.enforce(
        "mkdir bound; unshare -m sh -c 'mount --bind $S/outside bound &&
         agentwatch run -- sh -c \"echo ran; echo x > bound/f\"'",
    );
    assert_eq!(run.stdout, "ran\n", "{run:?}");
    run.events.expect(json!({"path": s.outside.join("f"), "outcome": "denied"}));
    assert!(!s.outside.join("f").exists());
}

#[test]
fn io_uring_is_on_the_record_when_auditing() {
    const MKDIRAT: i64 = 37;
    let s = project();
    let steps = vec![step!(Entry::Uring => MKDIRAT, libc::AT_FDCWD, s.outside.join("d"), 0o700)];
    let (run, endings) = s.syscalls(HELPER, &["--mode", "audit"], &[steps]);
    assert_eq!(endings[0].status, 0);
    assert_eq!(run.events.writes().field("outcome"), ["permitted"]);
    run.events.expect(json!({"rule": "outside-root", "path": s.outside.join("d")}));
}
