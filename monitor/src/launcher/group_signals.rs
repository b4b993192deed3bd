//! The probe: a second process in `run`'s process group, which sees what `run` cannot.
//!
//! A signal does not say whether it was sent to one process or to its whole group. In the second
//! case the command has it already, and so has the probe. And while `run` is stopped along with
//! its command, only another process can notice that the command alone was continued.

use std::io::{self, Read as _, Write as _};
use std::os::fd::AsFd as _;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;
use rustix::process::{Pid, WaitOptions, waitpid};

use super::fork::{close_all_but, exit_now, fork};
use super::signals;

/// How often the probe looks at a stopped command.
const STOPPED_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long `run` waits for a probe that may have been stopped itself.
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);
/// In place of a signal's number: `run` is about to stop, or is running again.
const STOPPING: u8 = 254;
const RUNNING: u8 = 255;

/// The probe, as `run` holds it.
pub(crate) struct GroupSignalProbe {
    pid: Pid,
    /// `None` once it has failed to answer.
    socket: Option<UnixStream>,
}

impl GroupSignalProbe {
    /// Starts the probe of process `command`. Every signal must be blocked.
    pub(crate) fn start(command: u32) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let run = std::process::id();
        // SAFETY: `run` starts its one thread after its last fork, in `fork_paused`.
        match unsafe { fork() }? {
            Some(pid) => Ok(Self { pid, socket: Some(ours) }),
            None => {
                // Under another name, `killall agentwatch` does not look like a signal to the group.
                let _ = rustix::thread::set_name(c"aw-signals");
                // SAFETY: `serve` uses only this one, and the process then ends.
                unsafe { close_all_but([theirs.as_fd()]) };
                let _ = serve(&theirs, run, command);
                exit_now(0)
            }
        }
    }

    /// Whether the whole group was sent signal `number`. Ask once for each that arrives.
    pub(crate) fn saw(&mut self, number: c_int) -> bool {
        u8::try_from(number).is_ok_and(|number| self.ask(number))
    }

    /// Runs `stop`, which stops this process. It is continued if the command is.
    pub(crate) fn while_stopped(&mut self, stop: impl FnOnce()) {
        self.ask(STOPPING);
        stop();
        self.ask(RUNNING);
    }

    fn ask(&mut self, question: u8) -> bool {
        let mut answer = [0];
        self.socket.take_if(|socket| {
            socket.write_all(&[question]).and_then(|()| socket.read_exact(&mut answer)).is_err()
        });
        answer == [1]
    }
}

impl Drop for GroupSignalProbe {
    fn drop(&mut self) {
        signals::send(self.pid.as_raw_pid().cast_unsigned(), libc::SIGKILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// Answers until `run` is gone.
fn serve(mut socket: &UnixStream, run: u32, command: u32) -> io::Result<()> {
    let mut question = [0];
    loop {
        match socket.read_exact(&mut question) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if is_stopped(run) && !is_stopped(command) {
                    signals::send(run, libc::SIGCONT);
                }
                continue;
            }
            Err(error) => return Err(error),
        }
        let saw = match question[0] {
            STOPPING => socket.set_read_timeout(Some(STOPPED_POLL_INTERVAL)).map(|()| false)?,
            RUNNING => socket.set_read_timeout(None).map(|()| false)?,
            number => signals::take_pending(number.into()),
        };
        socket.write_all(&[saw.into()])?;
    }
}

fn is_stopped(pid: u32) -> bool {
    let stat = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat());
    stat.is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}
