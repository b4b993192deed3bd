//! The daemon of a scratch tree.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, PidfdFlags, Signal, getpid, pidfd_open, pidfd_send_signal};

use crate::wait::poll;
use crate::{Background, Exec as _, Output, Records, Scratch, Value, wait_for, wait_until};

/// How long a daemon gets to clean up after itself at the end of a test.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);

/// A running daemon. On drop it is stopped, and its log is shown if the test failed.
pub struct Daemon(Background);

impl Scratch {
    pub fn socket(&self) -> PathBuf {
        self.state.join("agentwatch.sock")
    }

    /// Writes the test's file in `policy.d`.
    pub fn set_policy(&self, text: &str) {
        self.write(self.state.join("policy.d/test.toml"), text);
    }

    /// What a command of root's prints with `--json`.
    #[track_caller]
    pub fn reads(&self, args: &[&str]) -> Records {
        self.agentwatch_as(0, args).arg("--json").finish().ok().records()
    }

    /// Waits for an alert that matches `pattern`.
    #[track_caller]
    pub fn wait_for_alert(&self, pattern: Value) -> Value {
        wait_for(&format!("the alert {pattern}"), || {
            self.reads(&["alerts"]).matching(pattern.clone()).0.pop()
        })
    }

    /// Starts the daemon as root, and waits until it serves. It listens sooner, while it still takes
    /// over the sessions of an earlier daemon.
    #[track_caller]
    pub fn daemon(&self) -> Daemon {
        let mut process = self.agentwatch_as(0, &["daemon"]).start();
        process.wait_for_output(" ready on ");
        Daemon(process)
    }
}

impl Daemon {
    /// What it has logged so far.
    pub fn log(&self) -> String {
        self.stderr()
    }

    /// Waits until all of its threads have slept through a whole `period`. It has then done all the
    /// work that it had, except what it puts off for longer than that.
    #[track_caller]
    pub fn wait_until_idle(&self, period: Duration) {
        wait_until(&format!("{period:?} in which no thread of the daemon wakes"), || {
            let before = self.thread_states();
            thread::sleep(period);
            let after = self.thread_states();
            // A spare thread that exits meanwhile does not count.
            let slept = |(id, state): (_, &String)| {
                state.starts_with("State:\tS") && before.get(id) == Some(state)
            };
            !after.is_empty() && after.iter().all(slept)
        });
    }

    /// Stops it, and waits until each of its threads has stopped. `Signal::CONT` lets it go on.
    #[track_caller]
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        wait_until("the daemon to stop", || {
            self.thread_states().values().all(|state| state.starts_with("State:\tT"))
        });
    }

    /// The state and the context switch counts of each thread.
    fn thread_states(&self) -> BTreeMap<PathBuf, String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        let state = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            let wanted = |line: &&str| line.starts_with("State:") || line.contains("ctxt_switches");
            Some((thread.path(), status.lines().filter(wanted).collect()))
        };
        threads.filter_map(state).collect()
    }

    /// Sends `signal` and waits for the exit.
    #[track_caller]
    pub fn stop(mut self, signal: Signal) -> Output {
        self.signal(signal);
        self.wait()
    }
}

impl Deref for Daemon {
    type Target = Background;

    fn deref(&self) -> &Background {
        &self.0
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Background {
        &mut self.0
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        poll(STOP_TIMEOUT, || (!self.is_running()).then_some(()));
        if thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.log());
        }
    }
}

fn listener(socket: &Path) -> Option<Pid> {
    Some(socket_peercred(UnixStream::connect(socket).ok()?).ok()?.pid)
}

/// Stops the daemon that a test's `run` started for itself, if it is still there.
pub(crate) fn stop_listener(socket: &Path) {
    // A test may itself be listening, in the daemon's place.
    let Some(pid) = listener(socket).filter(|pid| *pid != getpid()) else { return };
    let Ok(process) = pidfd_open(pid, PidfdFlags::empty()) else { return };
    let _ = pidfd_send_signal(&process, Signal::TERM);
    let timeout = Timespec::try_from(STOP_TIMEOUT).unwrap();
    let _ = rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&timeout));
}
