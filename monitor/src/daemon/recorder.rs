//! The thread that writes the store.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem};

use jiff::Timestamp;
use rustc_hash::FxHashMap;
use tokio::sync::{oneshot, watch};

use super::backlog::{Backlog, Batch, Losses, weight};
use super::stats::SessionStats;
use crate::exporters::Metrics;
use crate::protocol::{Changed, Finished};
use crate::records::{Body, Record, Session, SessionId, SessionState};
use crate::storage::{Cursor, Store};
use crate::sys::budget::{Budget, Charge};
use crate::sys::lock;
use crate::sys::priority::Priority;
use crate::sys::spawn_vital;

/// The least time between two commits that nobody waits for. A commit costs as much as a hundred records.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);
/// How often a failing store is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Retention runs this often, however busy the store is.
const RETENTION_INTERVAL: Duration = Duration::from_millis(250);
/// A store that fails again this soon has not recovered, and is not reported anew.
const FAILURE_LOG_INTERVAL: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce(&mut StoreWriter) + Send>;

struct Queue {
    /// Sessions whose first records are in the backlog or still to come.
    opened: Vec<(SessionId, SessionStats)>,
    backlog: Backlog<Job>,
}

struct Shared {
    queue: Mutex<Queue>,
    filled: Condvar,
}

/// Sends records and jobs to the store's thread.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<Shared>);

impl Recorder {
    /// Starts the thread. `commits` gets the last cursor after each commit.
    pub(crate) fn start(
        store: Store,
        metrics: Arc<Metrics>,
        commits: watch::Sender<Cursor>,
    ) -> io::Result<Self> {
        let queue = Mutex::new(Queue { opened: Vec::new(), backlog: Backlog::new() });
        let shared = Arc::new(Shared { queue, filled: Condvar::new() });
        let writer = StoreWriter {
            store,
            metrics,
            commits,
            stats: FxHashMap::default(),
            held: Vec::new(),
            held_memory: Vec::new(),
            losses: Losses::default(),
            failed: None,
            needs_maintenance: true,
            maintained: Instant::now(),
        };
        let recorder = Self(shared.clone());
        spawn_vital("recorder", move || writer.run(&shared))?;
        Ok(recorder)
    }

    /// Takes a session's counters. Call it before the session's first record is pushed.
    pub(crate) fn open(&self, session: SessionId, stats: SessionStats) {
        lock(&self.0.queue).opened.push((session, stats));
    }

    /// Takes one user's `records` for the store. Those that do not fit in the `budget` are counted as lost.
    pub(crate) fn push(&self, budget: &Arc<Budget>, records: impl IntoIterator<Item = Record>) {
        let backlog = &mut lock(&self.0.queue).backlog;
        let was_empty = backlog.is_empty();
        backlog.add_records(budget, records.into_iter());
        if was_empty || backlog.is_urgent() {
            self.0.filled.notify_one();
        }
    }

    /// Runs `job` on the store's thread, once all that was pushed so far on this `budget` has been offered
    /// to the store. The answer need not be waited for.
    pub(crate) fn after<T: Send + 'static>(
        &self,
        budget: &Arc<Budget>,
        job: impl FnOnce(&mut StoreWriter) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        let job: Job = Box::new(|writer| drop(sender.send(job(writer))));
        lock(&self.0.queue).backlog.add_job(budget, job);
        self.0.filled.notify_one();
        answer
    }

    /// Waits until the store has been offered everything, and saves each session's counters.
    pub(crate) async fn finish(&self) {
        loop {
            let is_last = lock(&self.0.queue).backlog.is_empty();
            let save =
                |writer: &mut StoreWriter| writer.stats.values_mut().for_each(SessionStats::save);
            if self.after(&Budget::of(0), save).await.is_err() || is_last {
                return;
            }
        }
    }
}

/// What the store's thread owns.
pub(crate) struct StoreWriter {
    pub store: Store,
    /// Of each running session.
    pub stats: FxHashMap<SessionId, SessionStats>,
    metrics: Arc<Metrics>,
    commits: watch::Sender<Cursor>,
    /// What the store refused, and is offered again.
    held: Vec<Record>,
    held_memory: Vec<Charge>,
    losses: Losses,
    /// When the store last failed.
    failed: Option<Instant>,
    /// The store may have deferred work.
    needs_maintenance: bool,
    /// When it last did some.
    maintained: Instant,
}

impl StoreWriter {
    fn run(mut self, shared: &Shared) {
        Priority::Ahead.take();
        let mut next_commit = Instant::now();
        loop {
            let queue = self.wait(shared);
            if queue.backlog.is_empty() && !self.is_behind() {
                drop(queue);
                self.maintain();
                continue;
            }
            let pause = next_commit.saturating_duration_since(Instant::now());
            let waited =
                shared.filled.wait_timeout_while(queue, pause, |it| !it.backlog.is_urgent());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
            next_commit = Instant::now() + COMMIT_INTERVAL;
            self.stats.extend(queue.opened.drain(..));
            let dropped = mem::take(&mut queue.backlog.dropped);
            let Batch { records, runs, jobs } = queue.backlog.take();
            drop(queue);
            self.count(&records);
            self.commit(records, runs);
            self.count_dropped(dropped);
            jobs.into_iter().for_each(|job| job(&mut self));
            if self.maintained.elapsed() > RETENTION_INTERVAL {
                self.maintain();
            }
        }
    }

