//! Finds the guarded paths that came inside a moved directory, which the kernel cannot see.

use std::mem;

use super::Worker;
use super::offence::Offence;
use crate::correlator::Move;
use crate::records::{Effect, Op};
use crate::responder::Report;
use crate::sys::{BytePath, ProcessRoot};

impl Worker {
    /// Makes an offence of each forbidden path that the moves so far have brought.
    pub(super) fn search_moves(&mut self) {
        for moved in mem::take(&mut self.moves) {
            if !self
                .baseline
                .files
                .read(&moved.to, 0)
                .is_ok_and(|it| it.is_some_and(|it| it.is_dir()))
            {
                continue;
            }
            let setup = &self.setup;
            let (rules, dir) = (&*setup.rules, &moved.to);
            let root = ProcessRoot::of(setup.root_pid);
            match root.and_then(|root| root.enter(&setup.owner, || rules.matches_beneath(dir))) {
                Ok(found) => found.into_iter().for_each(|path| self.note_match(&moved, path)),
                Err(error) => self.conflict(dir, moved.write.call.clone(), &format!("{error:#}")),
            }
        }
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
            offence.add(Op::Rename, false, None);
        }
        (self.setup.report)(Report::MovedIn { write: write.clone(), path });
    }
}
