//! What one user can take of the daemon.

use std::path::PathBuf;
use std::{fs, io};

use agentwatch_tests::pressure::{self, Presser, make_calls, peak_mib};
use agentwatch_tests::{
    Exec as _, OTHER_USER, Scratch, Shell, Socket, USER, json, with_private_mounts,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

#[test]
fn a_glob_whose_braces_stand_for_megabytes_is_refused_in_little_memory() {
    let s = Scratch::new().owned_by(USER);
    let daemon = s.daemon();
    let glob = format!(
        ".claude/hooks/{}{}",
        "{a,b}".repeat(10),
        format!("/{}", "x".repeat(99)).repeat(15)
    );
    s.enforce(&format!("agentwatch sentinel activate --path '{glob}' --ttl 1m"))
        .output
        .fails_with("braces");
    s.write("agentwatch.toml", format!("[harness]\nprotect = ['{glob}']"));
    s.enforce("true").output.fails_with("braces");
    // Each of these is within the limit for one.
    let many =
        Vec::from_iter((0..19).map(|it| format!("{it}{}/{}", "{a,b}".repeat(10), "x".repeat(150))));
    s.write("agentwatch.toml", format!("[harness]\nprotect = {many:?}"));
    s.enforce("true").output.fails_with("braces");
    assert!(peak_mib(daemon.pid()) < 100);
}

#[test]
fn a_user_learns_nothing_of_another_users_process() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let secret = s.state.join("private/secret-name");
    s.write(secret.join("agentwatch.toml"), "[harness]\nprotect = ['secret-glob']");
    s.command_as(0, "chmod").arg("700").arg(s.state.join("private")).finish().ok();
    let roots = s.command_as(0, "sleep").arg("600").current_dir(&secret).start();
    let link = format!("/proc/{}/cwd", roots.pid());
    s.sh(&format!("ln -s {link} harness; ln -s /proc/{}/maps maps", roots.pid()));
    s.write("agentwatch.toml", "[harness]\nprotect = ['harness/**', 'maps']");
    for root in [s.root.to_str().unwrap(), &link] {
        let places = json!({"home": link, "cwd": link});
        let spec = json!({"root": root, "allow": [link], "outputs": [link], "mode": "enforce", "places": places});
        let reply = s.connect_as(USER).ask(json!({"request": "prepare", "spec": spec})).to_string();
        assert!(!reply.contains("secret-"), "{reply}");
    }
    let run = s.enforce("true").ok();
    assert!(!fs::read_to_string(run.events_file).unwrap().contains("secret-"));
}

#[test]
fn a_process_that_gets_a_peers_pid_does_not_stand_for_it() {
    let s = Scratch::new().owned_by(USER);
    let _daemon = s.daemon();
    let (mut socket, mut peer) = Socket::connect_from(s.command("sleep").arg("600"), &s.socket());
    assert_eq!(socket.ask(json!({"request": "context"}))["reply"], "context");
    peer.signal(Signal::KILL);
    peer.wait();
    let _roots = WithPid::start(peer.pid());
    let spec = json!({"root": s.root, "allow": [], "outputs": [], "mode": "enforce", "places": {}});
    for request in [json!({"request": "context"}), json!({"request": "prepare", "spec": spec})] {
        let reply = socket.ask(request).to_string();
        assert!(reply.contains("has exited"), "{reply}");
    }
}

/// A child that only waits to be killed.
struct WithPid(Pid);

impl WithPid {
    fn start(pid: u32) -> Self {
        // `struct clone_args`, with `exit_signal`, `set_tid` and `set_tid_size`.
        let arguments = [0, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, &raw const pid as u64, 1];
        // SAFETY: the call only reads the arguments, and the child makes only system calls.
        let child = unsafe {
            let child =
                libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments));
            if child == 0 {
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                loop {
                    libc::pause();
                }
            }
            child
        };
        assert_eq!(child, i64::from(pid), "{}", io::Error::last_os_error());
        Self(Pid::from_raw(pid.cast_signed()).unwrap())
    }
}

impl Drop for WithPid {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
        let _ = waitpid(Some(self.0), WaitOptions::empty());
    }
}

