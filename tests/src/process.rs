//! Running a command to its end or in the background, without ever hanging on it.

use std::io::{self, PipeReader, PipeWriter, Read as _, Write as _};
use std::os::unix::process::ExitStatusExt as _;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::Mode;
use rustix::process::{Pid, Signal, kill_process};

use crate::wait::{exit_timeout, poll, wait_timeout};
use crate::{Records, pid_namespace};

/// Ways to run a [`Command`] with its output captured.
pub trait Exec {
    /// Starts it in the background.
    fn start(&mut self) -> Background;

    /// Runs it until it exits, even if its children keep its output open.
    fn finish(&mut self) -> Output;

    /// Runs it with `input` on its standard input.
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output;
}

impl Exec for Command {
    fn start(&mut self) -> Background {
        let command = describe(self);
        let ((stdout, out), (stderr, err)) = (Capture::new(), Capture::new());
        let child = pid_namespace::spawn(self.stdout(out).stderr(err));
        self.stdout(Stdio::null()).stderr(Stdio::null());
        let child = child.unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Background { command, child, stdout, stderr }
    }

    #[track_caller]
    fn finish(&mut self) -> Output {
        self.start().wait()
    }

    #[track_caller]
    fn feed(&mut self, input: impl AsRef<[u8]>) -> Output {
        let mut process = self.stdin(Stdio::piped()).start();
        let (mut stdin, input) = (process.stdin(), input.as_ref().to_vec());
        thread::spawn(move || stdin.write_all(&input));
        process.wait()
    }
}

pub(crate) fn describe(command: &Command) -> String {
    format!("{:?} {:?}", command.get_program(), Vec::from_iter(command.get_args()))
}

pub(crate) fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
}

#[derive(Clone)]
pub struct Output {
    pub(crate) command: String,
    /// The exit status as a shell shows it: 128 + N after signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Expects success.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status == 0, "expected success from {self:?}");
        self
    }

    /// Expects failure, with `words` on standard error.
    #[track_caller]
    pub fn fails_with(self, words: &str) -> Self {
        assert!(
            self.status != 0 && self.stderr.contains(words),
            "expected {words:?} from {self:?}"
        );
        self
    }

    /// Standard output as JSON Lines.
    #[track_caller]
    pub fn records(&self) -> Records {
        Records::parse(&self.stdout)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\nstatus: {status}\nstdout: {stdout}\nstderr: {stderr}")
    }
}

/// A running process, which is killed on drop.
pub struct Background {
    command: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Takes its standard input, which the command must have had piped.
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("a piped standard input")
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// The whole JSON lines of its standard output so far.
    #[track_caller]
    pub fn records(&self) -> Records {
        Records::parse(self.stdout().rsplit_once('\n').map_or("", |(whole, _)| whole))
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends it a signal, unless it has exited.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// Waits until it has printed `words` on either stream.
    #[track_caller]
    pub fn wait_for_output(&mut self, words: &str) {
        self.wait_until(words, |it| it.stdout().contains(words) || it.stderr().contains(words));
    }

    /// Waits for `condition`, but no longer than the process runs.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = poll(wait_timeout(), || {
            let running = self.is_running();
            let holds = condition(self);
            (holds || !running).then_some(holds)
        });
        assert!(held == Some(true), "timeout or exit before {what:?} from {self:?}");
    }

    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let Some(status) = poll(exit_timeout(), || self.child.try_wait().unwrap()) else {
            panic!("timed out waiting for the exit of {self:?}");
        };
        Output {
            command: self.command.clone(),
            status: shell_status(status),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl fmt::Debug for Background {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nstdout: {}\nstderr: {}", self.command, self.stdout(), self.stderr())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A pipe that is always drained, so that its writer never blocks.
#[derive(Clone)]
struct Capture(Arc<(PipeReader, Mutex<Vec<u8>>)>);

impl Capture {
    fn new() -> (Self, PipeWriter) {
        let (reader, writer) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&reader, true).unwrap();
        // So that an ordinary user can open it again as /dev/stderr.
        rustix::fs::fchmod(&writer, Mode::from(0o666)).unwrap();
        let capture = Self(Arc::new((reader, Mutex::default())));
        let shared = capture.clone();
        thread::spawn(move || {
            while !shared.drain() {
                let _ = rustix::event::poll(&mut [PollFd::new(&shared.0.0, PollFlags::IN)], None);
            }
        });
        (capture, writer)
    }

    /// Takes in what is in the pipe, and says whether that was its end.
    fn drain(&self) -> bool {
        (&self.0.0).read_to_end(&mut self.0.1.lock().unwrap()).is_ok()
    }

    fn text(&self) -> String {
        self.drain();
        String::from_utf8_lossy(&self.0.1.lock().unwrap()).into_owned()
    }
}
