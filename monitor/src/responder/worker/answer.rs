//! The second half of a round: carries out the answer to each offence.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::Worker;
use super::offence::{MAX_WAIT, Offence};
use super::round::{self, Answer, Evidence};
use crate::files::{FileKind, PathActivity, is_busy, open_for_writing};
use crate::records::{CallId, ResponseKind};
use crate::responder::Report;
use crate::responder::restore::Restore;
use crate::sys::path::{beneath, beneath_mut};
use crate::sys::{BytePath, ProcessId};

/// A process is killed when the same path has to be restored after it so many times.
const MAX_REPEATS: u8 = 3;
/// The most pairs of a process and a path that are counted for that.
const MAX_COUNTED: usize = 10_000;

impl Worker {
    pub(super) fn answer_offences(&mut self) {
        if self.lets_all_finish() {
            return;
        }
        let open = open_for_writing();
        let (mut waiting, mut doubts) = (BTreeSet::new(), BTreeMap::new());
        // In the order of paths, so that a directory is dealt with before what is beneath it.
        for (path, offence) in &self.offences {
            let evidence = Evidence {
                above_waits: path.ancestors().any(|above| waiting.contains(above)),
                has_unfinished_writer: self.lets_finish(offence),
                is_in_use: self.is_in_use(path, offence, &open),
                is_overdue: offence.heard.elapsed() >= MAX_WAIT,
                has_other_writer: self.has_other_writer(path),
            };
            match round::answer(offence, evidence) {
                Answer::Wait => drop(waiting.insert(path.clone())),
                Answer::Restore(doubt) => drop(doubts.insert(path.clone(), doubt)),
            }
        }
        if !doubts.is_empty() {
            self.excuse_harmless(doubts.keys());
        }
        self.move_back(|path| doubts.contains_key(path));
        for (path, doubt) in doubts {
            let Some(offence) = self.offences.remove(&path) else { continue };
            let repeating = self.count_repeats(&path, &offence);
            self.stop(offence.call.clone(), &repeating);
            self.restore(&path, Offence { doubt, ..offence });
            (self.setup.report)(Report::Answered(path.into()));
        }
    }

    fn lets_finish(&self, offence: &Offence) -> bool {
        self.awaited_since.is_none_or(|since| since.elapsed() < MAX_WAIT)
            && offence.has_unfinished_writer()
    }

    /// Whether no offence needs a look for now.
    pub(super) fn lets_all_finish(&self) -> bool {
        self.offences.values().all(|offence| self.lets_finish(offence))
    }

    fn is_in_use(&self, path: &Path, offence: &Offence, open: &HashSet<PathBuf>) -> bool {
        let has_later_changes =
            self.baseline.watcher.with_changes(|later| later.paths.beneath(path).next().is_some());
        let is_absent = || matches!(self.baseline.files.read(path), Ok(None));
        let mut alive = offence.offenders.iter().filter_map(|&offender| is_busy(offender));
        has_later_changes
            || open.contains(path) && !offence.is_only_metadata()
            || alive.any(|is_busy| is_busy || is_absent())
    }

    fn has_other_writer(&self, top: &Path) -> bool {
        let explained =
            |path| self.offences.get(path).map_or(0, |it: &Offence| it.completed_changes);
        beneath(&self.pending, top).any(|(path, it)| it.completed_changes > explained(path))
    }

    /// Returns the offenders that keep changing `path`.
    fn count_repeats(&mut self, path: &Path, offence: &Offence) -> Vec<ProcessId> {
        if self.repeats.len() > MAX_COUNTED {
            self.repeats.clear();
        }
        let keeps_on = |offender: &ProcessId| {
            let count = self.repeats.entry((*offender, path.into())).or_default();
            *count = count.saturating_add(1);
            *count >= MAX_REPEATS
        };
        offence.offenders.iter().copied().filter(keeps_on).collect()
    }

