//! A session that stays open while the test acts around it.

use std::io::Write as _;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use crate::{Background, Exec as _, Run, Scratch};

/// A bash that runs what the test gives it, a command at a time.
pub struct Shell {
    /// The `run` around it.
    pub process: Background,
    input: ChildStdin,
    events_file: PathBuf,
    sent: usize,
}

impl Scratch {
    /// Starts `agentwatch run FLAGS -- bash`, and waits until the session is in force.
    #[track_caller]
    pub fn shell(&self, flags: &[&str]) -> Shell {
        let (mut run, events_file) = self.run_command(flags);
        Shell::start(run.arg("bash"), events_file)
    }

    /// A session that does nothing and has no events file. It keeps the kernel programs attached.
    #[track_caller]
    pub fn idle_session(&self, flags: &[&str]) -> Shell {
        Shell::start(self.agentwatch(&["run"]).args(flags).args(["--", "bash"]), PathBuf::new())
    }
}

impl Shell {
    /// Starts a command that ends in `bash`, and writes its events to `events_file`. The path is
    /// empty if it writes none.
    #[track_caller]
    pub fn start(command: &mut Command, events_file: PathBuf) -> Self {
        let mut process = command.stdin(Stdio::piped()).start();
        let mut shell = Self { input: process.stdin(), process, events_file, sent: 0 };
        shell.run("true");
        shell
    }

    /// Runs `script` in a subshell, and returns its status.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> i32 {
        self.send(&format!("( {script}\n)")).0
    }

    /// Runs `script` in the shell's own process, and returns its standard output. What it opens
    /// stays open, and a hook that it runs takes the shell for the client.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> String {
        self.send(&format!("{{ {script}\n}}")).1
    }

    /// Returns the status and standard output of a compound command.
    #[track_caller]
    fn send(&mut self, command: &str) -> (i32, String) {
        self.sent += 1;
        let (start, mark) = (self.process.stdout().len(), format!("<status {}: ", self.sent));
        // A shell that has died is reported below, with its output.
        let _ = writeln!(self.input, "{command} </dev/null; echo \"{mark}$?>\"");
        let result = |process: &Background| {
            let stdout = process.stdout();
            let (output, rest) = stdout[start..].split_once(&mark)?;
            Some((rest.split_once(">\n")?.0.parse().ok()?, output.to_owned()))
        };
        self.process.wait_until(command, |process| result(process).is_some());
        result(&self.process).unwrap()
    }

    /// Runs `script`, which must succeed.
    #[track_caller]
    pub fn ok(&mut self, script: &str) {
        assert!(self.run(script) == 0, "{script} failed in {:?}", self.process);
    }

    /// The id of its session, from the line that names the layers.
    #[track_caller]
    pub fn session(&self) -> String {
        let said = self.process.stderr();
        let id = said.split_once("agentwatch: session ").and_then(|(_, rest)| rest.split_once(' '));
        id.unwrap_or_else(|| panic!("no session is named in {said}")).0.to_owned()
    }

    /// Lets it exit with `status`.
    #[track_caller]
    pub fn exit(mut self, status: u8) -> Run {
        writeln!(self.input, "exit {status}").unwrap();
        Run::new(self.process.wait(), self.events_file)
    }
}
