//! The processes that a client starts beside its tools, and what they and the client may change.

use monitor_common::role;
use serde::{Deserialize, Serialize};

use super::{Glob, is_default};

/// What a process is to its client, if it is neither the client nor part of a tool call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[repr(u16)]
pub(crate) enum Helper {
    /// A copy of the client that has executed nothing yet.
    Forked = role::FORKED,
    /// A program with a client's name, which the daemon has not looked at yet.
    Starting = role::STARTING,
    /// The git that the client runs for itself.
    Git = role::GIT,
    /// The client's sandbox, before it runs the tool's command.
    Sandbox = role::SANDBOX,
    /// Another program that the client runs for itself, such as its updater.
    Program = role::PROGRAM,
    /// A hook or MCP server from the user's own settings, or the user's editor.
    User = role::USER,
    /// A hook or MCP server from the project's settings.
    Project = role::PROJECT,
}

impl Helper {
    pub(crate) const ALL: [Self; 7] = [
        Self::Forked,
        Self::Starting,
        Self::Git,
        Self::Sandbox,
        Self::Program,
        Self::User,
        Self::Project,
    ];

    /// The helper with this number of [`monitor_common::role`], which the store keeps too.
    pub(crate) fn with_role(role: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|&helper| helper as u16 == role)
    }
}

/// How a session's helpers are recognised as they start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownHelpers {
    /// Hashes of names and command lines, as [`monitor_common::role`] makes them.
    pub keys: Vec<(u32, Helper)>,
    /// The project's settings register an MCP server.
    #[serde(skip_serializing_if = "is_default")]
    pub project_servers: bool,
}

/// Paths that a tool call may not change, and the client or some of its helpers may.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// What the paths are, in words.
    pub source: String,
    /// The client's own process may.
    pub client: bool,
    pub helpers: Vec<Helper>,
    pub globs: Vec<Glob>,
    /// Paths that match `globs` and stay closed. The directories above them cannot be moved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Glob>,
    pub extent: Extent,
    /// A fence that opens only what exists makes the missing directories first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create: bool,
}

impl Allowance {
    /// One for the client alone.
    pub(crate) fn of_client(source: &str, extent: Extent, globs: Vec<Glob>) -> Self {
        let (helpers, except) = (Vec::new(), Vec::new());
        Self { source: source.into(), client: true, helpers, globs, except, extent, create: false }
    }
}

/// How far an [`Allowance`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Extent {
    /// To its paths that are neither locked nor protected.
    Unguarded,
    /// To all its paths.
    Whole,
    /// To the names themselves, and nothing beneath them. The client may only remove them.
    MountPoint,
}
