//! Puts records out in order: gives each its own time, and folds runs of identical writes.

use jiff::{SignedDuration, Timestamp};

use crate::records::{Body, Record, Write};

/// How long a write waits for identical ones.
const HOLD: SignedDuration = SignedDuration::from_millis(10);
/// A record that is earlier than this, in microseconds, means that the clock was set back.
const MAX_SKEW: i64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Stream {
    /// The input has been through a stream before, so it is left as it is.
    pub replay: bool,
    held: Option<Record>,
    /// The time of the latest record, in microseconds.
    latest: i64,
}

impl Stream {
    /// Moves `time` just past that of the record before it. Processors and the socket overtake each
    /// other by microseconds, and `reconcile` must get the order of the live run from times alone.
    pub(crate) fn stamp(&mut self, time: Timestamp) -> Timestamp {
        let own = time.as_microsecond();
        if self.replay || own > self.latest || self.latest - own > MAX_SKEW {
            self.latest = own;
            return time;
        }
        self.latest += 1;
        Timestamp::from_microsecond(self.latest).unwrap_or(time)
    }

    pub(crate) fn push(&mut self, mut record: Record, out: &mut Vec<Record>) {
        if let Some(Record { time, body: Body::Write(held), .. }) = &mut self.held
            && let Body::Write(write) = &mut record.body
            && record.time.duration_since(*time) < HOLD
            && let Some(sum) = held.count.checked_add(write.count)
            && is_repeat(held, write)
        {
            held.count = sum;
            return;
        }
        self.release(out);
        if matches!(record.body, Body::Write(_)) && !self.replay {
            self.held = Some(record);
        } else {
            out.push(record);
        }
    }

    pub(crate) fn release(&mut self, out: &mut Vec<Record>) {
        out.extend(self.held.take());
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.held.as_ref().map(|held| held.time.saturating_add(HOLD).unwrap_or(held.time))
    }
}

/// Whether the two differ in nothing but their counts.
fn is_repeat(held: &Write, write: &mut Write) -> bool {
    if held.op != write.op || held.path != write.path {
        return false;
    }
    let count = std::mem::replace(&mut write.count, held.count);
    let same = held == write;
    write.count = count;
    same
}
