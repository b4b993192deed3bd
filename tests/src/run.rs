//! `agentwatch run`, and the events that it leaves.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::{Exec as _, Output, Records, Scratch};

/// A finished session. It has the fields of [`Output`] too.
pub struct Run {
    /// The status and output of `run`.
    pub output: Output,
    /// The records of its `--events` file; none if it wrote no file.
    pub events: Records,
    pub events_file: PathBuf,
}

impl Scratch {
    /// Runs a bash script in an auditing session.
    #[track_caller]
    pub fn audit(&self, script: &str) -> Run {
        self.run(&["--mode", "audit"], &["bash", "-c", script])
    }

    /// Runs a bash script in an enforcing session.
    #[track_caller]
    pub fn enforce(&self, script: &str) -> Run {
        self.run(&["--mode", "enforce"], &["bash", "-c", script])
    }

    /// Runs `agentwatch run FLAGS -- COMMAND`.
    #[track_caller]
    pub fn run(&self, flags: &[&str], command: &[&str]) -> Run {
        let (mut run, events_file) = self.run_command(flags);
        Run::new(run.args(command).finish(), events_file)
    }

    /// `agentwatch run --events FILE FLAGS --`, for the test to complete, and FILE.
    pub fn run_command(&self, flags: &[&str]) -> (Command, PathBuf) {
        let file = self.new_events_file();
        let mut command = self.agentwatch(&["run", "--events", file.to_str().unwrap()]);
        command.args(flags).arg("--");
        (command, file)
    }

    pub fn new_events_file(&self) -> PathBuf {
        let keep = self.write(self.dir.join("events/.keep"), "");
        keep.with_file_name(format!("{:08x}.jsonl", fastrand::u32(..)))
    }
}

impl Run {
    #[track_caller]
    pub fn new(output: Output, events_file: PathBuf) -> Self {
        let events =
            if events_file.exists() { Records::read(&events_file) } else { Records::default() };
        Self { output, events, events_file }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!(self.status == 0, "expected success from {self:?}");
        self
    }

    /// The closing `session` record.
    #[track_caller]
    pub fn session(&self) -> &Value {
        match self.events.last() {
            Some(last) if last["type"] == "session" => last,
            _ => panic!("no closing session record from {self:?}"),
        }
    }

    /// Whether the session had a layer, such as `bpf-lsm`.
    #[track_caller]
    pub fn has_layer(&self, layer: &str) -> bool {
        self.session()["layers"].as_array().unwrap().iter().any(|name| name == layer)
    }
}

impl Deref for Run {
    type Target = Output;

    fn deref(&self) -> &Output {
        &self.output
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}\nalerts: {:?}", self.output, self.events.alerts())
    }
}
