//! Reads a hook's input, and finds whose it is.

use anyhow::{Error, Result, anyhow};

use super::hooks::{Event, Hooks, Tools};
use super::payload::Payload;
use super::{Adapter, DEFAULT, all, any_agent};
use crate::sys::printable;

/// The fields by which agents name a tool call.
const CALL_FIELDS: [&str; 6] =
    ["tool_name", "toolName", "tool", "tool_call", "tool_info", "command"];
/// Words in the names of events that have a call and do not wait for the gate's verdict on it.
const NO_VERDICT: [&str; 4] = ["post", "after", "permission", "notif"];
/// How much of the input a message names.
const MAX_NAMED_FIELDS: usize = 8;
const MAX_NAME_BYTES: usize = 40;

/// One run's input.
pub(crate) struct Input {
    /// The client that sent it, unless it is another agent's or nobody knows whose.
    pub adapter: Option<&'static Adapter>,
    pub hooks: &'static Hooks,
    pub tools: &'static Tools,
    pub payload: Payload,
    /// `None` if it may announce a call, in a shape that is not known.
    pub event: Option<Event>,
    /// Why a call in it cannot be judged.
    pub error: Option<Error>,
}

impl Input {
    /// `read` is how reading `bytes` went.
    pub(crate) fn parse(bytes: &[u8], read: Result<()>) -> Self {
        let (mut payload, error) = match read.and_then(|()| Payload::parse(bytes)) {
            Ok(payload) => (payload, None),
            Err(error) => (Payload::salvage(bytes), Some(error)),
        };
        let is_clients = !(any_agent::HOOKS.sent)(&payload);
        let adapter =
            is_clients.then(|| all().find(|it| (it.hooks.sent)(&payload)).unwrap_or(DEFAULT));
        let (hooks, tools) =
            adapter.map_or((&any_agent::HOOKS, &any_agent::TOOLS), |it| (&it.hooks, &it.tools));
        (hooks.translate)(&mut payload);
        let event =
            hooks.event(&payload).or((!may_announce_call(&payload)).then_some(Event::Other));
        let error = error.or_else(|| event.is_none().then(|| unknown_shape(&payload)));
        Self { adapter: adapter.filter(|_| event.is_some()), hooks, tools, payload, event, error }
    }
}

/// Whether a payload of no registered event must be refused, lest a call run unjudged.
fn may_announce_call(payload: &Payload) -> bool {
    let event = payload.event().to_lowercase();
    event.is_empty()
        || payload.keys().any(|key| CALL_FIELDS.contains(&key))
            && !NO_VERDICT.iter().any(|word| event.contains(word))
}

/// Names what it has, and none of the values, which may be secrets.
fn unknown_shape(payload: &Payload) -> Error {
    let shown =
        |name: &str| printable(&name.as_bytes()[..name.floor_char_boundary(MAX_NAME_BYTES)]);
    let fields = Vec::from_iter(payload.keys().take(MAX_NAMED_FIELDS).map(shown)).join(", ");
    let what = match payload.event() {
        "" if fields.is_empty() => "it names no event and no tool".into(),
        "" => format!("it names no event and no tool, and has the fields {fields}"),
        event => format!("it has the event `{}`", shown(event)),
    };
    let known = Vec::from_iter(all().rev().map(|adapter| adapter.title)).join(", ");
    anyhow!(
        "its shape is unknown: {what}. This version knows the hooks of {known}, and for any other \
         agent the form that starts with `{{\"agentwatch\": 1`"
    )
}