#[test]
fn subordinate_uids_count_to_their_owner() {
    let s = Scratch::new();
    s.write(s.dir.join("etc/subuid"), "nobody:200000:65536\n");
    Socket::raise_file_limit();
    s.isolated(|| {
        let _daemon = s.daemon();
        let _held = Vec::from_iter((0..1024).map(|index| s.connect_as(200_000 + index % 4)));
        s.connect_as(USER).expect_error("connections");
        assert_eq!(s.connect_as(OTHER_USER).ask(json!({"request": "context"}))["reply"], "context");
    });
}

#[test]
fn one_users_hard_links_leave_room_for_anothers() {
    let s = Scratch::new().owned_by(USER);
    s.sh("mkdir -p many/kept few/kept; cd many/kept; touch {1..9000} ../../few/kept/1; cd ../..
          for d in many few; do cp -al $d/kept $d/other; echo -e '[harness]\\nprotect = [\"kept\"]' > $d/agentwatch.toml; done");
    let _daemon = s.daemon();
    let _first = s.shell(&["--root", "many"]);
    s.run(&["--root", "many"], &["true"]).output.fails_with("other hard links");
    s.agentwatch_as(0, &["run", "--root", "few", "--", "sh", "-c", "echo x > few/other/1"])
        .finish();
    assert_eq!(s.read("few/kept/1"), "");
}

#[test]
fn a_grant_that_one_session_refuses_opens_in_none() {
    let s = Scratch::new();
    s.write("inner/agentwatch.toml", "");
    let _daemon = s.daemon();
    let mut outer = s.shell(&[]);
    // A session keeps the limits that it started with.
    s.set_policy("[grants]\nmax_ttl = '1m'");
    s.agentwatch(&["policy", "reload"]).finish().ok();
    outer.ok("agentwatch run --root inner -- sh -c '! agentwatch sentinel activate --path kept --ttl 1h'");
    assert_eq!(
        outer.exit(0).events.matching(json!({"type": "grant"})).field("event"),
        ["opened", "closed"]
    );
}

/// `--nocapture` shows the figures.
#[test]
#[ignore = "slow: every limit at once"]
fn a_user_at_every_limit_takes_nothing_from_another() {
    let s = Scratch::new().owned_by(USER);
    // Half of this machine's watches could take more memory than a user has, and other tests need them.
    s.write(s.dir.join("watches"), "16384");
    with_private_mounts(|| {
        rustix::mount::mount_bind(s.dir.join("watches"), pressure::MAX_WATCHES).unwrap();
        press(&s);
    });
}

fn press(s: &Scratch) {
    s.set_policy(pressure::POLICY);
    let (daemon, theirs, home) = (s.daemon(), s.outside.join("theirs"), s.outside.join("home"));
    s.command_as(0, "install")
        .args(["-d", "-o", &OTHER_USER.to_string()])
        .args([&theirs, &home])
        .finish()
        .ok();
    let start = || {
        let mut run =
            s.agentwatch_as(OTHER_USER, &["run", "--history", "--events", "events", "--", "bash"]);
        Shell::start(run.current_dir(&theirs).env("HOME", &home), theirs.join("events"))
    };
    let first = Shell::start(&mut s.command("bash"), PathBuf::new());
    let mut presser = Presser { socket: s.socket(), uid: USER, root: s.root.clone(), shell: first };
    let mut shell = start();
    let idle = make_calls(&mut shell, "idle");
    let busy = presser.while_busy(|| make_calls(&mut shell, "busy"));
    shell.exit(0);
    let (pressed, shell, disk) = presser.during(|| {
        let mut shell = start();
        (make_calls(&mut shell, "pressed"), shell, pressure::disk_mib(&s.state))
    });
    let memory = peak_mib(daemon.pid());
    println!(
        "hook, median and longest ms: idle {idle:?}, busy {busy:?}, pressed {pressed:?}; memory {memory} MiB, disk {disk} MiB"
    );
    pressure::expect_calls(&shell.exit(0).events, &theirs, "pressed");
    assert!(memory <= pressure::MAX_MEMORY_MIB && disk <= pressure::MAX_DISK_MIB);
    s.enforce("true").ok();
}
