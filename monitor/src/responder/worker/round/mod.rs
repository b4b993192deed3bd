//! The decisions of one round: which files become the baseline, and which are restored. It does no
//! I/O and reads no clock.
//!
//! **The invariant:** what the session wrote against the policy never becomes the baseline without
//! a reported conflict, and a file is not restored while inotify or its open descriptors show another
//! writer.
//!
//! It rests on the order in which the worker gathers the facts. It first reads the files. It then
//! waits for the session's system calls that are under way, and drains the ring. So each change by
//! the session that the read could have seen is among the offences, unless records were lost.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::offence::Offence;
use crate::records::Op;
use crate::responder::baseline::beneath;
use crate::responder::notify::PathActivity;

/// How many rounds a restore waits for its path to stop changing.
pub(crate) const MAX_POSTPONEMENTS: u32 = 3;

pub(crate) type Offences = BTreeMap<PathBuf, Offence>;

/// How what was read at a path compares with the baseline.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reading {
    pub is_new: bool,
    pub is_empty: bool,
    pub has_new_attributes: bool,
}

impl Reading {
    /// Whether a system call of this kind, if it was under way, can have left what was read. Its
    /// effect shows before inotify tells of it, and before its record gets a time.
    fn may_come_from(self, op: Op) -> bool {
        match op {
            Op::Unlink | Op::Rmdir => false,
            Op::Open => self.is_new && self.is_empty,
            Op::Chmod | Op::Chown | Op::Xattr => self.has_new_attributes,
            Op::Utime => true,
            _ => self.is_new,
        }
    }
}

/// What one reading of the changed files found.
pub(crate) struct Round {
    /// The paths that were read, with what inotify had told of each.
    pub activity: BTreeMap<PathBuf, PathActivity>,
    /// The paths at and beneath those that exist.
    pub present: BTreeMap<PathBuf, Reading>,
    /// The paths that differ from the baseline.
    pub differing: BTreeSet<PathBuf>,
    /// When the reading was over.
    pub read_at: Timestamp,
    pub changed_while_reading: BTreeSet<PathBuf>,
    /// Records were lost before the reading.
    pub after_gap: bool,
    /// inotify dropped events.
    pub overflowed: bool,
}

/// What is known about an offence's path at the moment of deciding on it.
pub(crate) struct Evidence<'a> {
    /// The restore of a directory above it is postponed.
    pub above_waits: bool,
    /// The completed changes at and beneath it that no round has read yet.
    pub later_changes: u32,
    pub written_by_others: &'a [PathBuf],
    /// Whether it has contents, and not those of the baseline.
    pub has_new_bytes: &'a dyn Fn() -> bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Restore,
    /// Decide again in the next round.
    Postpone,
    /// Leave the file as it is, and report this reason.
    Conflict(&'static str),
}

impl Round {
    /// The paths whose state, as it was read, becomes the baseline. `later_changes` counts the
    /// completed changes at and beneath a path since the reading.
    pub(crate) fn adoptable(
        &self,
        offences: &Offences,
        later_changes: impl Fn(&Path) -> u32,
    ) -> BTreeSet<&PathBuf> {
        let may_adopt = |path: &Path| {
            let above = path.ancestors().filter_map(|above| offences.get(above));
            let is_present = self.present.contains_key(path);
            match above.min_by_key(|offence| offence.time) {
                // A directory that has gone stays in the baseline while a restore beneath needs it.
                None => is_present || beneath(offences, path).next().is_none(),
                // The offence may have moved it away, and an allowed `mkdir` be the later change.
                Some(_) if !is_present => false,
                Some(offence) => self.was_read_before(path, offence, &later_changes),
            }
        };
        let paths = self.differing.iter().chain(self.present.keys()).chain(self.activity.keys());
        paths.filter(|path| may_adopt(path)).collect()
    }

    /// Whether the reading of `path` shows nothing of `offence`.
    ///
    /// A later time is not enough: see [`Reading::may_come_from`]. Also the last writer must have
    /// closed the file, or else inotify must have reported as many changes after the reading as the
    /// offence has, with no write under way before it.
    fn was_read_before(
        &self,
        path: &Path,
        offence: &Offence,
        later_changes: impl Fn(&Path) -> u32,
    ) -> bool {
        let PathActivity { closed, writing, .. } =
            self.activity.get(path).copied().unwrap_or_default();
        let reading = self.present.get(path).copied().unwrap_or_default();
        offence.time > self.read_at
            && !offence.ops.iter().any(|&op| reading.may_come_from(op))
            && !self.changed_while_reading.contains(path)
            && (closed || !writing && later_changes(path) >= offence.count)
    }

    pub(crate) fn answer(&self, path: &Path, offence: &Offence, evidence: &Evidence<'_>) -> Answer {
        // A gap casts no doubt on a path that was found unchanged after it and before the offence.
        let was_whole =
            offence.time > self.read_at && !self.differing.iter().any(|it| it.starts_with(path));
        let lost = self.overflowed || self.after_gap && !was_whole;
        let still_changing = evidence.later_changes > 0 && offence.postponed < MAX_POSTPONEMENTS;
        if !lost && (evidence.above_waits || still_changing) {
            Answer::Postpone
        } else if offence.doubtful {
            Answer::Conflict("it is not certain that this is the file that was changed")
        } else if lost {
            Answer::Conflict("records were lost")
        } else if evidence.written_by_others.iter().any(|other| other.starts_with(path))
            // inotify merges two closes in a row, so counting changes can miss another writer.
            || offence.wrote_nothing && (evidence.has_new_bytes)()
        {
            Answer::Conflict("another writer was at it too")
        } else {
            Answer::Restore
        }
    }
}

/// The paths with more completed changes than their offences account for.
pub(crate) fn unexplained<'a>(
    activity: &'a BTreeMap<PathBuf, PathActivity>,
    offences: &Offences,
) -> impl Iterator<Item = &'a PathBuf> {
    let explained = |path| offences.get(path).map_or(0, |it: &Offence| it.completed_changes);
    activity.iter().filter(move |&(path, it)| it.completed_changes > explained(path)).map(|it| it.0)
}

#[cfg(test)]
mod tests;
