//! A process that removes the placeholders when `run` cannot: it was killed, or has returned while
//! some of the session's processes still run.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read as _, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::FileExt as _;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::placeholders::Placeholders;
use crate::launcher::fork::{close_all_but, exit_now, fork};
use crate::launcher::signals::{self, Signals};
use crate::sys::cgroup;
use crate::sys::pidfd::Pidfd;

/// The process, as `run` holds it. Dropping this ends it.
pub(super) struct Tidier {
    pid: Pid,
    /// It starts once this is closed, and reads the session's cgroup from it.
    pipe: PipeWriter,
    command: u32,
}

impl Tidier {
    /// Starts it for the process `command`. The caller must have one thread.
    pub(super) fn start(
        placeholders: &mut Placeholders,
        command: u32,
        signals: &Signals,
    ) -> io::Result<Self> {
        let ((theirs, pipe), process) = (io::pipe()?, Pidfd::open(command)?);
        // SAFETY: `run` starts its one thread after its last fork, in `fork_paused`.
        if let Some(pid) = unsafe { fork() }? {
            return Ok(Self { pid, pipe, command });
        }
        // It holds on to no terminal, directory or pipe of `run`'s, and shares no signal with it.
        let _ = (rustix::process::setsid(), rustix::process::chdir("/"));
        let _ = rustix::thread::set_name(c"aw-tidy");
        let kept = [theirs.as_fd(), process.as_fd()].into_iter().chain(placeholders.lock());
        // SAFETY: what follows uses and drops only these, and the process then ends.
        unsafe { close_all_but(kept) };
        signals.restorer()();
        let _ = wait(&theirs, &process);
        drop(std::mem::take(placeholders));
        exit_now(0)
    }

    /// Has it wait for every process in the command's cgroup, which is now the session's.
    pub(super) fn follow_cgroup(&mut self) {
        if let Ok(Ok(dir)) = cgroup::mount().map(|mount| cgroup::of_process(&mount, self.command)) {
            let _ = self.pipe.write_all(dir.as_os_str().as_encoded_bytes());
        }
    }
}

impl Drop for Tidier {
    fn drop(&mut self) {
        signals::send(self.pid.as_raw_pid().cast_unsigned(), libc::SIGKILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// Returns once `run`, the command and the rest of the session have ended.
fn wait(mut pipe: &PipeReader, command: &Pidfd) -> io::Result<()> {
    let mut dir = Vec::new();
    pipe.read_to_end(&mut dir)?;
    while poll(&mut [PollFd::new(command, PollFlags::IN)], None).is_err() {}
    if dir.is_empty() {
        return Ok(());
    }
    let events = File::open(Path::new(&OsString::from_vec(dir)).join("cgroup.events"))?;
    let mut text = [0; 64];
    while events.read_at(&mut text, 0).map(|_| text.starts_with(b"populated 1"))? {
        let _ = poll(&mut [PollFd::new(&events, PollFlags::PRI)], None);
    }
    Ok(())
}
