//! Puts records out in order: gives each its own time, and folds runs of identical writes.

use jiff::{SignedDuration, Timestamp};

use crate::records::{Body, Record, Write};

/// How long a write waits for identical ones.
const FOLD_TIMEOUT: SignedDuration = SignedDuration::from_millis(10);
/// A record that is older than the latest by more than this means that the clock was set back.
const MAX_SKEW_MICROS: i64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Stream {
    /// The input has been through a stream before, so it is left as it is.
    pub replay: bool,
    /// The last write, kept back so that identical ones can fold into it.
    pending: Option<Record>,
    /// The time of the latest record, in microseconds.
    latest: i64,
}

impl Stream {
    /// Makes times strictly increase. Events from different CPUs and from the socket can arrive
    /// microseconds out of order, and `reconcile` must recover the order of the live run from the
    /// times alone.
    pub(crate) fn stamp(&mut self, time: Timestamp) -> Timestamp {
        let micros = time.as_microsecond();
        if self.replay || micros > self.latest || self.latest - micros > MAX_SKEW_MICROS {
            self.latest = micros;
            return time;
        }
        self.latest += 1;
        Timestamp::from_microsecond(self.latest).unwrap_or(time)
    }

    pub(crate) fn push(&mut self, mut record: Record, out: &mut Vec<Record>) {
        if let Some(Record { time, body: Body::Write(pending), .. }) = &mut self.pending
            && let Body::Write(write) = &mut record.body
            && record.time.duration_since(*time) < FOLD_TIMEOUT
            && let Some(sum) = pending.count.checked_add(write.count)
            && is_repeat(pending, write)
        {
            pending.count = sum;
            return;
        }
        self.release(out);
        if matches!(record.body, Body::Write(_)) && !self.replay {
            self.pending = Some(record);
        } else {
            out.push(record);
        }
    }

    pub(crate) fn release(&mut self, out: &mut Vec<Record>) {
        out.extend(self.pending.take());
    }

    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.pending
            .as_ref()
            .map(|pending| pending.time.saturating_add(FOLD_TIMEOUT).unwrap_or(pending.time))
    }
}

/// Whether the two differ in nothing but their counts.
fn is_repeat(pending: &Write, write: &mut Write) -> bool {
    if pending.op != write.op || pending.path != write.path {
        return false;
    }
    let count = std::mem::replace(&mut write.count, pending.count);
    let same = pending == write;
    write.count = count;
    same
}
