//! Reads the ring, and accounts for what did not get into it.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};
use jiff::Timestamp;
use monitor_common::event::Head;
use rustix::time::{ClockId, clock_gettime};

use super::events;
use super::maps::{Maps, split};
use super::processes::Processes;
use super::sessions::KernelSessions;
use crate::records::{Body, Loss, LossCause, Process, Record};

/// The wall clock is taken to have been set when it is this many nanoseconds off.
const CLOCK_STEP: u64 = 50_000_000;

/// The daemon's end of the ring.
pub(crate) struct Ring {
    events: RingBuf<MapData>,
    pub processes: Processes,
    /// Processes that were there before their session, with its number and when they were found.
    seen: Vec<(u32, Timestamp, Process)>,
    epoch: u64,
    /// The losses of all sessions, and the runs of the sensor skipped, that have been reported.
    reported: [u64; 3],
}

impl Ring {
    pub(crate) fn new(events: RingBuf<MapData>) -> Self {
        Self {
            events,
            processes: Processes::default(),
            seen: Vec::new(),
            epoch: 0,
            reported: [0; 3],
        }
    }

    /// The Unix time of the boot, in nanoseconds. It holds still unless the clock is set, so the
    /// times of records keep their order.
    pub(crate) fn epoch(&mut self) -> u64 {
        let sample = || {
            let wall = nanoseconds(ClockId::Realtime);
            wall.saturating_sub(nanoseconds(ClockId::Boottime))
        };
        if sample().abs_diff(self.epoch) > CLOCK_STEP {
            // A delay between the two readings only ever makes a sample smaller.
            self.epoch = (0..3).map(|_| sample()).max().unwrap_or_default();
        }
        self.epoch
    }

    /// Puts a `seen` record before whatever the process does next.
    pub(crate) fn introduce(&mut self, session: u32, execs: u16, process: Process) {
        self.processes.insert(process.id, execs, process.exe.clone().unwrap_or_default(), session);
        self.seen.push((session, Timestamp::now(), process));
    }

    pub(crate) fn drain(&mut self, sessions: &mut KernelSessions, sink: &mut impl FnMut(Record)) {
        for (number, time, process) in self.seen.drain(..) {
            if let Some(session) = sessions.get(number) {
                sink(Record::new(time, session.name.clone(), Body::Process(process)));
            }
        }
        let (epoch, until) = (self.epoch(), nanoseconds(ClockId::Boottime));
        while let Some(event) = self.events.next() {
            let Some((head, _)) = split::<Head>(&event) else { continue };
            let time = Timestamp::from_microsecond(((epoch + head.time) / 1000).cast_signed());
            if sessions.get(head.session).is_some() {
                let known = (&mut *sessions, &mut self.processes);
                events::decode(&event, &head, time.unwrap_or_default(), known, sink);
            }
            if head.time > until {
                break;
            }
        }
    }

    /// Gives each session a `loss` record for what it has lost since the last one.
    pub(crate) fn report_losses(
        &mut self,
        maps: &Maps,
        skipped: u64,
        sessions: &mut KernelSessions,
        sink: &mut impl FnMut(Record),
    ) {
        let all = maps.slot(0);
        let totals = [all.lost_writes, all.lost_processes, skipped];
        if totals == self.reported {
            return;
        }
        // Whose calls were skipped is not known, nor whether they changed anything.
        let anyone = std::mem::replace(&mut self.reported, totals)[2] != skipped;
        let mut losses = Vec::new();
        for (&number, session) in &mut sessions.0 {
            let slot = maps.slot(session.entry.slot);
            let now = [slot.lost_writes, slot.lost_processes];
            let before = std::mem::replace(&mut session.reported, now);
            if now != before || anyone {
                losses.push((number, now[0] - before[0], now[1] - before[1]));
            }
        }
        for (number, count, processes) in losses {
            let loss = Loss { count, processes, cause: LossCause::Overflow, since: None };
            sessions.deliver(number, Timestamp::now(), Body::Loss(loss), sink);
        }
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
