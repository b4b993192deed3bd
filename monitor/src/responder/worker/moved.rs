//! Finds the guarded paths that came inside a moved directory, which the kernel cannot see.

use std::mem;

use super::Worker;
use super::offence::Offence;
use crate::correlator::Move;
use crate::records::{Effect, Op};
use crate::responder::{Report, Setup};
use crate::sys::{BytePath, ProcessRoot};

impl Worker {
    /// Makes an offence of each forbidden path that the moves so far have brought.
    pub(super) fn search_moves(&mut self) {
        for moved in mem::take(&mut self.moves) {
            match self.search(&moved.to) {
                Ok(found) => found.into_iter().for_each(|path| self.note_match(&moved, path)),
                Err(error) => {
                    let (write, dir, why) = (moved.write, moved.to, format!("{error:#}"));
                    (self.setup.report)(Report::Unsearched { write, dir, why });
                }
            }
        }
    }

    fn search(&self, path: &BytePath) -> anyhow::Result<Vec<BytePath>> {
        if !self.baseline.files.read(path)?.is_some_and(|it| it.is_dir()) {
            return Ok(Vec::new());
        }
        let Setup { rules, owner, root_pid, .. } = &self.setup;
        ProcessRoot::of(*root_pid)?.enter(owner, || rules.matches_beneath(path))
    }

    fn note_match(&mut self, Move { time, write, to, table }: &Move, path: BytePath) {
        if table.allows(path.as_bytes(), Effect::Entry, false, *time) {
            self.pending.entry(path.to_path_buf()).or_default().deep = true;
            return;
        }
        let from = if *to == write.path { write.to.as_ref().unwrap_or(to) } else { &write.path };
        let before = path.strip_prefix(to).map(|rest| from.join(rest)).ok();
        // It may have been guarded where it was, too.
        let before = before.filter(|it| self.baseline.entries.contains_key(it));
        for changed in [path.to_path_buf()].into_iter().chain(before).filter(|_| self.setup.restore)
        {
            let offence = self
                .offences
                .entry(changed)
                .or_insert_with(|| Offence::new(*time, write.call.clone()));
            offence.add(Op::Rename, None, None);
        }
        (self.setup.report)(Report::MovedIn { write: write.clone(), path });
    }
}