    /// Sleeps if there is nothing to do.
    fn wait<'a>(&self, shared: &'a Shared) -> MutexGuard<'a, Queue> {
        let timeout = match (self.is_behind(), self.needs_maintenance) {
            (true, _) => RETRY_INTERVAL,
            (false, true) => Duration::ZERO,
            (false, false) => Duration::MAX,
        };
        let is_empty = |queue: &mut Queue| queue.backlog.is_empty();
        let waited = shared.filled.wait_timeout_while(lock(&shared.queue), timeout, is_empty);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Does a piece of the store's deferred work.
    pub(crate) fn maintain(&mut self) {
        self.maintained = Instant::now();
        self.needs_maintenance = self.store.maintain(Timestamp::now()).unwrap_or_else(|error| {
            self.report_failure(&error);
            false
        });
    }

    fn is_behind(&self) -> bool {
        !(self.held.is_empty() && self.losses.0.is_empty())
    }

    /// Counters are saved before their records are stored, so that no later daemon reuses the
    /// number of an alert that a reader has seen.
    fn count(&mut self, records: &[Record]) {
        let runs = || records.chunk_by(|a, b| a.session == b.session);
        self.metrics.update(|counters| {
            for run in runs() {
                if let Some(stats) = self.stats.get_mut(&run[0].session) {
                    run.iter().for_each(|record| stats.count(record, counters));
                }
            }
        });
        self.stats.values_mut().for_each(SessionStats::save_changes);
    }

    fn count_dropped(&mut self, dropped: Losses) {
        for (session, loss) in dropped.0 {
            self.metrics.update(|counters| counters.lost += loss.count);
            if let Some(stats) = self.stats.get_mut(&session) {
                stats.add_lost(loss.count);
            }
            let total = self.losses.of(&session, loss.since);
            total.count += loss.count;
            total.processes += loss.processes;
        }
    }

    /// Stores `records`. What the store refuses is held, at its user's cost, or else counted as lost.
    fn commit(&mut self, records: Vec<Record>, runs: Vec<(usize, Charge)>) {
        if self.catch_up() && self.append(&records) {
            return;
        }
        let mut records = records.into_iter();
        for (length, mut memory) in runs {
            let held = self.hold(records.by_ref().take(length));
            memory.force(held);
            self.held_memory.extend((held > 0).then_some(memory));
        }
    }

    /// Keeps all but the routine records, and returns their weight.
    fn hold(&mut self, records: impl Iterator<Item = Record>) -> usize {
        let mut bytes = 0;
        for record in records {
            if !matches!(record.body, Body::Write(_) | Body::Process(_)) {
                bytes += weight(&record);
                self.held.push(record);
                continue;
            }
            self.losses.add(&record);
            if let (Body::Write(write), Some(stats)) =
                (&record.body, self.stats.get_mut(&record.session))
            {
                stats.mark_lost(write);
                self.metrics.update(|counters| counters.lost += u64::from(write.count));
            }
        }
        bytes
    }

    /// Offers the store what it refused before, with `loss` records for the rest.
    fn catch_up(&mut self) -> bool {
        if !self.is_behind() {
            return true;
        }
        let mut records = mem::take(&mut self.held);
        let held = records.len();
        records.extend(self.losses.records());
        if self.append(&records) {
            self.held_memory.clear();
            let gaps = mem::take(&mut self.losses).0.len() as u64;
            self.metrics.update(|counters| counters.gaps += gaps);
            return true;
        }
        records.truncate(held);
        self.held = records;
        // Retention may be able to make room.
        self.maintain();
        false
    }

    fn append(&mut self, records: &[Record]) -> bool {
        if records.is_empty() {
            return true;
        }
        let stored = self.store.append(records);
        self.metrics.update(|counters| counters.store_failing = stored.is_err());
        match &stored {
            Ok(cursor) => {
                self.commits.send_replace(*cursor);
                self.needs_maintenance = true;
            }
            Err(error) => self.report_failure(error),
        }
        stored.is_ok()
    }

    fn report_failure(&mut self, error: &anyhow::Error) {
        if self
            .failed
            .replace(Instant::now())
            .is_none_or(|last| last.elapsed() > FAILURE_LOG_INTERVAL)
        {
            tracing::error!(
                "{error:#}. Meanwhile sessions stay guarded, alerts wait in memory, and other \
                 records are counted as lost."
            );
        }
    }

    /// Stores a session's closing record, with its counters filled in.
    pub(crate) fn close(&mut self, session: SessionId, mut closing: Session) -> Finished {
        self.catch_up();
        let (mut alerts, mut refusals, mut changed) = (Vec::new(), Vec::new(), Changed::default());
        if let Some(stats) = self.stats.get_mut(&session) {
            stats.complete(&mut closing);
            stats.save();
            (alerts, refusals, changed) =
                (stats.first_alerts(), stats.first_refusals(), stats.changed());
        }
        if closing.state == SessionState::Ended {
            self.stats.remove(&session);
        }
        // The closing record must come after the `loss` record of what is missing.
        if let Some(loss) = self.losses.0.remove(&session) {
            self.held.push(Record::new(Timestamp::now(), session.clone(), Body::Loss(loss)));
        }
        let unstored = self.held.iter().filter(|held| held.session == session).cloned().collect();
        let through = *self.commits.borrow();
        let closing = Record::new(Timestamp::now(), session, Body::Session(Box::new(closing)));
        self.commit(vec![closing.clone()], vec![(1, Charge::default())]);
        Finished { closing, through, unstored, alerts, refusals, changed, history: None }
    }
}
