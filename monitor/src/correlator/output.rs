//! What the correlator hands back: records for the store, and actions for the daemon.

use std::sync::Arc;

use jiff::Timestamp;

use crate::policies::Table;
use crate::records::{CallId, Helper, Op, Record, Write};
use crate::sys::{BytePath, ProcessId};

/// What one step produced.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// For the store, in order: the input record, completed, and any alerts.
    pub records: Vec<Record>,
    /// For the daemon.
    pub actions: Vec<Action>,
}

/// What the daemon must do. Offline, these are dropped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// This process is a client: tell the kernel, before the hook is answered.
    MarkClient(ProcessId),
    /// This process runs the hook and is no client: tell the kernel likewise.
    MarkHookCaller(ProcessId),
    /// The kernel did not see this process start beneath a client: tell it what it would have noted.
    Adopt { process: ProcessId, head: ProcessId, helper: Option<Helper> },
    /// Kill this server, which clients outside the session would share. Enforce mode only.
    EndServer(ProcessId),
    /// Kill an offending call's live processes. A client is never among them. Enforce mode only.
    Stop {
        call: Option<CallId>,
        /// Oldest first.
        processes: Vec<ProcessId>,
    },
    /// The session changed (`done` or `permitted`) a protected or locked path, or a directory above
    /// one. Sent in audit mode too. A rename gives one for each guarded side.
    Guarded {
        time: Timestamp,
        path: BytePath,
        op: Op,
        /// The kernel killed the process as the operation returned.
        killed: bool,
        /// For a rename, its other path. For a new hard link, the existing file.
        other: Option<BytePath>,
        /// The call that changed it.
        call: Option<CallId>,
        status: ChangeStatus,
    },
    /// The session renamed something. If that is a directory, it may hold paths that are guarded
    /// where it is now.
    Moved(Move),
    /// Changes were lost.
    Gap,
    /// The kernel skipped a program just now, so a change may have no record.
    Skipped,
}

/// One end of a rename.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Move {
    pub time: Timestamp,
    pub write: Box<Write>,
    /// The path at which something arrived.
    pub to: BytePath,
    /// The table that was in force.
    pub table: Arc<Table>,
}

/// Whether a change to a guarded path was allowed, which decides what the responder does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeStatus {
    /// A grant or the bootstrap window allowed it, or a client's helper may make it: the new baseline.
    Granted,
    /// The client saved its own settings or code outside a tool call: fine unless the hook entries changed.
    ClientSaved,
    /// Forbidden: restore the file.
    Forbidden,
    /// Forbidden, but the path is in doubt: report a conflict.
    Doubtful,
    /// One of git's configuration files: fine unless a setting that names a program changed.
    GitConfig,
}
