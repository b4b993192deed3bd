//! What one session has lost on the way from the kernel programs.

use std::mem;

use monitor_common::maps::Slot;

use crate::records::{Loss, LossCause};

/// Numbers of events.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LossCounts {
    pub writes: u64,
    pub processes: u64,
}

impl From<Slot> for LossCounts {
    fn from(slot: Slot) -> Self {
        Self { writes: slot.lost_writes, processes: slot.lost_processes }
    }
}

impl LossCounts {
    pub(super) fn add(&mut self, is_write: bool, count: u64) {
        *(if is_write { &mut self.writes } else { &mut self.processes }) += count;
    }

    fn take(&mut self, cause: LossCause) -> Option<Loss> {
        let Self { writes, processes } = mem::take(self);
        (writes + processes > 0).then_some(Loss { count: writes, processes, cause, since: None })
    }
}

#[derive(Default)]
pub(crate) struct Losses {
    /// What did not fit in the ring, or in its queue, and has no record yet.
    pub(super) overflow: LossCounts,
    /// The same for the runs that the kernel skipped, which may have been anyone's.
    pub(super) skipped: LossCounts,
    /// The programs' counters, as they were last read.
    read: LossCounts,
    is_queued: bool,
}

impl Losses {
    /// Takes the programs' counters.
    pub(super) fn count(&mut self, now: LossCounts) {
        let before = mem::replace(&mut self.read, now);
        self.overflow.writes += now.writes - before.writes;
        self.overflow.processes += now.processes - before.processes;
    }

    /// Whether there are any that have no place in the queue yet. The caller gives them one.
    pub(super) fn need_place(&mut self) -> bool {
        let has_any = [self.overflow, self.skipped] != [LossCounts::default(); 2];
        has_any && !mem::replace(&mut self.is_queued, true)
    }

    /// The records of the overflow and of the skipped runs.
    pub(super) fn take(&mut self) -> [Option<Loss>; 2] {
        self.is_queued = false;
        [self.overflow.take(LossCause::Overflow), self.skipped.take(LossCause::Skipped)]
    }
}
