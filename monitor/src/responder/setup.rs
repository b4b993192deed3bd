//! What a responder is given, and what it gives back.

use std::sync::Arc;

use crate::bpf::MovedProcesses;
use crate::files::Members;
use crate::history::Store;
use crate::policies::Mark;
use crate::records::{CallId, Record, Rules, SessionId, Write};
use crate::sys::{BytePath, Instance, Owner};

/// What a responder found or did.
pub(crate) enum Report {
    /// A `response` record, to be fed to the session's correlator.
    Record(Record),
    /// A forbidden change to this path has been dealt with, and was not harmless.
    Answered(BytePath),

    /// No session made the change to this path, which only a grant would have let the session make.
    ChangedOutside(BytePath),
    /// The client's save of this settings file changed its hook entries.
    HooksChanged(BytePath),
    /// The directory that `write` moved holds this guarded path.
    MovedIn { write: Box<Write>, path: BytePath },
    /// The directory that `write` moved could not be searched for such paths.
    Unsearched { write: Box<Write>, dir: BytePath, why: String },
    /// The session changed these settings, which name programs, in this git configuration file.
    GitPrograms { path: BytePath, keys: Vec<String>, call: Option<CallId> },
}

type NoteMarks = dyn Fn(&[Mark]) + Send;

/// What a responder needs to know.
pub(crate) struct Setup {
    /// Where baselines and the quarantine are kept.
    pub instance: Instance,
    pub session: SessionId,
    /// Whose rights files are read and restored with.
    pub owner: Owner,
    /// Where the baseline's copies are kept.
    pub store: Arc<Store>,
    pub rules: Arc<Rules>,
    /// Its protected and locked files.
    pub guarded: Vec<BytePath>,
    /// The session's cgroup directory: only the session's processes are ever signalled.
    pub cgroup: BytePath,
    pub moved: MovedProcesses,
    /// A process whose root directory gives the session's paths, if the daemon's own does not.
    pub root_pid: Option<u32>,
    /// Stop and restore. False in audit mode, where only hook entries are checked.
    pub restore: bool,
    /// The kernel refuses every forbidden change, with or without a daemon.
    pub refuses_all: bool,
    /// Called on the responder's thread.
    pub report: Box<dyn Fn(Report) + Send>,
    /// Notes that the session has made these in git. Called likewise.
    pub mark: Box<NoteMarks>,
    /// Blocks until every kernel event up to now has been through the correlator, and its actions have
    /// been handed to the responder. Called on the responder's thread.
    pub drain: Box<dyn Fn() + Send>,
    /// The owner's running sessions, this one included. Called likewise.
    pub sessions_of_owner: Box<dyn Fn() -> Vec<Members> + Send>,
}

impl Setup {
    pub(crate) fn members(&self) -> Members {
        Members { cgroup: self.cgroup.to_path_buf(), moved: self.moved.clone() }
    }
}
