//! What goes over the daemon's socket: one JSON object a line, each with the protocol's version.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::error_code::RequestError;
use crate::exporters::Problem;
use crate::history::{Answer, Ask, Summary};
use crate::policies::{Mark, Scope, SessionSpec};
use crate::records::{
    Alert, Call, Grant, GrantKind, Layer, Mode, Record, Rules, SessionId, Version,
};
use crate::storage::{Cursor, Query, Seen};
use crate::sys::{BytePath, Owner};

/// The version of the protocol.
pub(crate) const VERSION: u32 = 1;

/// A message with its version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Line<T> {
    pub v: u32,
    #[serde(flatten)]
    pub message: T,
}

/// A request or reply as a line.
pub(crate) fn encode(message: &impl Serialize) -> serde_json::Result<Bytes> {
    let mut line = serde_json::to_vec(&Line { v: VERSION, message })?;
    line.push(b'\n');
    Ok(line.into())
}

/// What a peer asks. The daemon knows who asks from the socket, never from the message. A peer inside
/// a session always gets the sessions that it is in, whatever a `scope` says.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub(crate) enum Request {
    /// The sessions that the peer runs in. Answered by [`Reply::Context`].
    Context,
    /// A `call`, `call-end` or `hook` record from the gate. Answered by [`Reply::Hook`].
    Hook {
        /// The daemon sets its time, session and pid.
        record: Record,
        /// How long the answer may wait for copies and restores, in milliseconds.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        wait: Option<u64>,
    },
    /// Opens a grant. Answered by [`Reply::Grants`] with the new ones.
    Grant {
        kind: GrantKind,
        /// Absolute globs.
        paths: Vec<BytePath>,
        /// Its lifetime in milliseconds.
        millis: u64,
        /// Which sessions it is for.
        scope: Scope,
    },
    /// Closes grants. Answered by [`Reply::Grants`] with the closed ones.
    Revoke {
        /// Only this kind, or all.
        kind: Option<GrantKind>,
        /// Which sessions to close them in.
        scope: Scope,
    },
    /// Lists live grants. Answered by [`Reply::Grants`].
    Grants {
        /// Which sessions to look in.
        scope: Scope,
    },
    /// Reads the store. Answered by [`Reply::Records`] until one is `done`; with `follow`, for ever.
    Read {
        query: Query,
        /// Go on as new records are stored.
        follow: bool,
    },
    /// Loads the policy for a session that this connection is about to start. Answered by
    /// [`Reply::Prepared`].
    Prepare {
        spec: Box<SessionSpec>,
        /// No mode was asked for, so the policy files choose it.
        #[serde(default)]
        default_mode: bool,
        /// Whose session it is, if not the peer's. Only root may say.
        owner: Option<Owner>,
        /// The cgroup to watch in place. Only root may name one.
        cgroup: Option<BytePath>,
    },
    /// Starts the prepared session. Answered by [`Reply::Started`].
    Start {
        /// The command, unless a cgroup is watched in place.
        launch: Option<Launch>,
    },
    /// Makes a session of the client whose hook the peer is. Answered by [`Reply::Attached`].
    Attach {
        /// The daemon checks its root, and takes the rest from the client's own process.
        spec: Box<SessionSpec>,
    },
    /// A hook outside every session has allowed a call that a session's client may have made.
    /// Answered by [`Reply::Hook`].
    Elsewhere {
        /// The project of the call's conversation.
        root: BytePath,
        call: Box<Call>,
    },
    /// The command has exited, or the watch is over. Only the process that started the session may
    /// say so. Answered by [`Reply::Finished`] once restores are done and all is stored.
    Finish {
        session: SessionId,
        /// The command's exit status, as a shell shows it.
        status: Option<i32>,
    },
    /// Ends a session's processes, or a watch. Only its owner or root may ask, from outside every
    /// session and beneath no client. Answered by [`Reply::Stopped`] once the session has ended.
    Stop {
        /// Its whole id.
        session: SessionId,
    },
    /// Reads or changes a user's history. Answered by [`Reply::History`].
    History {
        /// Whose, if not the peer's. Only root may name another user.
        #[serde(default)]
        uid: Option<u32>,
        ask: Ask,
    },
    /// Which of these the sessions of the peer's user have made. Answered by [`Reply::Made`].
    Made { marks: Vec<Mark> },
    /// The alerts that the peer's user has seen. Answered by [`Reply::Seen`].
    Seen {
        /// Those to add first. Only a peer outside every session, and beneath no client, may.
        #[serde(default)]
        more: Option<Seen>,
    },
    /// The user policy has changed, and the peer's running sessions should follow it. It may ask as for
    /// `seen`. Answered by [`Reply::Followed`].
    FollowPolicy,
    /// Has the daemon read the host policy again. Only root may ask, from outside every session. Answered by
    /// [`Reply::Reloaded`].
    Reload,
    /// Answered by [`Reply::Health`].
    Health,
    /// Makes a directory for `doctor`'s trials, as the peer's user. While this connection lasts, their session with
    /// its root directly in there raises no alerts for that directory. Answered by [`Reply::Scratch`].
    Scratch { parent: BytePath },
    /// The peer needs the daemon no longer. Answered by [`Reply::Left`].
    Leave,
}

/// A child of the peer that waits to become a session's command.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Launch {
    /// Its pid, as the peer sees it.
    pub pid: u32,
    pub command: String,
    /// It is a shell. Only a daemon of version 0.1.0 asks, which stops no other command.
    pub shell: bool,
    /// It will put itself behind a Landlock fence.
    pub landlock: bool,
    /// The client that it names will not run the hook, whatever is registered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_gate: bool,
    /// Keep a history, even with no hook.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub history: bool,
}

