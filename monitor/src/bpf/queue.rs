//! One user's events, on their way from the ring to the records.
//!
//! Copying an event out of the ring is quick, and all that follows can be slow. So each user has a
//! queue: one who floods, or whose files hang, fills and waits in their own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use monitor_common::event::Head;

use super::events::{self, Unfinished};
use super::maps::split;
use super::processes::ProcessCache;
use super::sessions::KernelSessions;
use crate::records::{Body, Process, Record};
use crate::sys::budget::{Budget, Charge, Resource};

/// What an event costs beside its bytes.
const ITEM_BYTES: usize = size_of::<(Timestamp, Item)>() + 16;
/// The clock is read after so many events.
const EVENTS_PER_CHECK: u64 = 8;
/// An empty queue keeps room for so many.
const KEPT_ITEMS: usize = 1024;

pub(super) enum Item {
    Event(Box<[u8]>),
    /// A process that was there before its session.
    Seen {
        session: u32,
        execs: u16,
        process: Box<Process>,
    },
    /// The place for the losses of this session that are not reported yet.
    Losses(u32),
}

pub(super) struct Queue {
    items: VecDeque<(Timestamp, Item)>,
    /// It comes before all of `items`.
    unfinished: Option<Unfinished>,
    /// How many items have been taken, and the time of the last.
    taken: (u64, Timestamp),
    memory: Charge,
}

impl Queue {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        let memory = budget.open(Resource::Events);
        Self { items: VecDeque::new(), unfinished: None, taken: (0, Timestamp::now()), memory }
    }

    /// False if there is no room.
    pub(super) fn push_event(&mut self, time: Timestamp, event: &[u8]) -> bool {
        let fits = self.memory.add(ITEM_BYTES + event.len()).is_ok();
        self.items.extend(fits.then(|| (time, Item::Event(event.into()))));
        fits
    }

    pub(super) fn push(&mut self, item: Item) {
        self.items.push_back((Timestamp::now(), item));
    }

    /// How many items have been added.
    pub(super) fn end(&self) -> u64 {
        self.taken.0 + self.items.len() as u64
    }

    /// How many have become records.
    pub(super) fn position(&self) -> u64 {
        self.taken.0 - u64::from(self.unfinished.is_some())
    }

    /// The time up to which its events have become records, unless they all have.
    pub(super) fn behind_since(&self) -> Option<Timestamp> {
        (self.position() < self.end()).then_some(self.taken.1)
    }

    /// Hands records to `sink` until it reaches the position `end` or the time `until`.
    pub(super) fn decode(
        &mut self,
        (end, until): (u64, Instant),
        sessions: &mut KernelSessions,
        processes: &mut ProcessCache,
        sink: &mut impl FnMut(Record),
    ) {
        while self.position() < end {
            if let Some(unfinished) = self.unfinished.take() {
                self.unfinished = unfinished.finish(until, sessions, processes, sink);
            } else if let Some((time, item)) = self.items.pop_front() {
                self.taken = (self.taken.0 + 1, time);
                self.take(time, item, sessions, processes, sink);
                if !self.taken.0.is_multiple_of(EVENTS_PER_CHECK) {
                    continue;
                }
            } else {
                break;
            }
            if Instant::now() >= until {
                break;
            }
        }
        if self.items.is_empty() {
            self.items.shrink_to(KEPT_ITEMS);
        }
    }

    fn take(
        &mut self,
        time: Timestamp,
        item: Item,
        sessions: &mut KernelSessions,
        processes: &mut ProcessCache,
        sink: &mut impl FnMut(Record),
    ) -> Option<()> {
        match item {
            Item::Event(event) => {
                self.memory.release(ITEM_BYTES + event.len());
                let (head, _) = split::<Head>(&event)?;
                sessions.get(head.session)?;
                self.unfinished = events::decode(&event, &head, time, sessions, processes, sink);
            }
            Item::Seen { session, execs, process } => {
                let name = sessions.get(session)?.name.clone();
                processes.insert(
                    process.id,
                    execs,
                    process.exe.clone().unwrap_or_default(),
                    session,
                );
                sink(Record::new(time, name, Body::Process(*process)));
            }
            Item::Losses(id) => {
                let session = sessions.get(id)?;
                let (name, [own, skipped]) = (session.name.clone(), session.losses.take());
                own.into_iter().for_each(|loss| sessions.deliver(id, time, Body::Loss(loss), sink));
                // Each session is told of these for itself.
                skipped
                    .into_iter()
                    .for_each(|it| sink(Record::new(time, name.clone(), Body::Loss(it))));
            }
        }
        Some(())
    }
}
