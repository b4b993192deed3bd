//! The command of `run` has the status, signals and terminal that it would have had without it.

use std::fs::{self, File};
use std::io::{Read as _, Write as _};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Child, Command};

use agentwatch_tests::{Exec as _, Scratch, Signal, wait_for, wait_until};
use rustix::process::{Pid, ioctl_tiocsctty, kill_process, kill_process_group, setsid};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

/// Reports each SIGINT and SIGHUP, and exits on SIGTERM.
const LISTENER: &str = "trap 'echo got INT' INT; trap 'echo got HUP >> log' HUP; \
    trap 'echo got TERM; exit 9' TERM; echo ready $$; while :; do read -t 0.02 <> <(:); done";

fn run(s: &Scratch, script: &str) -> Command {
    s.agentwatch(&["run", "--quiet", "--", "bash", "-c", script])
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number.cast_signed()).unwrap()
}

fn is_stopped(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("State:\tT")
}

/// A command that leads a session on a terminal of its own.
struct Terminal {
    keyboard: File,
    screen: String,
    leader: Child,
}

impl Terminal {
    fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        unlockpt(&master).unwrap();
        let line = ioctl_tiocgptpeer(&master, flags).unwrap();
        let copy = || line.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy());
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&line))?)) };
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        Self { keyboard: master.into(), screen: String::new(), leader: command.spawn().unwrap() }
    }

    fn type_in(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn wait_for(&mut self, words: &str) {
        wait_until(words, || {
            let mut bytes = Vec::new();
            let _ = self.keyboard.read_to_end(&mut bytes);
            print!("{}", String::from_utf8_lossy(&bytes));
            self.screen += &String::from_utf8_lossy(&bytes);
            self.screen.contains(words)
        });
    }
}

#[test]
fn the_status_is_the_commands() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    assert_eq!(run(&s, "exit 42").finish().status, 42);
    for signal in [libc::SIGTERM, libc::SIGKILL, libc::SIGPIPE, libc::SIGSEGV] {
        let status = run(&s, &format!("ulimit -c 0; kill -{signal} $$")).status().unwrap();
        assert_eq!(status.signal(), Some(signal));
    }
    let missing = s.run(&[], &["no-such-program"]);
    assert!(missing.status == 127 && missing.stderr.contains("command not found"), "{missing:?}");
    s.write("plain", "exit 4");
    assert_eq!(s.run(&[], &["./plain"]).status, 126);
    s.sh("chmod +x plain");
    assert_eq!(s.run(&[], &["./plain"]).status, 4);
}

#[test]
fn the_command_inherits_what_run_did() {
    let s = Scratch::new();
    let look = "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status";
    for setup in ["true", "trap '' PIPE HUP CHLD; umask 027"] {
        let seen = |prefix| s.sh(&format!("{setup}; exec {prefix} {look}")).stdout;
        assert_eq!(seen("agentwatch run --"), seen(""));
    }
    let descriptors = |prefix| s.sh(&format!("{prefix} ls /proc/self/fd 7</dev/null")).stdout;
    assert_eq!(descriptors("agentwatch run --"), descriptors(""));
    assert_eq!(run(&s, "cat").feed("input").ok().stdout, "input");
}

#[test]
fn a_signal_reaches_the_command_once_however_it_is_sent() {
    let s = Scratch::new();
    let mut process = run(&s, LISTENER).process_group(0).start();
    process.wait_for_output("ready");
    let interrupts = |output: &str| output.matches("got INT").count();
    process.signal(Signal::INT);
    process.wait_for_output("got INT");
    // With `run` held back, a copy from it could not merge with the original.
    process.signal(Signal::STOP);
    wait_until("run to stop", || is_stopped(process.pid()));
    kill_process_group(pid(process.pid()), Signal::INT).unwrap();
    process.wait_until("the group's signal", |process| interrupts(&process.stdout()) == 2);
    process.signal(Signal::CONT);
    process.signal(Signal::TERM);
    let output = process.wait();
    assert_eq!((output.status, interrupts(&output.stdout)), (9, 2), "{output:?}");
}

#[test]
fn the_terminals_interrupt_comes_once() {
    let s = Scratch::new();
    let mut terminal = Terminal::start(run(&s, LISTENER));
    terminal.wait_for("ready");
    let leader = terminal.leader.id();
    kill_process(pid(leader), Signal::STOP).unwrap();
    wait_until("run to stop", || is_stopped(leader));
    terminal.type_in("\x03");
    terminal.wait_for("got INT");
    kill_process(pid(leader), Signal::CONT).unwrap();
    kill_process(pid(leader), Signal::TERM).unwrap();
    terminal.wait_for("got TERM");
    assert_eq!(terminal.screen.matches("got INT").count(), 1);
    assert_eq!(terminal.leader.wait().unwrap().code(), Some(9));
}

#[test]
fn a_hangup_reaches_the_command() {
    let s = Scratch::new();
    let mut terminal = Terminal::start(run(&s, LISTENER));
    terminal.wait_for("ready");
    drop(terminal.keyboard);
    wait_until("the hangup", || fs::read(s.root.join("log")).is_ok_and(|log| log == b"got HUP\n"));
}

#[test]
fn a_shell_can_suspend_and_resume_it() {
    let s = Scratch::new();
    let mut shell = s.command("bash");
    shell.args(["--norc", "-i"]);
    let mut terminal = Terminal::start(shell);
    terminal
        .type_in("agentwatch run -- sh -c 'echo ready $((1+1)); read x; echo got $x; exit 6'\n");
    terminal.wait_for("ready 2");
    terminal.type_in("\x1a");
    terminal.wait_for("Stopped");
    terminal.type_in("fg; echo status $?\nhello\n");
    terminal.wait_for("got hello");
    terminal.wait_for("status 6");
}

#[test]
fn it_stops_and_goes_on_with_its_command() {
    let s = Scratch::new();
    let mut process = run(&s, LISTENER).start();
    let command =
        wait_for("the command", || process.stdout().strip_prefix("ready ")?.trim().parse().ok());
    kill_process(pid(command), Signal::STOP).unwrap();
    wait_until("run to stop", || is_stopped(process.pid()));
    kill_process(pid(command), Signal::CONT).unwrap();
    kill_process(pid(command), Signal::TERM).unwrap();
    assert_eq!(process.wait().status, 9);
}
