//! Reads the ring into the users' queues, and accounts for what did not get into either.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use jiff::Timestamp;
use monitor_common::event::{Head, kind};
use monitor_common::maps::RING_BYTES;
use rustix::time::{ClockId, clock_gettime};

use super::losses::LossCounts;
use super::maps::{Maps, split};
use super::misses::follows_processes;
use super::queue::{Item, Queue};
use super::sessions::KernelSessions;
use crate::sys::Account;

/// If the wall clock is further off than this, it has been set.
const MAX_CLOCK_DRIFT_NANOS: u64 = 50_000_000;

/// The daemon's end of the ring.
pub(super) struct Ring {
    events: RingBuf<MapData>,
    pub queues: BTreeMap<Account, Queue>,
    epoch: u64,
    /// The losses of all sessions that have been read.
    read: LossCounts,
}

impl Ring {
    pub(crate) fn new(events: RingBuf<MapData>) -> Self {
        Self { events, queues: BTreeMap::new(), epoch: 0, read: LossCounts::default() }
    }

    /// The Unix time of the boot, in nanoseconds. It holds still unless the clock is set, so the
    /// times of records keep their order.
    pub(crate) fn epoch(&mut self) -> u64 {
        let sample = || {
            let wall = nanoseconds(ClockId::Realtime);
            wall.saturating_sub(nanoseconds(ClockId::Boottime))
        };
        if sample().abs_diff(self.epoch) > MAX_CLOCK_DRIFT_NANOS {
            // A delay between the two readings only ever makes a sample smaller.
            self.epoch = (0..3).map(|_| sample()).max().unwrap_or_default();
        }
        self.epoch
    }

    /// Queues every event up to this moment, and then the losses, with the runs that were `skipped`.
    /// Returns the number of events.
    pub(super) fn fetch(
        &mut self,
        maps: &mut Maps,
        sessions: &mut KernelSessions,
        skipped: impl FnOnce() -> Vec<(&'static str, u64)>,
    ) -> usize {
        let (epoch, until) = (self.epoch(), nanoseconds(ClockId::Boottime));
        let (mut count, mut bytes, mut has_dropped) = (0, 0, false);
        while let Some(event) = self.events.next() {
            let Some((head, _)) = split::<Head>(&event) else { continue };
            let time = Timestamp::from_microsecond(((epoch + head.time) / 1000).cast_signed());
            (count, bytes) = (count + 1, bytes + event.len());
            if let Some(session) = sessions.get(head.session)
                && let Some(queue) = self.queues.get_mut(&session.queue)
                && !queue.push_event(time.unwrap_or_default(), &event)
            {
                session.losses.overflow.add(head.kind == kind::WRITE, 1);
                has_dropped = true;
            }
            // Stop at the time of the call, or busy writers could keep this loop going for ever.
            if head.time > until {
                break;
            }
        }
        if bytes > RING_BYTES as usize / 4 {
            maps.reserve.retain(|_| false);
        }
        // Slot 0 counts for all sessions.
        let (totals, skipped) = (LossCounts::from(maps.slot(0)), skipped());
        let has_overflowed = std::mem::replace(&mut self.read, totals) != totals;
        if !(has_overflowed || has_dropped || !skipped.is_empty()) {
            return count;
        }
        for (&id, session) in &mut sessions.by_id {
            if has_overflowed {
                session.losses.count(maps.slot(session.entry.slot).into());
            }
            for &(program, runs) in &skipped {
                session.losses.skipped.add(!follows_processes(program), runs);
            }
            if let Some(queue) =
                self.queues.get_mut(&session.queue).filter(|_| session.losses.need_place())
            {
                queue.push(Item::Losses(id));
            }
        }
        count
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec.cast_unsigned() * 1_000_000_000 + time.tv_nsec.cast_unsigned()
}
