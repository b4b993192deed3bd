use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
pub use monitor_common::Op;
use serde::{Deserialize, Serialize, Serializer};

use super::convert::{freeze, known, or_default, thaw};
use super::policy::Rules;
use crate::{records, sys};

pub const VERSION: u32 = 1;

pub type Name = sys::BytePath;
pub type SessionId = Arc<str>;
pub type CallId = Arc<str>;

forward! {
    fn is_beneath(path: &[u8], directory: &[u8]) -> bool = sys::is_beneath;
    fn is_temporary(path: &[u8]) -> bool = sys::is_temporary;
    fn mask(command: &str) -> String = records::mask;
    fn parse_duration(text: &str) -> Option<Duration> = records::parse_duration;
    fn printable(bytes: &[u8]) -> String = sys::printable;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(default = "version")]
    pub v: u32,
    #[serde(serialize_with = "microseconds")]
    pub time: Timestamp,
    #[serde(default)]
    pub session: SessionId,
    #[serde(flatten)]
    pub body: Body,
}

// JSON holds neither the nanoseconds of a record nor the arguments of a process.
impl Record {
    pub fn new(time: Timestamp, session: SessionId, body: Body) -> Self {
        let time = Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time);
        Self { v: VERSION, time, session, body }
    }

    pub(super) fn freeze(record: records::Record) -> Option<Self> {
        let mut frozen = Self { time: record.time, ..freeze(&record).ok()? };
        if let (Body::Process(to), records::Body::Process(from)) = (&mut frozen.body, record.body) {
            to.args = from.args;
        }
        Some(frozen)
    }

    pub(super) fn thaw(&self) -> records::Record {
        let mut record = records::Record { time: self.time, ..thaw(self) };
        if let (records::Body::Process(to), Body::Process(from)) = (&mut record.body, &self.body) {
            to.args.clone_from(&from.args);
        }
        record
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub enum Body {
    Write(Write),
    Call(Box<Call>),
    CallEnd(CallEnd),
    Hook(Hook),
    Process(Process),
    Alert(Box<Alert>),
    Session(Box<Session>),
    Grant(Box<GrantChange>),
    Loss(Loss),
    Response(Box<Response>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    #[serde(default)]
    pub call: Option<CallId>,
    #[serde(default)]
    pub agent: Option<Arc<str>>,
    pub pid: u32,
    #[serde(default)]
    pub exe: Name,
    pub op: Op,
    pub path: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<Name>,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub errno: Option<i32>,
    #[serde(default, deserialize_with = "or_default")]
    pub verdict: Verdict,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub count: u32,
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub certain: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub doubtful_path: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub candidates: Vec<CallId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exchange: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub same_as: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub private: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub killed: bool,
}

impl Write {
    pub fn new(pid: u32, exe: Name, op: Op, path: Name, outcome: Outcome) -> Self {
        let write = records::Write::new(pid, exe, op, path, thaw(&outcome));
        freeze(&write).expect("it is made of frozen values")
    }

    pub fn happened(&self) -> bool {
        matches!(self.outcome, Outcome::Done | Outcome::Permitted)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    Denied,
    Failed,
    Permitted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Declared,
    Implied,
    Bookkeeping,
    Unexplained,
    #[default]
    Unchecked,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub call: CallId,
    #[serde(default)]
    pub agent: Option<Arc<str>>,
    pub tool: String,
    pub decision: Decision,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    #[serde(default)]
    pub paths: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub kind: Option<ToolKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub opaque: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<CallId>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub client: Option<Client>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_session: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallEnd {
    pub call: CallId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub event: String,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub client: Option<Client>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    #[default]
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolKind {
    File,
    Shell,
    Mcp,
    Read,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Client {
    Claude,
    Codex,
    Gemini,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    pub start: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub event: ProcessEvent,
    #[serde(flatten)]
    pub id: ProcessId,
    #[serde(default)]
    pub ppid: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exe: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<CallId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
    #[serde(skip)]
    pub args: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessEvent {
    Fork,
    Exec,
    Seen,
    Exit,
    Left,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub call: Option<CallId>,
    #[serde(default)]
    pub agent: Option<Arc<str>>,
    pub rule: AlertRule,
    #[serde(default)]
    pub path: Option<Name>,
    pub count: u64,
    pub message: String,
    #[serde(default)]
    pub advice: String,
    #[serde(default = "yes")]
    pub certain: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub allowed: Option<Call>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub write: Option<Write>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub chain: Vec<Name>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "or_default")]
    pub denied: Option<Call>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AlertRule {
    OutsideRoot,
    ProtectedWrite,
    AfterDeny,
    UnexplainedWrite,
    UnconfirmedCall,
    HookSilent,
    LeftSession,
    EventsLost,
}

impl AlertRule {
    pub const ALL: [Self; 8] = [
        Self::OutsideRoot,
        Self::ProtectedWrite,
        Self::AfterDeny,
        Self::UnexplainedWrite,
        Self::UnconfirmedCall,
        Self::HookSilent,
        Self::LeftSession,
        Self::EventsLost,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::OutsideRoot => "outside-root",
            Self::ProtectedWrite => "protected-write",
            Self::AfterDeny => "after-deny",
            Self::UnexplainedWrite => "unexplained-write",
            Self::UnconfirmedCall => "unconfirmed-call",
            Self::HookSilent => "hook-silent",
            Self::LeftSession => "left-session",
            Self::EventsLost => "events-lost",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub state: SessionState,
    pub uid: u32,
    pub root: Name,
    pub command: Option<String>,
    pub pid: Option<u32>,
    pub cgroup: Name,
    #[serde(deserialize_with = "or_default")]
    pub mode: Mode,
    #[serde(deserialize_with = "known")]
    pub layers: Vec<Layer>,
    pub writes: u64,
    pub denied: u64,
    pub alerts: u64,
    pub lost: u64,
    pub survivors: Vec<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub status: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub started: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub trimmed: u64,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "or_default")]
    pub rules: Option<Rules>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SessionState {
    #[default]
    Running,
    Lingering,
    Ended,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Record and alert, and change nothing that the command does.
    Audit,
    /// Refuse what can be refused; stop and undo the rest.
    #[default]
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    Gate,
    Tracepoints,
    Landlock,
    BpfLsm,
}

impl Layer {
    pub const ALL: [Self; 4] = [Self::Gate, Self::Tracepoints, Self::Landlock, Self::BpfLsm];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Gate => "gate",
            Self::Tracepoints => "tracepoints",
            Self::Landlock => "landlock",
            Self::BpfLsm => "bpf-lsm",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub count: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub cause: LossCause,
    #[serde(default, skip_serializing_if = "is_default")]
    pub processes: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossCause {
    #[default]
    Overflow,
    DaemonDown,
    Store,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub action: ResponseKind,
    #[serde(default)]
    pub call: Option<CallId>,
    #[serde(default)]
    pub path: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quarantine: Option<Name>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResponseKind {
    Stopped,
    Restored,
    Conflict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub kind: GrantKind,
    pub paths: Vec<Name>,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantKind {
    Sentinel,
    Unlock,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantChange {
    pub event: GrantEvent,
    #[serde(flatten)]
    pub grant: Grant,
    pub uid: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GrantEvent {
    Opened,
    Closed,
}

const fn version() -> u32 {
    VERSION
}

const fn one() -> u32 {
    1
}

const fn yes() -> bool {
    true
}

const fn is_one(count: &u32) -> bool {
    *count == 1
}

const fn is_yes(value: &bool) -> bool {
    *value
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn microseconds<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.6}"))
}
