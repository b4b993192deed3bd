//! The life of a process, which is what binds writes to calls.

use serde::{Deserialize, Serialize};

use super::{CallId, is_default};
use crate::sys::{BytePath, ProcessId};

/// A step in the life of a process. One comes before the first write of every process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// The step.
    pub event: ProcessEvent,
    /// The process.
    #[serde(flatten)]
    pub id: ProcessId,
    /// The number of its parent.
    #[serde(default)]
    pub ppid: u32,
    /// Its ancestor, or itself, that a client started directly. The kernel hands this down at each
    /// fork, so it holds when parents exit and when records are lost.
    #[serde(rename = "branch", default, skip_serializing_if = "is_default")]
    pub subtree: Option<ProcessId>,
    /// Its executable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exe: Option<BytePath>,
    /// What `correlate` keeps of the arguments, with secrets masked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub command: Option<String>,
    /// The call that the process's environment names, for a client that sets such a variable.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<CallId>,
    /// The arguments were longer than the kernel programs copy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: bool,
    /// The arguments of an `exec` or `seen`, on their way from the kernel. Never written out.
    #[serde(skip)]
    pub args: Vec<BytePath>,
}

/// A step in the life of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProcessEvent {
    /// It was forked. Threads are not recorded.
    Fork,
    /// It started a program.
    Exec,
    /// It was there before the watch began, or the record of its start was lost.
    Seen,
    /// It ended.
    Exit,
    /// It moved out of the session's cgroup.
    Left,
}
