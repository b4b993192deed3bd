//! Takes the programs' events into each user's queue, and out of it as records.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Kernel;
use crate::records::Record;
use crate::sys::Account;

/// How far each of some queues must get.
pub(crate) type Positions = Vec<(Account, u64)>;

impl Kernel {
    /// Moves every event up to this moment into its user's queue. It ends even while writers go on, and
    /// returns their number.
    pub(crate) fn fetch(&mut self) -> usize {
        let skipped = || {
            let skipped = self.misses.take_new();
            self.unread_skips.extend(&skipped);
            skipped
        };
        self.processes.sweep(|pid| self.maps.processes.get(pid).is_some());
        self.ring.fetch(&mut self.maps, &mut self.sessions, skipped)
    }

    /// Where the fetched events end that concern the sessions of `account`.
    pub(crate) fn ends(&self, account: Account) -> Positions {
        let queues = self.sessions.queues_of(account).into_iter();
        queues.filter_map(|it| Some((it, self.ring.queues.get(&it)?.end()))).collect()
    }

    pub(crate) fn has_reached(&self, positions: &Positions) -> bool {
        positions
            .iter()
            .all(|(it, end)| self.ring.queues.get(it).is_none_or(|it| it.position() >= *end))
    }

    /// The queues that have events.
    pub(crate) fn waiting(&self) -> impl Iterator<Item = Account> {
        self.ring.queues.iter().filter(|(_, it)| it.behind_since().is_some()).map(|(&it, _)| it)
    }

    /// The time of the earliest event that concerns the sessions of `account`, and is still in a queue.
    pub(crate) fn behind_since(&self, account: Account) -> Option<Timestamp> {
        self.waiting().next()?;
        let queues = self.sessions.queues_of(account).into_iter();
        queues.filter_map(|it| self.ring.queues.get(&it)?.behind_since()).min()
    }

    /// Hands over, in order, the write, process and loss records of one queue, up to a position or a time.
    pub(crate) fn decode(
        &mut self,
        queue: Account,
        until: (u64, Instant),
        sink: &mut impl FnMut(Record),
    ) {
        if let Some(queue) = self.ring.queues.get_mut(&queue) {
            queue.decode(until, &mut self.sessions, &mut self.processes, sink);
        }
    }

    /// The same for all that has happened up to this moment. Returns the number of records.
    pub(crate) fn drain(&mut self, sink: &mut dyn FnMut(Record)) -> usize {
        self.fetch();
        let mut count = 0;
        while let Some(queue) = { self.waiting().next() } {
            self.decode(
                queue,
                (u64::MAX, Instant::now() + Duration::from_secs(1)),
                &mut |record| {
                    count += 1;
                    sink(record);
                },
            );
        }
        count
    }

    /// The skipped runs that fetches have found since the last call, by program.
    pub(crate) fn take_skips(&mut self) -> Vec<(&'static str, u64)> {
        std::mem::take(&mut self.unread_skips)
    }
}
