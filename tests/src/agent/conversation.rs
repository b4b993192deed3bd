//! A client while it runs, and what it leaves.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::client::Form;
use super::model::Progress;
use super::{Client, api, tui};
use crate::wait::{exit_timeout, poll};
use crate::{Background, Output, Run, Terminal};

/// A running client that has been given its prompt. It is killed on drop.
pub struct Conversation {
    pub(super) client: Client,
    pub(super) form: Form,
    pub(super) process: Process,
    pub(super) progress: Arc<Progress>,
    pub(super) events_file: PathBuf,
}

pub(super) enum Process {
    Piped(Background),
    InTerminal(Terminal),
}

/// A finished conversation. It has the fields of [`Run`] too.
pub struct AgentRun {
    /// The client's output and, if it was watched, the session's events. After a TUI, `stdout` is
    /// its screen before and after the exit, and `stderr` has the lines that agentwatch printed.
    pub run: Run,
    /// The body of each of its requests to the model, in order.
    pub requests: Vec<Value>,
}

impl Conversation {
    /// The terminal of an interactive client, to read its screen and press keys.
    #[track_caller]
    pub fn terminal(&mut self) -> &mut Terminal {
        let Process::InTerminal(terminal) = &mut self.process else { panic!("not interactive") };
        terminal
    }

    /// Waits until the model has played the script to its end, and a TUI is idle again.
    #[track_caller]
    pub fn wait_until_played(&mut self) {
        self.wait("the end of the script", |it| {
            let status = it.status();
            let played = it.progress.is_played();
            let gave_up = status.is_some_and(|status| status != 0 || it.form != Form::Detached);
            assert!(played || !gave_up, "exit before the end of the script from {it:?}");
            played.then_some(())
        });
        if let Process::InTerminal(terminal) = &mut self.process {
            tui::wait_until_idle(terminal);
        }
    }

    /// Lets the script end, leaves a TUI as a person does, and waits for the exit.
    #[track_caller]
    pub fn finish(mut self) -> AgentRun {
        if self.form != Form::Headless {
            self.wait_until_played();
        }
        let mut last_screen = String::new();
        if let Process::InTerminal(terminal) = &mut self.process {
            last_screen = terminal.screen();
            tui::leave(terminal, self.client);
        }
        self.exit_after(&last_screen)
    }

    /// Waits for a client that exits by itself, whether or not it plays the script.
    #[track_caller]
    pub fn wait_for_exit(self) -> AgentRun {
        self.exit_after("")
    }

    #[track_caller]
    fn exit_after(mut self, last_screen: &str) -> AgentRun {
        let status = self.wait("the exit", Self::status);
        let output = match &mut self.process {
            Process::Piped(process) => process.wait(),
            Process::InTerminal(terminal) => Output {
                command: terminal.command.clone(),
                status,
                stdout: format!("{}\n{}", last_screen.trim_end(), terminal.screen().trim_end()),
                stderr: lines_of_agentwatch(&terminal.transcript()),
            },
        };
        let requests = self.progress.requests.lock().unwrap().clone();
        AgentRun { run: Run::new(output, self.events_file), requests }
    }

    fn status(&mut self) -> Option<i32> {
        match &mut self.process {
            Process::Piped(process) => (!process.is_running()).then(|| process.wait().status),
            Process::InTerminal(terminal) => terminal.status(),
        }
    }

    /// Polls `probe`. The timeout starts afresh with each request to the model.
    #[track_caller]
    fn wait<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        loop {
            let before = self.progress.turns();
            let step = poll(exit_timeout(), || {
                probe(self).map(Some).or_else(|| (self.progress.turns() > before).then_some(None))
            });
            match step {
                Some(Some(value)) => return value,
                Some(None) => {}
                None => panic!("timed out waiting for {what} of {self:?}"),
            }
        }
    }
}

impl fmt::Debug for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.process {
            Process::Piped(process) => process.fmt(f),
            Process::InTerminal(terminal) => terminal.fmt(f),
        }
    }
}

/// The lines that a TUI's terminal got from agentwatch, which the TUI may have drawn over.
fn lines_of_agentwatch(transcript: &str) -> String {
    let lines = transcript.match_indices("agentwatch: ").map(|(start, _)| &transcript[start..]);
    lines.map(|line| format!("{}\n", line.split(['\r', '\n', '\x1b']).next().unwrap())).collect()
}

impl AgentRun {
    #[track_caller]
    pub fn ok(self) -> Self {
        Self { run: self.run.ok(), ..self }
    }

    /// What the model was told as the result of a call, as JSON text.
    #[track_caller]
    pub fn result(&self, call: &str) -> String {
        let Some(result) = self.requests.iter().find_map(|body| api::result(body, call)) else {
            panic!("the model got no result for {call} from {:?}", self.run);
        };
        result.to_string()
    }

    /// Whether any request to the model held `words`.
    pub fn was_told(&self, words: &str) -> bool {
        let quoted = Value::from(words).to_string();
        self.requests.iter().any(|body| body.to_string().contains(&quoted[1..quoted.len() - 1]))
    }
}

impl Deref for AgentRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}
