//! Carries out the answer to each offence: a restore, or the report of a conflict.

use std::collections::BTreeMap;
use std::mem;
use std::path::{Path, PathBuf};

use super::Worker;
use super::offence::Offence;
use super::round::{self, Answer, Evidence, Round};
use crate::records::{CallId, ResponseKind};
use crate::responder::baseline::{BaselineEntries, MAX_FILE_BYTES};
use crate::responder::file_state::FileKind;
use crate::responder::notify::PathActivity;
use crate::responder::processes;
use crate::responder::restore::Restore;
use crate::sys::BytePath;

impl Worker {
    pub(super) fn answer_offences(&mut self, round: &Round, after_skip: bool) {
        if self.offences.is_empty() {
            return;
        }
        let open_outside = processes::open_for_writing(&self.setup.members(), false);
        let offences = mem::take(&mut self.offences);
        let unexplained = round::unexplained(&self.pending, &offences).cloned();
        // After a skip, the record does not count all of the offender's own changes.
        let unexplained = unexplained.filter(|_| !after_skip);
        let written_by_others: Vec<_> = unexplained.chain(open_outside).collect();
        // In the order of paths, so that a directory is dealt with before what is beneath it.
        for (path, mut offence) in offences {
            let evidence = Evidence {
                above_waits: path.ancestors().any(|above| self.offences.contains_key(above)),
                later_changes: self.later_changes(&path),
                written_by_others: &written_by_others,
                has_new_bytes: &|| self.has_new_bytes(&path),
            };
            match round.answer(&path, &offence, &evidence) {
                Answer::Postpone => {
                    offence.postponed += 1;
                    self.offences.insert(path, offence);
                    self.due = true;
                    continue;
                }
                Answer::Conflict(why) => self.conflict(&path, offence.call, why),
                Answer::Restore => self.restore(&path, offence),
            }
            self.forget_changes(&path);
        }
    }

    fn has_new_bytes(&self, path: &Path) -> bool {
        let old = self.baseline.entries.get(path).map(|entry| &entry.node.kind);
        let now = self.baseline.files.read(path, MAX_FILE_BYTES).unwrap_or_default();
        now.is_some_and(|now| now.content_bytes() > 0 && Some(&now.kind) != old)
    }

    /// The changes so far are the offender's or the restore's own. The next round takes in the result.
    pub(super) fn forget_changes(&mut self, top: &Path) {
        let forget = |paths: &mut BTreeMap<PathBuf, PathActivity>| {
            for (_, activity) in paths.iter_mut().filter(|(path, _)| path.starts_with(top)) {
                (activity.completed_changes, activity.closed) = (0, false);
            }
        };
        forget(&mut self.pending);
        self.baseline.watcher.with_changes(|later| forget(&mut later.paths));
        if self.baseline.covers(top) {
            self.pending.entry(top.into()).or_default().deep = true;
        }
        self.due = true;
    }

    pub(super) fn restore(&mut self, path: &Path, offence: Offence) {
        let mut restore = Restore::new(&self.baseline);
        let result = restore.undo(path, offence.time, &offence.other, offence.replaced);
        let Restore { displaced, changed, .. } = restore;
        let mut told = false;
        for (from, aside) in displaced {
            self.keep_displaced(&from, aside, offence.call.clone());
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

    /// Moves the session's version of `path`, which lies at `aside`, to the quarantine, and says so.
    pub(super) fn keep_displaced(&mut self, path: &Path, aside: PathBuf, call: Option<CallId>) {
        let what = if self.baseline.entries.contains_key(path) { "put back" } else { "took away" };
        let name = BytePath::from(path);
        let (kept, note) = match self.quarantine.take(&self.baseline.files, path, &aside) {
            Ok(kept) => (BytePath::from(kept), String::new()),
            Err(error) => (aside.into(), format!(", outside the quarantine: {error}")),
        };
        let message = format!("{what} {name}; the session's version is in {kept}{note}");
        self.report(ResponseKind::Restored, call, Some(path), Some(kept), message);
    }

    /// Leaves `path` as it is. It will become the baseline, so the old version goes to quarantine.
    pub(super) fn conflict(&mut self, path: &Path, call: Option<CallId>, why: &str) {
        let mut message =
            format!("left {} as it is, because {why}; check it", BytePath::from(path));
        let entries: &BaselineEntries = &self.baseline.entries;
        let old = entries.get(path).filter(|entry| matches!(entry.node.kind, FileKind::File(_)));
        let kept =
            old.and_then(|old| self.quarantine.keep(path, &old.node).ok()).map(BytePath::from);
        if let Some(kept) = &kept {
            message += &format!(" against its last known version in {kept}");
        }
        self.report(ResponseKind::Conflict, call, Some(path), kept, message);
    }
}
