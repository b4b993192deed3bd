//! How an agent talks to the hook: its events, its tools, and the answers that it understands.

use std::path::Path;

use serde_json::Value;

use super::intent::{Intent, IntentError};
use super::output::Answers;
use super::payload::Payload;
use super::unlisted;
use crate::records::ToolKind;

pub(crate) struct Hooks {
    /// The events to register, and what each means.
    pub events: &'static [(&'static str, Event)],
    /// The events after which no call of the main agent is waiting to run.
    pub turn_ends: &'static [&'static str],
    /// Whether this agent sent the payload.
    pub sent: fn(&Payload) -> bool,
    /// Gives one of its payloads the fields that [`Payload`] reads.
    pub translate: fn(&mut Payload),
    pub answers: Answers,
    /// The variable that gives a hook the directory in which the client started, if the agent can
    /// leave that directory.
    pub start_dir_variable: Option<&'static str>,
}

/// What an event means to the gate.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// A conversation begins.
    Start,
    BeforeCall,
    AfterCall,
    /// The client is about to do something else. The function returns the output that stops it.
    Refusable(fn(&Payload) -> Option<Value>),
    Other,
}

/// Its tools, and how it calls them.
pub(crate) struct Tools {
    /// Its own tools.
    pub kinds: &'static [(ToolKind, &'static [&'static str])],
    /// The kind of any other.
    pub other_kind: fn(&Payload) -> ToolKind,
    /// The argument of a shell tool that holds the command.
    pub command_argument: &'static str,
    /// The tools that start a subagent, and stay open while it works.
    pub subagents: &'static [&'static str],
    /// Each call has an id of its own. Otherwise the gate derives one, which a repeat shares.
    pub has_call_ids: bool,
    /// It may announce a second edit of a file before it has made the first.
    pub parallel_edits: bool,
    /// What a call of one of its file or shell tools would change, when run in a directory.
    pub intent: fn(ToolKind, &Payload, &Path) -> Result<Intent, IntentError>,
    pub ending: fn(&Payload) -> Ending,
}

/// What a finished call reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ending {
    pub failed: bool,
    /// Its result says that it changed a file.
    pub changed: bool,
}

impl Hooks {
    /// `None` for an event that is not registered.
    pub(crate) fn event(&self, payload: &Payload) -> Option<Event> {
        self.events.iter().find(|(name, _)| *name == payload.event()).map(|&(_, event)| event)
    }
}

impl Tools {
    /// The kind of one of its own tools.
    pub(crate) fn listed_kind(&self, tool: &str) -> Option<ToolKind> {
        self.kinds.iter().find(|(_, names)| names.contains(&tool)).map(|&(kind, _)| kind)
    }

    pub(crate) fn kind(&self, payload: &Payload) -> ToolKind {
        self.listed_kind(payload.tool()).unwrap_or_else(|| (self.other_kind)(payload))
    }

    /// What the call would change.
    pub(crate) fn read_call(&self, payload: &Payload) -> Result<Intent, IntentError> {
        let cwd = || payload.cwd().map_err(IntentError::NoDirectory);
        match self.kind(payload) {
            ToolKind::Read => Ok(Intent::default()),
            kind @ (ToolKind::File | ToolKind::Shell) => (self.intent)(kind, payload, &cwd()?),
            kind @ (ToolKind::Mcp | ToolKind::Other) => unlisted::intent(kind, payload, &cwd()?),
        }
    }

    /// How the call went. Only a file tool's report of a change can be checked against the kernel's.
    pub(crate) fn read_ending(&self, payload: &Payload) -> Ending {
        let Ending { failed, changed } = (self.ending)(payload);
        Ending { failed, changed: changed && self.kind(payload) == ToolKind::File }
    }
}
