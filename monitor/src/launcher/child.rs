//! The command that `run` starts: held before its first instruction, then sent the signals that
//! `run` gets.

use std::ffi::OsString;
use std::io::{self, PipeWriter, Read as _, Write as _};
use std::os::fd::{AsRawFd as _, BorrowedFd};
use std::os::unix::process::{CommandExt as _, ExitStatusExt as _};
use std::process::{Command, ExitStatus};

use anyhow::{Context as _, Result};
use rustix::process::{Pid, WaitOptions, getpgid, getpgrp, getpid, getsid, waitpid};

use super::fork::{exit_now, fork};
use super::group_signals::GroupSignalProbe;
use super::landlock::Fence;
use super::signals::{self, Received, Signals};
use super::summary::say;
use crate::sys::BytePath;

/// The statuses with which a shell reports a command that it could not start.
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// The command's process.
pub(crate) struct Child {
    pid: Pid,
    /// A byte lets it go on; if this closes first, it exits without running anything.
    latch: PipeWriter,
    probe: GroupSignalProbe,
}

impl Child {
    /// Forks the process that will run `program`. The caller must have one thread.
    pub(crate) fn hold(
        program: &OsString,
        arguments: &[OsString],
        fence: Option<&Fence>,
        signals: &Signals,
    ) -> Result<Self> {
        let mut command = Command::new(program);
        command.args(arguments);
        let restore = signals.restorer();
        let restore = move || {
            restore();
            Ok(())
        };
        // SAFETY: the closure only changes the signal mask and dispositions.
        unsafe { command.pre_exec(restore) };
        let (mut gate, latch) = io::pipe()?;
        // SAFETY: `run` starts its one thread after its last fork, in `fork_paused`.
        if let Some(pid) = unsafe { fork() }.context("cannot start a process")? {
            let probe = GroupSignalProbe::start(pid.as_raw_pid().cast_unsigned())?;
            return Ok(Self { pid, latch, probe });
        }
        drop(latch);
        if gate.read_exact(&mut [0]).is_err() {
            exit_now(NOT_EXECUTABLE);
        }
        if let Err(error) = fence.map_or(Ok(()), |fence| restrict(fence.ruleset())) {
            say(format_args!("cannot put the Landlock fence in force: {error}"));
            exit_now(NOT_EXECUTABLE);
        }
        let error = command.exec();
        let program = BytePath::from(&**program);
        if error.kind() == io::ErrorKind::NotFound {
            say(format_args!("{program}: command not found"));
            exit_now(NOT_FOUND);
        }
        say(format_args!("cannot run {program}: {error}"));
        exit_now(NOT_EXECUTABLE)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid.as_raw_pid().cast_unsigned()
    }

    /// Lets it run the command. If it was killed meanwhile, [`Child::forward_signals`] will tell.
    pub(crate) fn release(&mut self) {
        let _ = self.latch.write_all(&[1]);
    }

    /// Passes on the signals that are waiting, and stops when the command has stopped. Returns the
    /// command's status once it has exited.
    pub(crate) fn forward_signals(&mut self, signals: &Signals) -> io::Result<Option<ExitStatus>> {
        loop {
            while let Some(signal) = signals.next() {
                if self.has_missed(signal) {
                    signals::send(self.pid(), signal.number);
                }
            }
            let changed = waitpid(Some(self.pid), WaitOptions::NOHANG | WaitOptions::UNTRACED)?;
            let Some((_, status)) = changed else { return Ok(None) };
            match status.stopping_signal() {
                Some(number) => self.probe.while_stopped(|| signals::raise_on_self(number)),
                None => return Ok(Some(ExitStatus::from_raw(status.as_raw()))),
            }
        }
    }

    /// Whether the command would have had `signal` without `run` in between, and has not.
    fn has_missed(&mut self, signal: Received) -> bool {
        let is_ours = signal.sender.is_none() && signal.number == libc::SIGCHLD
            || signal.sender == Some(std::process::id());
        if is_ours {
            return false;
        }
        let to_group = self.probe.saw(signal.number);
        let in_group = getpgid(Some(self.pid)) == Ok(getpgrp());
        match signal.sender {
            Some(sender) => sender != self.pid() && !(to_group && in_group),
            // The terminal signals a whole group, but tells only the session's leader of a hangup.
            None => {
                !to_group
                    && matches!(signal.number, libc::SIGHUP | libc::SIGCONT)
                    && getsid(None) == Ok(getpid())
            }
        }
    }
}

/// `status` as a shell shows it.
pub(crate) fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

fn restrict(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    let attempt = || {
        // SAFETY: the call takes a descriptor that is open, and no flags.
        match unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // Root can be fenced without giving up set-user-id programs.
    attempt().or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        attempt()
    })
}
