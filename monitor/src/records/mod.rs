//! The one versioned schema of everything that agentwatch records.

mod alert;
mod call;
mod grant;
mod helper;
mod process;
mod rules;
mod secrets;
mod session;
mod write;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use alert::{Alert, AlertRule};
pub(crate) use call::{Call, CallEnd, Client, Decision, Hook, Opening, ToolKind, Version};
pub(crate) use grant::{Grant, GrantChange, GrantEvent, GrantKind};
pub(crate) use helper::{Allowance, Extent, Helper, KnownHelpers};
use jiff::{Span, SpanRelativeTo, Timestamp};
pub(crate) use monitor_common::{Effect, Op};
pub(crate) use process::{Process, ProcessEvent};
pub(crate) use rules::{
    AncestorProtection, Area, AreaKind, Bootstrap, Class, Guard, HookManager, ManagedHooks, Probe,
    Rules, TimedArea,
};
pub(crate) use secrets::mask;
use serde::{Deserialize, Serialize, Serializer};
pub(crate) use session::{
    Layer, Loss, LossCause, Mode, Response, ResponseKind, Session, SessionState,
};
pub(crate) use write::{Harmless, Outcome, Verdict, Write};

use crate::sys::BytePath;

/// The version of the schema, which every record carries as `v`.
pub(crate) const VERSION: u32 = 1;

/// How the name of `doctor`'s scratch directory starts. The name alone silences nothing.
pub(crate) const CANARY_PREFIX: &str = ".agentwatch-doctor-";

/// The name of a session.
pub(crate) type SessionId = Arc<str>;

/// The client's own id for a tool call, or one made up for a client that has none.
pub(crate) type CallId = Arc<str>;
/// A pattern of paths, in the syntax of `policies::glob`. Like a path, it is bytes, not UTF-8.
pub(crate) type Glob = BytePath;

/// Parses a duration as people write it: `90s`, `1h30m`, `7d`.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// One line of the record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The schema version.
    #[serde(default = "version")]
    pub v: u32,
    #[serde(serialize_with = "microseconds")]
    pub time: Timestamp,
    /// The session; empty for a hook call that ran outside every session.
    #[serde(default)]
    pub session: SessionId,
    #[serde(flatten)]
    pub body: Body,
}

impl Record {
    /// A record of the current version. Its time is cut to the microseconds that are written.
    pub(crate) fn new(time: Timestamp, session: SessionId, body: Body) -> Self {
        let time = Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time);
        Self { v: VERSION, time, session, body }
    }
}

/// What a record says, by its `type`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(crate) enum Body {
    Write(Write),
    /// The gate's decision on a tool call.
    Call(Box<Call>),
    CallEnd(CallEnd),
    Hook(Hook),
    Process(Process),
    Alert(Box<Alert>),
    /// The start or end of a session.
    Session(Box<Session>),
    /// A sentinel or unlock was opened or closed.
    Grant(Box<GrantChange>),
    /// Records are missing here.
    Loss(Loss),
    /// What the daemon did about a change that nothing could prevent.
    Response(Box<Response>),
}

const fn version() -> u32 {
    VERSION
}

/// Writes six decimals always, so that times sort as text.
fn microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}

/// For `skip_serializing_if`: a field that has its default is left out.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
