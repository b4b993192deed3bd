//! Reads the ring, and accounts for what did not get into it.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use jiff::Timestamp;
use monitor_common::event::Head;
use rustix::time::{ClockId, clock_gettime};

use super::events;
use super::maps::{Maps, split};
use super::misses::follows_processes;
use super::processes::ProcessCache;
use super::sessions::{KernelSessions, LossCounts};
use crate::records::{Body, Loss, LossCause, Process, Record};

/// If the wall clock is further off than this, it has been set.
const MAX_CLOCK_DRIFT_NANOS: u64 = 50_000_000;

/// The daemon's end of the ring.
pub(crate) struct Ring {
    events: RingBuf<MapData>,
    pub processes: ProcessCache,
    /// Processes that were there before their session, and are not recorded yet.
    seen: Vec<SeenProcess>,
    epoch: u64,
    /// The losses of all sessions that have been reported.
    reported: LossCounts,
}

struct SeenProcess {
    session: u32,
    time: Timestamp,
    process: Process,
}

impl Ring {
    pub(crate) fn new(events: RingBuf<MapData>) -> Self {
        Self {
            events,
            processes: ProcessCache::default(),
            seen: Vec::new(),
            epoch: 0,
            reported: LossCounts::default(),
        }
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

    /// Puts a `seen` record before whatever the process does next.
    pub(crate) fn add_seen(&mut self, session: u32, execs: u16, process: Process) {
        self.processes.insert(process.id, execs, process.exe.clone().unwrap_or_default(), session);
        self.seen.push(SeenProcess { session, time: Timestamp::now(), process });
    }

    pub(crate) fn drain(&mut self, sessions: &mut KernelSessions, sink: &mut impl FnMut(Record)) {
        for SeenProcess { session, time, process } in self.seen.drain(..) {
            if let Some(session) = sessions.get(session) {
                sink(Record::new(time, session.name.clone(), Body::Process(process)));
            }
        }
        let (epoch, until) = (self.epoch(), nanoseconds(ClockId::Boottime));
        while let Some(event) = self.events.next() {
            let Some((head, _)) = split::<Head>(&event) else { continue };
            let time = Timestamp::from_microsecond(((epoch + head.time) / 1000).cast_signed());
            if sessions.get(head.session).is_some() {
                let time = time.unwrap_or_default();
                events::decode(&event, &head, time, sessions, &mut self.processes, sink);
            }
            // Stop at the time of the call, or busy writers could keep this loop going for ever.
            if head.time > until {
                break;
            }
        }
    }

    /// Gives each session a `loss` record for what it has lost since the last one.
    pub(crate) fn report_losses(
        &mut self,
        maps: &Maps,
        sessions: &mut KernelSessions,
        sink: &mut impl FnMut(Record),
    ) {
        // Slot 0 counts for all sessions.
        let totals = LossCounts::from(maps.slot(0));
        if totals == self.reported {
            return;
        }
        self.reported = totals;
        let mut losses = Vec::new();
        for (&id, session) in &mut sessions.by_id {
            let now = LossCounts::from(maps.slot(session.entry.slot));
            let before = std::mem::replace(&mut session.reported, now);
            if now != before {
                let loss = Loss {
                    count: now.writes - before.writes,
                    processes: now.processes - before.processes,
                    cause: LossCause::Overflow,
                    since: None,
                };
                losses.push((id, loss));
            }
        }
        for (id, loss) in losses {
            sessions.deliver(id, Timestamp::now(), Body::Loss(loss), sink);
        }
    }
}

/// Gives a `loss` record for the `skipped` runs to every session, since they may have been anyone's.
pub(crate) fn report_skips(
    skipped: &[(&str, u64)],
    sessions: &KernelSessions,
    sink: &mut impl FnMut(Record),
) {
    if skipped.is_empty() {
        return;
    }
    let mut loss = Loss { count: 0, processes: 0, cause: LossCause::Skipped, since: None };
    for &(program, runs) in skipped {
        *(if follows_processes(program) { &mut loss.processes } else { &mut loss.count }) += runs;
    }
    for session in sessions.by_id.values() {
        sink(Record::new(Timestamp::now(), session.name.clone(), Body::Loss(loss.clone())));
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
