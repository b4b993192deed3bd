//! What waits for the store's thread: a queue for each user, bounded in bytes.
//!
//! Adding to one never waits. The thread takes a little from each in turn, so one user's flood neither
//! delays nor displaces another's records.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use crate::records::{Body, Loss, LossCause, Record, SessionId};
use crate::sys::budget::{Budget, Charge, Part, Resource, weigh};
use crate::sys::{Account, BytePath};

/// The most that is taken from one user's queue at once.
const TURN_BYTES: usize = 4 << 20;
const URGENT_BYTES: usize = TURN_BYTES / 8;
/// What a job counts for in a turn.
const JOB_BYTES: usize = TURN_BYTES / 32;
/// An empty queue keeps room for so many.
const KEPT_ITEMS: usize = 1024;

#[expect(clippy::large_enum_variant, reason = "nearly all items are records")]
enum Item<J> {
    /// With its weight.
    Record(Record, usize),
    Job(J),
}

struct Queue<J> {
    items: VecDeque<Item<J>>,
    memory: Charge,
}

/// `J` is a job, which is to be done once the records before it are stored.
pub(super) struct Backlog<J> {
    queues: BTreeMap<Account, Queue<J>>,
    /// How many of their items are jobs.
    jobs: usize,
    /// What did not fit.
    pub dropped: Losses,
}

/// One turn of every queue.
pub(super) struct Batch<J> {
    pub records: Vec<Record>,
    /// For each user's run of records: its length and its memory.
    pub runs: Vec<(usize, Charge)>,
    pub jobs: Vec<J>,
}

impl<J> Backlog<J> {
    pub(super) fn new() -> Self {
        Self { queues: BTreeMap::new(), jobs: 0, dropped: Losses::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.dropped.0.is_empty() && self.queues.values().all(|queue| queue.items.is_empty())
    }

    /// Whether a job waits, or so much that it should not grow any further.
    pub(super) fn is_urgent(&self) -> bool {
        self.jobs > 0 || self.queues.values().any(|queue| queue.memory.amount() >= URGENT_BYTES)
    }

    pub(super) fn add_records(
        &mut self,
        budget: &Arc<Budget>,
        records: impl Iterator<Item = Record>,
    ) {
        let mut dropped = std::mem::take(&mut self.dropped);
        let Queue { items, memory } = self.of(budget);
        for record in records {
            let bytes = weight(&record);
            let fits = match record.body {
                Body::Write(_) | Body::Process(_) => memory.add_within(bytes, Part::Half),
                Body::Call(_) | Body::CallEnd(_) | Body::Hook(_) => {
                    memory.add_within(bytes, Part::Most)
                }
                // No session starts while its user's queue is full.
                Body::Session(_) => {
                    memory.force(memory.amount() + bytes);
                    true
                }
                _ => memory.add_within(bytes, Part::All),
            };
            if fits { items.push_back(Item::Record(record, bytes)) } else { dropped.add(&record) }
        }
        self.dropped = dropped;
    }

    pub(super) fn add_job(&mut self, budget: &Arc<Budget>, job: J) {
        self.of(budget).items.push_back(Item::Job(job));
        self.jobs += 1;
    }

    fn of(&mut self, budget: &Arc<Budget>) -> &mut Queue<J> {
        let new = || Queue { items: VecDeque::new(), memory: budget.open(Resource::Records) };
        self.queues.entry(budget.account).or_insert_with(new)
    }

    pub(super) fn take(&mut self) -> Batch<J> {
        let mut batch = Batch { records: Vec::new(), runs: Vec::new(), jobs: Vec::new() };
        for Queue { items, memory } in self.queues.values_mut() {
            let (records, jobs, mut bytes) = (batch.records.len(), batch.jobs.len(), 0);
            while bytes + (batch.jobs.len() - jobs) * JOB_BYTES < TURN_BYTES {
                match items.pop_front() {
                    Some(Item::Record(record, weight)) => {
                        batch.records.push(record);
                        bytes += weight;
                    }
                    Some(Item::Job(job)) => batch.jobs.push(job),
                    None => {
                        items.shrink_to(KEPT_ITEMS);
                        break;
                    }
                }
            }
            batch.runs.push((batch.records.len() - records, memory.split(bytes)));
        }
        self.jobs -= batch.jobs.len();
        batch
    }
}

/// About how much memory `record` takes.
pub(super) fn weight(record: &Record) -> usize {
    let length = |path: &Option<BytePath>| path.as_ref().map_or(0, |it| it.as_bytes().len());
    size_of::<Record>()
        + match &record.body {
            Body::Write(it) => it.path.as_bytes().len() + length(&it.to) + length(&it.target),
            Body::Process(it) => length(&it.exe) + it.command.as_ref().map_or(0, String::len),
            body => weigh(body),
        }
}

/// The records that each session has lost on their way to the store.
#[derive(Default)]
pub(super) struct Losses(pub FxHashMap<SessionId, Loss>);

impl Losses {
    pub(super) fn add(&mut self, record: &Record) {
        let loss = self.of(&record.session, Some(record.time));
        match &record.body {
            Body::Write(write) => loss.count += u64::from(write.count),
            Body::Process(_) => loss.processes += 1,
            Body::Loss(earlier) => loss.count += earlier.count,
            _ => {}
        }
    }

    pub(super) fn of(&mut self, session: &SessionId, since: Option<Timestamp>) -> &mut Loss {
        let empty = Loss { count: 0, cause: LossCause::Store, processes: 0, since };
        self.0.entry(session.clone()).or_insert(empty)
    }

    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let now = Timestamp::now();
        self.0.iter().map(move |(id, loss)| Record::new(now, id.clone(), Body::Loss(loss.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::Call;

    #[test]
    fn large_records_fill_only_their_users_queue_and_do_not_hold_up_the_next() {
        let call = |session: &str| {
            let call = Call { command: Some("x".repeat(1 << 20)), ..Call::default() };
            Record::new(Timestamp::UNIX_EPOCH, session.into(), Body::Call(call.into()))
        };
        let (mut backlog, flooder, other) =
            (Backlog::new(), Budget::of(61_001), Budget::of(61_002));
        backlog.add_records(&flooder, (0..100).map(|_| call("flood")));
        backlog.add_records(&other, [call("other")].into_iter());
        backlog.add_job(&other, ());
        assert_eq!(Vec::from_iter(backlog.dropped.0.keys().map(|it| &**it)), ["flood"]);
        assert!(backlog.is_urgent());
        assert!((8 << 20..10 << 20).contains(&flooder.room(Resource::Records)));
        let batch = backlog.take();
        assert_eq!(
            (batch.records.len(), &*batch.records[4].session, batch.jobs.len()),
            (5, "other", 1)
        );
    }

    #[test]
    fn a_few_records_can_wait_unless_a_job_follows_them() {
        let (mut backlog, budget) = (Backlog::new(), Budget::of(61_003));
        let call = Record::new(Timestamp::UNIX_EPOCH, "a".into(), Body::Call(Box::default()));
        backlog.add_records(&budget, [call].into_iter());
        assert!(!backlog.is_urgent());
        backlog.add_job(&budget, ());
        assert!(backlog.is_urgent());
        backlog.take();
        assert!(!backlog.is_urgent());
    }
}
