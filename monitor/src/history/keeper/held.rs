//! The files that a session holds open or mapped. Its writes to those leave no record, so until it
//! lets go, each change to one is taken for its own.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::{Path, PathBuf};

use super::work::{Author, Authors, Queue, Work};
use crate::files::{LOOKS, held_by};

#[derive(Default)]
pub(super) struct HeldFiles {
    /// Who opened each, and how many closes inotify has yet to tell of.
    held: HashMap<PathBuf, (Authors, u32)>,
    /// What the sessions' processes held at the last look.
    open: HashSet<PathBuf>,
    /// The files of the last pass that are no longer held, and how many closes may yet be told of.
    closing: HashMap<PathBuf, u32>,
    /// The same of this pass.
    closing_next: HashMap<PathBuf, u32>,
    /// A file was renamed while open, so its close is told of under its new name.
    has_open_rename: bool,
}

impl HeldFiles {
    /// Adds every held file to `queue`. A write through a mapping shows in no other way.
    pub(super) fn enqueue(&self, queue: &mut Queue) {
        self.held.keys().for_each(|path| queue.at(path.clone()).forced = true);
    }

    /// Finds out what is held, unless every open in `queue` was closed again. This must come before
    /// the files are read: what is not held now has all that the session will write to it.
    pub(super) fn begin_pass(&mut self, queue: &Queue, sessions: &[Author]) {
        self.closing = mem::take(&mut self.closing_next);
        let unclosed: Vec<_> = (queue.iter())
            .filter(|(path, work)| {
                work.opened && work.seen < work.recorded || self.held.contains_key(*path)
            })
            .collect();
        let may_move_held = !self.held.is_empty() && queue.iter().any(|(_, work)| work.deep);
        if !unclosed.is_empty() || may_move_held {
            let sessions: Vec<_> = sessions.iter().map(|it| &it.member.processes).collect();
            self.open = held_by(&sessions, |found| {
                let missing = unclosed.iter().filter(|(path, _)| !found.contains(*path));
                let may_have_moved =
                    may_move_held && self.held.keys().any(|it| !found.contains(it));
                let looks = missing.map(|(path, work)| self.looks_for(path, work));
                looks.chain(may_have_moved.then_some(LOOKS)).max().unwrap_or(1)
            });
        } else {
            self.open.retain(|path| self.held.contains_key(path));
        }
        self.has_open_rename = unclosed.iter().any(|(_, work)| work.renamed);
    }

    /// How often to look for `path` before it counts as closed. A held file risks a miss in every pass.
    fn looks_for(&self, path: &Path, work: &Work) -> usize {
        match work.seen < self.expected(path, work) {
            true if self.held.contains_key(path) => 4 * LOOKS,
            true => LOOKS,
            false => 1,
        }
    }

    /// Forgets the closes that may never be told of, as in a directory that was not watched yet.
    pub(super) fn forget_closes(&mut self) {
        self.closing_next.clear();
    }

    pub(super) fn holder(&self, path: &Path) -> Option<Work> {
        let (authors, _) = self.held.get(path)?;
        Some(Work { authors: authors.clone(), ..Work::default() })
    }

    /// Whether the sessions can have caused what inotify told of `path` after `work`, with no record.
    pub(super) fn explains(&self, path: &Path, work: &Work, later: Option<&Work>) -> bool {
        let unseen = self.expected(path, work).saturating_sub(work.seen);
        // A close is told of only after the descriptor has gone, so the last write can be heard alone.
        self.is_open(path) || later.is_some_and(|later| later.seen.max(1) <= unseen)
    }

    fn is_open(&self, path: &Path) -> bool {
        self.open.contains(path)
    }

    /// Whether inotify has counted more changes at `path` than the sessions can have made.
    pub(super) fn shows_other_writer(&self, path: &Path, work: &Work) -> bool {
        let spare = self.late_closes(path) + u32::from(work.renamed && self.has_open_rename);
        let still_open =
            u32::from(self.is_open(path) && (work.opened || self.held.contains_key(path)));
        work.is_recorded()
            && work.seen > (self.expected(path, work) + spare).saturating_sub(still_open)
    }

    /// What the records account for in `work`, if its counts are compared in a later pass. The late
    /// closes that it has seen are forgotten by then.
    pub(super) fn recorded_for_later(&self, path: &Path, work: &Work) -> u32 {
        work.recorded.saturating_add(self.late_closes(path).min(work.seen))
    }

    fn late_closes(&self, path: &Path) -> u32 {
        self.closing.get(path).copied().unwrap_or(0)
    }

    fn expected(&self, path: &Path, work: &Work) -> u32 {
        work.recorded.saturating_add(self.held.get(path).map_or(0, |(_, closes)| *closes))
    }

    /// Takes note that the reading of `path` has been stored.
    pub(super) fn settle(&mut self, path: &Path, work: &Work) {
        let closes = self.expected(path, work).saturating_sub(work.seen);
        let holder = self.held.remove(path).map(|(authors, _)| authors);
        let may_hold = holder.is_some() || work.is_recorded() && (work.opened || work.renamed);
        if may_hold && self.is_open(path) {
            let holder = holder.unwrap_or_else(|| work.authors.clone());
            self.held.insert(path.into(), (holder, closes.max(1)));
        } else if may_hold && closes > 0 {
            self.closing_next.insert(path.into(), closes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_close_that_is_still_due_explains_itself_and_the_write_before_it() {
        let explains = |[recorded, seen, later]: [u32; 3]| {
            let work = Work { recorded, seen, opened: true, ..Work::default() };
            let later = Work { seen: later, ..Work::default() };
            HeldFiles::default().explains(Path::new("/p/log"), &work, Some(&later))
        };
        assert!(explains([3, 2, 0]) && explains([3, 2, 1]));
        assert!(!explains([3, 2, 2]) && !explains([3, 3, 0]) && !explains([3, 3, 1]));
    }
}
