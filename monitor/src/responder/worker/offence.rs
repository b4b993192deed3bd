//! The session's forbidden changes.

use std::path::PathBuf;

use jiff::Timestamp;

use crate::records::{CallId, Op};
use crate::sys::BytePath;

/// The forbidden changes to one path that are not dealt with yet.
pub(crate) struct Offence {
    /// When the first was made.
    pub time: Timestamp,
    pub count: u32,
    /// Their kinds, once each.
    pub ops: Vec<Op>,
    /// The path of one of them is in doubt.
    pub doubtful: bool,
    pub call: Option<CallId>,
    /// The most completed changes, as inotify counts them, that they account for.
    pub completed_changes: u32,
    /// Each was an open whose process was killed before it could write.
    pub wrote_nothing: bool,
    /// One of them put another file in its place, so what is there now is the session's.
    pub replaced: bool,
    /// The other paths of those that were renames, or that made it as a hard link.
    pub other: Vec<PathBuf>,
    /// For how many rounds its restore has waited.
    pub postponed: u32,
}

impl Offence {
    pub(crate) fn new(time: Timestamp, call: Option<CallId>) -> Self {
        Self {
            time,
            count: 0,
            ops: Vec::new(),
            doubtful: false,
            call,
            completed_changes: 0,
            wrote_nothing: true,
            replaced: false,
            other: Vec::new(),
            postponed: 0,
        }
    }

    pub(crate) fn add(&mut self, op: Op, killed: bool, other: Option<BytePath>) {
        self.count += 1;
        if !self.ops.contains(&op) {
            self.ops.push(op);
        }
        self.completed_changes +=
            u32::from(matches!(op, Op::Open | Op::Rename | Op::Unlink | Op::Mkdir | Op::Rmdir));
        self.replaced |=
            matches!(op, Op::Rename | Op::Symlink) || op == Op::Link && other.is_some();
        self.wrote_nothing &= op == Op::Open && killed;
        self.other.extend(other.map(|name| name.to_path_buf()));
    }
}
