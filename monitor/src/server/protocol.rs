//! What goes over the daemon's socket: one JSON object a line, each with the protocol's version.

use serde::{Deserialize, Serialize};

use crate::policy::Rules;
use crate::record::{Grant, GrantKind, Mode, Name, Record, SessionId};
use crate::store::{Cursor, Query};

/// The version of the protocol.
pub const VERSION: u32 = 1;

/// A message with its version.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line<T> {
    /// The protocol's version.
    pub v: u32,
    /// The request or reply.
    #[serde(flatten)]
    pub message: T,
}

/// What a peer asks. The daemon knows who asks from the socket, never from the message.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "request", rename_all = "kebab-case")]
pub enum Request {
    /// The sessions that the peer runs in. Answered by [`Reply::Context`].
    Context,
    /// A `call`, `call-end` or `hook` record from the gate. Answered by [`Reply::Hook`].
    Hook {
        /// The daemon sets its time, session and pid.
        record: Record,
    },
    /// Opens a grant. Answered by [`Reply::Grants`] with the new ones.
    Grant {
        /// Sentinel or unlock.
        kind: GrantKind,
        /// Absolute globs.
        paths: Vec<Name>,
        /// Its lifetime.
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
        /// Which records.
        query: Query,
        /// Go on as new records are stored.
        follow: bool,
    },
}

/// Which of the peer's running sessions a request is about. A peer inside a session always gets
/// its own, whatever this says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// The one with this id.
    Session(SessionId),
    /// Those whose root holds this directory.
    Directory(Name),
    /// All of them.
    All,
}

/// What the daemon answers.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "kebab-case")]
pub enum Reply {
    /// The request was refused or failed.
    Error {
        /// The cause and the fix.
        message: String,
    },
    /// The sessions that the peer runs in.
    Context {
        /// Innermost first; empty outside every session.
        sessions: Vec<Context>,
    },
    /// The hook's record has been through the cross-check.
    Hook {
        /// What to tell the agent.
        feedback: Option<String>,
    },
    /// Grants, by session.
    Grants {
        /// How many running sessions the scope covered.
        sessions: usize,
        /// Each grant with its session.
        grants: Vec<(SessionId, Grant)>,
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
}

/// What the gate needs to know of a session.
#[derive(Debug, Serialize, Deserialize)]
pub struct Context {
    /// Its id.
    pub session: SessionId,
    /// Whether it enforces.
    pub mode: Mode,
    /// Its policy.
    pub rules: Rules,
    /// Its live grants.
    pub grants: Vec<Grant>,
}
