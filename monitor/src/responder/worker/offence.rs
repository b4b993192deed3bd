//! The session's forbidden changes, and the answer to each: a restore or a conflict.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::{MAX_POSTPONEMENTS, Worker};
use crate::records::{CallId, Op, ResponseKind};
use crate::responder::baseline::{Entries, MAX_FILE_BYTES};
use crate::responder::node::Kind;
use crate::responder::notify::PathActivity;
use crate::responder::processes;
use crate::responder::restore::Restore;
use crate::sys::BytePath;

/// The forbidden changes to one path that are not dealt with yet.
pub(crate) struct Offence {
    /// When the first was made.
    pub time: Timestamp,
    pub count: u32,
    pub doubtful: bool,
    call: Option<CallId>,
    /// The most [`PathActivity::completed_changes`] that they account for.
    completed_changes: u32,
    /// Each was an open whose process was killed before it could write.
    wrote_nothing: bool,
    /// The other names of those that were renames.
    other: Vec<PathBuf>,
    postponed: u32,
}

impl Offence {
    pub(crate) fn new(time: Timestamp, call: Option<CallId>) -> Self {
        let (count, doubtful, completed_changes, other, postponed) = Default::default();
        Self {
            time,
            count,
            doubtful,
            call,
            completed_changes,
            wrote_nothing: true,
            other,
            postponed,
        }
    }

    pub(crate) fn add(&mut self, op: Op, killed: bool, other: Option<BytePath>) {
        self.count += 1;
        self.completed_changes +=
            u32::from(matches!(op, Op::Open | Op::Rename | Op::Unlink | Op::Mkdir | Op::Rmdir));
        self.wrote_nothing &= op == Op::Open && killed;
        self.other.extend(other.map(|name| name.to_path_buf()));
    }
}

impl Worker {
    /// `is_lost` says whether lost records may bear on an offence at a path and time.
    pub(super) fn answer_offences(&mut self, is_lost: impl Fn(&Path, Timestamp) -> bool) {
        if self.offences.is_empty() {
            return;
        }
        let others_write = processes::open_for_writing(&self.setup.cgroup, false);
        let offences = mem::take(&mut self.offences);
        let overlapped: Vec<_> = (self.touched.iter())
            .filter(|(path, touch)| {
                touch.completed_changes > offences.get(*path).map_or(0, |it| it.completed_changes)
            })
            .map(|(path, _)| path.clone())
            .chain(others_write)
            .collect();
        for (path, mut offence) in offences {
            let lost = is_lost(&path, offence.time);
            let above_waits = path.ancestors().any(|above| self.offences.contains_key(above));
            let restless = offence.postponed < MAX_POSTPONEMENTS && self.later_steps(&path) > 0;
            if !lost && (above_waits || restless) {
                offence.postponed += 1;
                self.offences.insert(path, offence);
                self.due = true;
                continue;
            }
            let doubt = if offence.doubtful {
                Some("it is not certain that this is the file that was changed")
            } else if lost {
                Some("records were lost")
            } else if overlapped.iter().any(|other| other.starts_with(&path))
                || offence.wrote_nothing && self.has_new_bytes(&path)
            {
                Some("another writer was at it too")
            } else {
                None
            };
            match doubt {
                Some(why) => self.conflict(&path, offence.call, why),
                None => self.restore(&path, offence),
            }
            self.forget_steps(&path);
        }
    }

    /// inotify folds two closes in a row into one, so steps alone can miss another writer.
    fn has_new_bytes(&self, path: &Path) -> bool {
        let old = self.baseline.entries.get(path).map(|entry| &entry.node.kind);
        let now = self.baseline.files.read(path, MAX_FILE_BYTES).unwrap_or_default();
        now.is_some_and(|now| now.weight() > 0 && Some(&now.kind) != old)
    }

    /// The steps so far are the offender's or the restore's own. The next round takes in the result.
    fn forget_steps(&mut self, top: &Path) {
        let forget = |paths: &mut BTreeMap<PathBuf, PathActivity>| {
            for (_, touch) in paths.iter_mut().filter(|(path, _)| path.starts_with(top)) {
                (touch.completed_changes, touch.closed) = (0, false);
            }
        };
        forget(&mut self.touched);
        self.baseline.watcher.with_changes(|later| forget(&mut later.paths));
        if self.baseline.covers(top) {
            self.touched.entry(top.into()).or_default().deep = true;
        }
        self.due = true;
    }

    fn restore(&mut self, path: &Path, offence: Offence) {
        let mut restore = Restore::new(&self.baseline);
        let result = restore.undo(path, offence.time, &offence.other);
        let Restore { displaced, changed, .. } = restore;
        let mut told = false;
        for (from, aside) in displaced {
            let what =
                if self.baseline.entries.contains_key(&from) { "put back" } else { "took away" };
            let name = BytePath::from(&*from);
            let (kept, note) = match self.quarantine.take(&self.baseline.files, &from, &aside) {
                Ok(kept) => (BytePath::from(kept), String::new()),
                Err(error) => (aside.into(), format!(", outside the quarantine: {error}")),
            };
            let message = format!("{what} {name}; the session's version is in {kept}{note}");
            let call = offence.call.clone();
            self.report(ResponseKind::Restored, call, Some(&from), Some(kept), message);
            told |= from == path;
        }
        match result {
            Err(error) => {
                self.conflict(path, offence.call, &format!("it cannot be put back: {error}"))
            }
            Ok(()) if changed && !told => {
                let message = format!("put back {}", BytePath::from(path));
                self.report(ResponseKind::Restored, offence.call, Some(path), None, message);
            }
            Ok(()) => {}
        }
    }

    /// Leaves `path` as it is. It will become the baseline, so the old version goes to quarantine.
    pub(super) fn conflict(&mut self, path: &Path, call: Option<CallId>, why: &str) {
        let mut message =
            format!("left {} as it is, because {why}; check it", BytePath::from(path));
        let entries: &Entries = &self.baseline.entries;
        let old = entries.get(path).filter(|entry| matches!(entry.node.kind, Kind::File(_)));
        let kept =
            old.and_then(|old| self.quarantine.keep(path, &old.node).ok()).map(BytePath::from);
        if let Some(kept) = &kept {
            message += &format!(" against its last known version in {kept}");
        }
        self.report(ResponseKind::Conflict, call, Some(path), kept, message);
    }
}
