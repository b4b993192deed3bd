//! One adapter for each coding agent. To add a client, add its file and list it in [`ADAPTERS`].

mod claude;
mod codex;
mod gemini;
mod unlisted;

use std::path::Path;

use anyhow::{Context as _, Result};
use serde_json::{Value, json};

use super::Intent;
use super::intent::locate;
use super::payload::Payload;
use crate::policy::Footprint;
use crate::record::{Client, ToolKind};

/// Every client, in the order in which a payload is tried on them. Other programs imitate Claude
/// Code's hooks, so it comes last and takes what is left.
pub static ADAPTERS: [&Adapter; 3] = [&gemini::ADAPTER, &codex::ADAPTER, &claude::ADAPTER];

/// All that the gate knows of one client.
pub struct Adapter {
    /// The client, as records name it.
    pub client: Client,
    /// The name of its program, which `init --client` takes too.
    pub program: &'static str,
    /// The events to register, and what each means.
    pub(super) events: &'static [(&'static str, Event)],
    /// Whether this client sent the payload.
    pub(super) sent: fn(&Payload) -> bool,
    /// Its own tools. Any other is judged by its name and arguments.
    pub(super) tools: &'static [(ToolKind, &'static [&'static str])],
    /// What a call of one of its file or shell tools would change.
    pub(super) intent: fn(ToolKind, &Payload, &Path) -> Result<Intent>,
    /// What a finished call reports.
    pub(super) ending: fn(&Payload) -> Ending,
    /// The output that refuses a call, for a reason.
    pub(super) refusal: fn(&str) -> Value,
    /// How the hook is registered.
    pub(super) registration: Registration,
    /// Its settings and bookkeeping, for the policy.
    pub(crate) footprint: Footprint,
}

/// What an event means to the gate.
#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// A conversation begins.
    Start,
    /// A tool is about to run.
    BeforeCall,
    /// A tool has run.
    AfterCall,
    /// The client is about to do something else. The function returns the output that stops it.
    Guarded(fn(&Payload) -> Option<Value>),
    /// Anything else.
    Other,
}

/// What a finished call reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ending {
    pub failed: bool,
    /// Its result says that it changed a file.
    pub changed: bool,
}

/// Where and how a client's hook is registered.
pub(super) struct Registration {
    /// The file for the host, from its managed directory. A project's is the first of its settings.
    pub managed: &'static str,
    /// What else keeps a user from turning a managed hook off.
    pub pin: Option<Pin>,
    /// Whether these settings turn every hook off.
    pub turns_off: fn(&Value) -> bool,
    /// The client reads comments in those files.
    pub comments: bool,
    /// The directory of a project's skills.
    pub skills: &'static str,
    /// A shell word for the project's root, as the hook's shell sees it.
    pub root: &'static str,
    /// The entry that runs a shell command on an event.
    pub entry: fn(&str, Event) -> Value,
    /// What the user has yet to do before the client runs a project's hook.
    pub next_step: Option<&'static str>,
}

/// A host-wide switch that holds hooks on.
#[derive(Clone, Copy)]
pub(super) enum Pin {
    /// This key of this object is `true` in the managed settings.
    Setting(&'static str, &'static str),
    /// This TOML file beside them holds this table.
    Table(&'static str, &'static str),
}

impl Adapter {
    /// The adapter of the client that sent `payload`.
    pub(super) fn of(payload: &Payload) -> &'static Self {
        ADAPTERS.into_iter().find(|adapter| (adapter.sent)(payload)).unwrap_or(&claude::ADAPTER)
    }

    pub(super) fn event(&self, payload: &Payload) -> Event {
        let known = self.events.iter().find(|(name, _)| *name == payload.event());
        known.map_or(Event::Other, |&(_, event)| event)
    }

    pub(super) fn tool_kind(&self, tool: &str) -> ToolKind {
        let known = self.tools.iter().find(|(_, names)| names.contains(&tool));
        known.map_or_else(|| unlisted::kind(tool), |&(kind, _)| kind)
    }

    /// What the call would change.
    pub(super) fn read_call(&self, payload: &Payload) -> Result<Intent> {
        match self.tool_kind(payload.tool()) {
            ToolKind::Read => Ok(Intent::default()),
            kind @ (ToolKind::File | ToolKind::Shell) => {
                (self.intent)(kind, payload, &payload.cwd()?)
            }
            ToolKind::Mcp | ToolKind::Other => unlisted::intent(payload, &payload.cwd()?),
        }
    }

    /// How the call went. Only a file tool's word on a change can be checked against the kernel's.
    pub(super) fn read_ending(&self, payload: &Payload) -> Ending {
        let Ending { failed, changed } = (self.ending)(payload);
        Ending { failed, changed: changed && self.tool_kind(payload.tool()) == ToolKind::File }
    }
}

/// A refusal that every client honours, for input that does not say whose it is.
pub(super) fn refusal_for_any(reason: &str) -> Value {
    let mut output = claude::refusal(reason);
    output["decision"] = "block".into();
    output["reason"] = reason.into();
    output
}

/// The output that tells the agent something after a call. All clients share its shape.
pub(super) fn feedback(payload: &Payload, text: &str) -> Value {
    json!({"hookSpecificOutput": {"hookEventName": payload.event(), "additionalContext": text}})
}

/// The output that tells the user something. All clients share its shape.
pub(super) fn notice(text: &str) -> Value {
    json!({"systemMessage": text})
}

/// The `command` argument of a shell or patch tool.
fn command(payload: &Payload) -> Result<&str> {
    payload.argument("command").context("it has no `command` text")
}

/// The argument that names the file which a file tool writes.
fn file_argument(payload: &Payload) -> Result<&str> {
    let mut given = ["file_path", "notebook_path", "path"].into_iter();
    let path = given.find_map(|key| payload.argument(key).filter(|path| !path.is_empty()));
    path.context("it has no `file_path`")
}

/// What a tool with the usual `command` or `file_path` argument would change.
fn plain_intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent> {
    if kind == ToolKind::Shell {
        Intent::command(command(payload)?, cwd)
    } else {
        Ok(Intent::write(&locate(file_argument(payload)?.trim(), cwd), payload.tool()))
    }
}

#[cfg(test)]
mod tests;