/// What the daemon answers.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "kebab-case")]
pub(crate) enum Reply {
    /// The request was refused or failed.
    Error(RequestError),
    /// The sessions that the peer runs in.
    Context {
        /// Innermost first; empty outside every session.
        sessions: Vec<Context>,
    },
    /// The hook's record has been through the cross-check.
    Hook {
        /// What to tell the agent.
        feedback: Option<String>,
        /// What to tell the user, a sentence each.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        notes: Vec<String>,
    },
    /// Grants, by session.
    Grants {
        /// How many running sessions the scope covered.
        sessions: usize,
        /// Each grant with its session.
        grants: Vec<(SessionId, Grant)>,
        /// Those of their paths that a session's Landlock fence keeps closed all the same.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        fenced: Vec<(SessionId, BytePath)>,
    },
    /// Some stored records.
    Records {
        /// Each record with its cursor.
        records: Vec<(Cursor, Record)>,
        /// The `after` with which to resume.
        next: Cursor,
        /// The reader has caught up.
        done: bool,
    },
    /// The session's policy is loaded.
    Prepared(Box<Prepared>),
    /// The session is being watched.
    Started(Started),
    /// The peer's client is in a session.
    Attached(Attached),
    /// The session's record is complete up to the command's exit.
    Finished(Box<Finished>),
    /// The session has ended.
    Stopped(Stopped),
    History {
        answer: Answer,
    },
    Made {
        /// One for each mark.
        made: Vec<bool>,
    },
    Seen(Seen),
    Followed {
        sessions: Vec<Followed>,
    },
    Reloaded,
    Health(Health),
    Scratch {
        dir: BytePath,
    },
    /// The daemon has let go of the peer.
    Left {
        /// It was running only until idle, and now exits.
        exiting: bool,
    },
}

/// How well the daemon guards.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Health {
    /// Only root is told which cgroups and sessions they are about.
    pub problems: Vec<Problem>,
    /// The layer by which the kernel refuses, if it has one.
    pub refuses_with: Option<Layer>,
    /// How many `[[watch]]` tables are in force.
    pub watches: usize,
}

/// What `run` needs to know before it forks.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Prepared {
    pub rules: Rules,
    /// The unlocks that it starts with.
    #[serde(default)]
    pub grants: Vec<Grant>,
    pub mode: Mode,
    /// BPF LSM is at hand.
    pub lsm: bool,
    /// If it is not, why.
    #[serde(default)]
    pub no_lsm: Option<String>,
    /// `bpf-override` is at hand in its place.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bpf_override: bool,
    /// If it is not, why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub no_override: Option<String>,
    /// Why the kernel can skip its checks, if it can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skippable: Option<String>,
    /// The daemon runs only until idle: no service manager will bring it back.
    #[serde(rename = "embedded")]
    pub until_idle: bool,
    /// The peer is in a session itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub nested: bool,
}

impl Prepared {
    /// Whether the kernel will refuse every forbidden change, so that Landlock would add nothing.
    pub(crate) fn refuses_all(&self) -> bool {
        self.lsm || self.bpf_override && self.skippable.is_none()
    }
}

/// A session that has just begun.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Started {
    pub session: SessionId,
    /// The layers in force.
    pub layers: Vec<Layer>,
    /// Its history is being kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub history: bool,
    /// What its baseline or history lacks, a sentence each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// The session of an attached client.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Attached {
    pub session: SessionId,
    pub root: BytePath,
    pub mode: Mode,
    /// The layers in force.
    pub layers: Vec<Layer>,
    /// What the user should know of its policy.
    pub notes: Vec<String>,
    /// This request made it, and not another hook's.
    pub new: bool,
}

/// How a running session has taken a change to the user policy.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub session: SessionId,
    pub root: BytePath,
    /// What it may write has changed.
    pub changed: bool,
    /// It is behind Landlock, which stays open for an entry that is removed.
    pub landlock: bool,
    /// The globs that its Landlock fence keeps closed.
    pub left_out: Vec<BytePath>,
    /// Why it goes on as it was.
    pub error: Option<String>,
}

/// What was done to stop a session.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stopped {
    pub session: SessionId,
    /// It was a watch, so no process got a signal.
    pub watch: bool,
    /// How many processes were sent SIGTERM.
    pub signalled: usize,
    /// How many were there after the grace period, and were killed.
    pub killed: usize,
    /// The sessions inside it, which have ended with it.
    pub nested: Vec<SessionId>,
    /// The store has taken the session's last records.
    pub stored: bool,
}

/// The end of a command or a watch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finished {
    /// The closing `session` record.
    pub closing: Record,
    /// The store holds the session's earlier records at or before this cursor.
    pub through: Cursor,
    /// Those that it has not been able to take yet.
    pub unstored: Vec<Record>,
    /// The first few alerts.
    pub alerts: Vec<Alert>,
    /// The first few calls that the hook refused, each with only the start of its command and paths.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Call>,
    /// What changed beneath the root.
    pub changed: Changed,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<Summary>,
}

/// The files beneath a session's root that it changed, less those that it made and removed again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Changed {
    /// The first of them, relative to the root.
    pub first: Vec<BytePath>,
    /// How many there are.
    pub count: usize,
    /// There are more than were counted.
    pub more: bool,
}

/// What the gate needs to know of a session.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Context {
    pub session: SessionId,
    /// Whether it enforces.
    pub mode: Mode,
    pub rules: Rules,
    /// Its live grants.
    pub grants: Vec<Grant>,
    /// The versions of protected files that its git has been let replace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<(BytePath, Version)>,
    /// Its client was attached, and not started by `run`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attached: bool,
    /// How the hook's sessions fall short of `require` in the host policy, if they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmet: Option<String>,
    /// The host policy has `handoff = "refuse"`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuses_handoffs: bool,
}