    /// The changes so far are the offender's or the restore's own. The next round takes in the result.
    pub(super) fn forget_changes(&mut self, top: &Path) {
        let forget = |activity: &mut PathActivity| activity.completed_changes = 0;
        beneath_mut(&mut self.pending, top).for_each(|(_, activity)| forget(activity));
        self.baseline.watcher.with_changes(|later| later.paths.beneath_mut(top).for_each(forget));
        if self.baseline.covers(top) {
            self.pending.entry(top.into()).or_default().deep = true;
        }
        self.due = true;
    }

    pub(super) fn restore(&mut self, path: &Path, offence: Offence) {
        let mut restore = Restore::new(&self.baseline);
        let result = restore.undo(path, &offence.what());
        let Restore { displaced, changed, .. } = restore;
        let Offence { call, doubt, offenders, .. } = offence;
        let mut told = false;
        for (from, aside) in displaced {
            self.keep_displaced(&from, aside, call.clone(), doubt);
            told |= from == path;
        }
        match result {
            Err(error) => {
                self.stop(call.clone(), &offenders);
                self.conflict(path, call, &format!("it cannot be put back: {error}"));
                for (path, entry) in self.baseline.scan([(path, true)]) {
                    self.reject(&path, Some(&entry.node));
                }
                self.rejected.entry(path.into()).or_insert(None);
            }
            Ok(()) if changed && !told => {
                let message = format!("put back {}{}", BytePath::from(path), in_doubt(doubt));
                self.report(ResponseKind::Restored, call, Some(path), None, message);
            }
            Ok(()) => {}
        }
        self.forget_changes(path);
    }

    /// Moves the version of `path` that lies at `aside` to the quarantine, and says so.
    pub(super) fn keep_displaced(
        &mut self,
        path: &Path,
        aside: PathBuf,
        call: Option<CallId>,
        doubt: Option<&str>,
    ) {
        let what = if self.baseline.entries.contains_key(path) { "put back" } else { "took away" };
        let name = BytePath::from(path);
        let (kept, note) = match self.move_to_quarantine(path, &aside) {
            Ok(kept) => (BytePath::from(kept), String::new()),
            Err(error) => (aside.into(), format!(", outside the quarantine: {error}")),
        };
        let whose = if doubt.is_some() {
            "the displaced version, which may be yours,"
        } else {
            "the session's version"
        };
        let message = format!("{what} {name}{}; {whose} is in {kept}{note}", in_doubt(doubt));
        self.report(ResponseKind::Restored, call, Some(path), Some(kept), message);
    }

    /// Returns where it is kept. Work that the session has moved into it, however late, goes back.
    fn move_to_quarantine(&mut self, path: &Path, aside: &Path) -> io::Result<PathBuf> {
        let mut transfer = self.quarantine.begin(path, aside)?;
        while !self.quarantine.advance(&self.baseline.files, &mut transfer)? {
            self.move_back_late_arrivals(path, aside);
        }
        Ok(transfer.kept)
    }

    /// Says that `path` is left as it is, and puts the baseline's version in the quarantine.
    pub(super) fn conflict(&mut self, path: &Path, call: Option<CallId>, why: &str) {
        let mut message =
            format!("left {} as it is, because {why}; check it", BytePath::from(path));
        let old = self.baseline.entries.get(path).map(|entry| &entry.node.kind);
        let kept = match old {
            Some(FileKind::File(contents)) => {
                self.quarantine.keep(path, contents, &self.baseline.copier).ok()
            }
            _ => None,
        };
        let kept = kept.map(BytePath::from);
        if let Some(kept) = &kept {
            message += &format!(" against its last known version in {kept}");
        }
        self.report(ResponseKind::Conflict, call, Some(path), kept, message);
    }
}

fn in_doubt(doubt: Option<&str>) -> String {
    doubt.map(|why| format!(", in doubt, because {why}")).unwrap_or_default()
}
