//! Returns to its place the work that the session has moved into a guarded one.

use std::path::Path;

use super::Worker;
use super::offence::Arrival;
use crate::files::wait_for_threads;
use crate::records::{Response, ResponseKind};
use crate::responder::Report;
use crate::sys::{BytePath, is_temporary};

impl Worker {
    /// Undoes the arrivals at the paths that `is_due` accepts, the latest first.
    pub(super) fn move_back(&mut self, is_due: impl Fn(&Path) -> bool) {
        let due: Vec<_> = self.arrivals.extract_if(.., |it| is_due(&it.to)).collect();
        for arrival in due.into_iter().rev() {
            if self.try_move_back(&arrival.from, &arrival.to) == Some(true) {
                self.report_moved_back(arrival);
            }
        }
    }

    /// The same for what arrived in the directory `dir` as that was moved to `aside`, or since. Its
    /// record may have come too late for this round, and may have either name.
    pub(super) fn move_back_late_arrivals(&mut self, dir: &Path, aside: &Path) {
        wait_for_threads(self.setup.members().threads());
        self.drain();
        let is_inside = |it: &mut Arrival| {
            [dir, aside].iter().any(|top| it.to != *top && it.to.starts_with(top))
        };
        for arrival in Vec::from_iter(self.arrivals.extract_if(.., is_inside)).into_iter().rev() {
            let now_at =
                arrival.to.strip_prefix(dir).map_or(arrival.to.clone(), |it| aside.join(it));
            if self.try_move_back(&arrival.from, &now_at) == Some(true) {
                let to = arrival.to.clone();
                self.report_moved_back(arrival);
                // Or the next round would find nothing there, and call the move harmless.
                self.offences.remove(&to);
                (self.setup.report)(Report::Answered(to.into()));
            }
        }
    }

    fn report_moved_back(&self, Arrival { from, to }: Arrival) {
        let call = self.offences.get(&to).and_then(|it| it.call.clone());
        let (path, from) = (BytePath::from(to), BytePath::from(from));
        self.record(Response {
            action: ResponseKind::Restored,
            message: format!("moved {path} back to {from}"),
            call,
            path: Some(path),
            quarantine: None,
            moved_to: Some(from),
            through: None,
        });
    }

    /// Whatever stays where it is, the restore then takes to the quarantine.
    fn try_move_back(&self, from: &Path, to: &Path) -> Option<bool> {
        let files = &self.baseline.files;
        let (arrived, left) = (files.read(to).ok()??, files.read(from).ok()?);
        let known = self.baseline.entries.get(to).map(|entry| &entry.node);
        if let Some(left) = left {
            let were_exchanged = left.is_dir() && known?.inode == left.inode;
            return Some(were_exchanged && files.exchange(to, from).is_ok());
        }
        // A file that the session made in order to replace a guarded one is no work of its own.
        let is_work = known.is_none()
            || arrived.is_dir()
            || arrived.born.is_some_and(|born| born < self.started);
        let may_return = !is_temporary(from.as_os_str().as_encoded_bytes())
            && (!self.baseline.covers(from)
                || self.offences.contains_key(from) && !self.is_unknown(from));
        Some(is_work && may_return && files.rename_to_free(to, from).is_ok())
    }

    /// Whether the session made the guarded `path` itself, and moved nothing there.
    fn is_unknown(&self, path: &Path) -> bool {
        !self.baseline.entries.contains_key(path)
            && self.offences.get(path).is_none_or(|it| it.other.len() <= 1)
    }
}
