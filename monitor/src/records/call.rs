//! What a client's hook reports.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CallId, is_default};
use crate::sys::BytePath;

/// The gate's decision on a tool call. The allow log is made of these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    /// The client's id for the call. If the client has none, the gate derives one from the tool and
    /// its input, and a repeat of the same call has the same id until the correlator numbers it.
    pub call: CallId,
    /// The subagent that made it.
    #[serde(default)]
    pub agent: Option<Arc<str>>,
    /// The client's name for the tool.
    pub tool: String,
    pub decision: Decision,
    /// The shell command, with secrets masked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    /// The canonical paths that the call can be seen to change.
    #[serde(default)]
    pub paths: Vec<BytePath>,
    /// Those of `paths` that did not exist yet. A `rename` event does not say whether it created
    /// its target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent: Vec<BytePath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Option<ToolKind>,
    /// Part of the command could not be analysed, so `paths` may be incomplete.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opaque: bool,
    /// The services outside the session to which it can be seen to hand work.
    #[serde(default, skip_serializing_if = "is_default")]
    pub not_followed: Vec<String>,
    /// The paths for which it was refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused: Vec<BytePath>,
    /// Why it was refused.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// What the person can do about that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advice: Option<String>,
    /// The protected files that its git may write.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opens: Vec<Opening>,
    /// The call that this one runs inside, for a patch that the client takes out of a shell command.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<CallId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: Option<Client>,
    /// The client's own id for the conversation.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_session: Option<String>,
    /// The time that a client with no ids gives the call, which tells it from a repeat.
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_time: Option<String>,
    /// The hook's pid. In a session the daemon fills it in from the socket.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

/// A protected file that a call's git may write, if it leaves it as it was or as a remote has it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Opening {
    pub path: BytePath,
    /// The versions that a remote has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upstream: Vec<Version>,
    /// The one that they replace, to which git may return later in the session.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: Option<Version>,
}

/// What a commit has at a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Version {
    Absent,
    File {
        /// BLAKE3, in hexadecimal.
        hash: String,
        executable: bool,
    },
}

/// The end of a tool call, from the post-call hook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallEnd {
    pub call: CallId,
    /// The tool reported a failure.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failed: bool,
    /// A file tool reported that it changed its paths.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: bool,
    /// The hook's pid, as in [`Call::pid`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

/// A hook event that belongs to no tool call, such as the start of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hook {
    /// The client's name for the event.
    pub event: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client: Option<Client>,
    /// The hook's pid, as in [`Call::pid`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid: Option<u32>,
}

/// The gate's answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Decision {
    /// The call goes on to the client's own permission check.
    #[default]
    Allow,
    Deny,
}

/// How a tool changes files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ToolKind {
    /// The client itself writes the paths that the call names.
    File,
    /// The client starts a shell.
    Shell,
    /// An MCP server does the work.
    Mcp,
    /// It only reads.
    Read,
    /// Anything else, such as starting a subagent or making a worktree.
    Other,
}

/// A coding agent. A new one goes at the end, and the compiler then asks for its adapter.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
    Opencode,
    Qwen,
    Cursor,
}
