//! What the correlator hands back: records for the store, and actions for the daemon.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::history::Event;
use crate::policies::{Mark, Table};
use crate::records::{CallId, Helper, Op, Opening, Record, Write};
use crate::sys::{BytePath, ProcessId};

/// What one step produced.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// For the store, in order: the input record, completed, and any alerts.
    pub records: Vec<Record>,
    /// For the daemon.
    pub actions: Vec<Action>,
    /// For the session's history, if the correlator was told that it has one.
    pub history: Vec<Event>,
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
    /// Kill the live processes of a call whose change cannot be restored. A client is never among them. Enforce mode only.
    Stop {
        call: Option<CallId>,
        /// Oldest first.
        processes: Vec<ProcessId>,
    },
    /// The session changed (`done` or `permitted`) a protected or locked path, or a directory above
    /// one. Sent in audit mode too. A rename gives one for each guarded side.
    Guarded(GuardedChange),
    /// The session changed a path outside its allowed set, which another session may guard.
    Strayed(BytePath, Op),
    /// The session renamed something. If that is a directory, it may hold paths that are guarded
    /// where it is now.
    Moved(Move),
    /// The session has made this in git.
    Mark(Mark),
    /// The same, for what must be read from a file.
    Made(Made),
    /// This call's git may write these files.
    Expect(CallId, Vec<Opening>),
    /// The session has handed work to a service, so changes from outside are of interest.
    HandedOff,
    /// Changes were lost.
    Gap,
    /// The kernel skipped a program just now, so a change may have no record.
    Skipped,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct GuardedChange {
    pub time: Timestamp,
    pub path: BytePath,
    pub op: Op,
    /// The kernel killed the process as the operation returned.
    pub killed: bool,
    /// The process, if it is on record.
    pub offender: Option<ProcessId>,
    /// For a rename, its other path. For a new hard link, the existing file.
    pub other: Option<BytePath>,
    /// A rename brought to `path` what was at `other`.
    pub has_arrived: bool,
    /// The call that changed it.
    pub call: Option<CallId>,
    pub status: ChangeStatus,
    /// What should finish before it is restored.
    pub wait: Option<Wait>,
}

/// A process that a restore waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub process: ProcessId,
    pub longest: Duration,
    /// git made the change.
    pub is_git: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Made {
    /// The objects that this index of a pack lists.
    Pack(BytePath),
    /// The state of a remote's branch that this file has.
    Pushed(BytePath),
}

impl GuardedChange {
    pub(crate) fn new(
        time: Timestamp,
        path: BytePath,
        op: Op,
        call: Option<CallId>,
        status: ChangeStatus,
    ) -> Self {
        Self {
            time,
            path,
            op,
            killed: false,
            offender: None,
            other: None,
            has_arrived: false,
            call,
            status,
            wait: None,
        }
    }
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
    /// Forbidden, but the path is in doubt: restore the file, and say so.
    Doubtful,
    /// One of git's configuration files: fine unless a setting that names a program changed.
    GitConfig,
}

impl ChangeStatus {
    pub(crate) fn is_forbidden(self) -> bool {
        matches!(self, Self::Forbidden | Self::Doubtful)
    }
}
