//! The life of a process, which is what binds writes to calls.

use serde::{Deserialize, Serialize};

use super::{CallId, Client, is_default};
use crate::sys::{BytePath, ProcessId};

/// A fork, exec or exit. Such a record comes before the first write of every process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Process {
    pub event: ProcessEvent,
    #[serde(flatten)]
    pub id: ProcessId,
    #[serde(default)]
    pub ppid: u32,
    /// The head of its subtree: the ancestor, or the process itself, that a client started
    /// directly. The kernel programs copy it at each fork, so it stays right when parents exit and
    /// when records are lost.
    #[serde(rename = "branch", default, skip_serializing_if = "is_default")]
    pub subtree: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub exe: Option<BytePath>,
    /// What the correlator keeps of the arguments, with secrets masked.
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
    /// It has a client's name, and its files show that it is none. Never written out.
    #[serde(skip)]
    pub impostor: bool,
    /// For a client in a package that the session can write, the outermost `node_modules` above
    /// it. Never written out.
    #[serde(skip)]
    pub packages: Option<BytePath>,
    /// No check refused the mount: it failed as it would under Landlock. Never written out.
    #[serde(skip)]
    pub only_failed: bool,
}

impl Process {
    /// The client that its `command` names.
    pub(crate) fn client(&self) -> Option<Client> {
        serde_json::from_value(self.command.as_ref()?.strip_prefix("client: ")?.into()).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProcessEvent {
    /// It was forked. Threads are not recorded.
    Fork,
    /// It started a program.
    Exec,
    /// It was there before the watch began, or the record of its start was lost.
    Seen,
    Exit,
    /// The session moved it out of its cgroup. It is still of the session.
    Left,
    /// The same, by a service such as systemd.
    Moved,
    /// A layer refused it a mount.
    #[serde(rename = "mount-refused")]
    MountRefused,
}
