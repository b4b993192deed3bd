//! Looks at a session's files for the engine, with a timeout, since a filesystem can hang.
//!
//! The owner's later events wait for the answer, so the time is rationed. A slow lookup runs up a debt
//! of ten times its length, and a session that owes too much gets no lookup: in the long run they wait
//! a tenth of the time at most. Other users' events never wait.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use super::namespace::Namespace;
use crate::sys::budget::Budget;
use crate::sys::{Owner, ProcessRoot, lock, pace};

/// A lookup that takes longer than this met a slow filesystem, not a busy machine.
const SLOW_LOOKUP_THRESHOLD: Duration = Duration::from_millis(10);
const DEBT_FACTOR: u32 = 10;
const MAX_DEBT: Duration = Duration::from_secs(20);

type Job = Box<dyn FnOnce(&ProcessRoot) + Send>;

/// One session's thread, which is started by the first lookup.
pub(crate) struct LookupThread {
    pub namespace: Arc<Namespace>,
    owner: Owner,
    worker: Option<Sender<Job>>,
    busy: Arc<AtomicBool>,
    /// When its slow lookups are paid off.
    in_debt_until: Instant,
}

/// A lookup that is under way.
pub(crate) struct Lookup<T> {
    /// In a mutex only so that the released `Kernel` stays `Sync`.
    answer: Mutex<Receiver<(T, Instant)>>,
    asked: Instant,
    timeout: Duration,
}

impl LookupThread {
    pub(crate) fn new(namespace: Arc<Namespace>, owner: Owner) -> Self {
        Self { namespace, owner, worker: None, busy: Arc::default(), in_debt_until: Instant::now() }
    }

    pub(crate) fn uid(&self) -> u32 {
        self.owner.uid
    }

    /// Starts `job` on the root directory, as the owner. Gives `None` while an earlier job still hangs, or
    /// too many have been slow.
    pub(crate) fn start<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        job: impl FnOnce(&ProcessRoot) -> T + Send + 'static,
    ) -> Option<Lookup<T>> {
        if self.worker.is_none() {
            let (jobs, queue) = mpsc::channel::<Job>();
            let (namespace, owner) = (self.namespace.clone(), self.owner.clone());
            let work = move || {
                let budget = Budget::of(owner.uid);
                let serve = |job: Job| pace::for_session(&budget, || job(&namespace.root));
                owner.with_rights(|| queue.iter().for_each(serve))
            };
            thread::Builder::new().name("lookup".into()).spawn(work).ok()?;
            self.worker = Some(jobs);
        }
        let asked = Instant::now();
        if self.in_debt_until > asked + MAX_DEBT || self.busy.swap(true, Ordering::SeqCst) {
            return None;
        }
        let (reply, answer) = mpsc::sync_channel(1);
        let busy = self.busy.clone();
        let job: Job = Box::new(move |root| {
            let result = job(root);
            busy.store(false, Ordering::SeqCst);
            let _ = reply.send((result, Instant::now()));
        });
        self.worker.as_ref()?.send(job).ok()?;
        Some(Lookup { answer: answer.into(), asked, timeout })
    }

    /// Waits for `lookup`, but not past `until`. The answer is `None` once its time is up.
    pub(crate) fn wait<T>(&mut self, lookup: &Lookup<T>, until: Instant) -> Poll<Option<T>> {
        let Lookup { answer, asked, timeout } = lookup;
        let end = *asked + *timeout;
        let (answer, answered) = match lock(answer).recv_timeout(until.min(end) - Instant::now()) {
            Err(RecvTimeoutError::Timeout) if until < end => return Poll::Pending,
            answer => answer.ok().unzip(),
        };
        let taken = answered.unwrap_or(end) - *asked;
        self.in_debt_until = self.in_debt_until.max(*asked)
            + taken.saturating_sub(SLOW_LOOKUP_THRESHOLD) * DEBT_FACTOR;
        Poll::Ready(answer)
    }

    /// Starts a job and waits for it.
    pub(crate) fn run<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        job: impl FnOnce(&ProcessRoot) -> T + Send + 'static,
    ) -> Option<T> {
        let lookup = self.start(timeout, job)?;
        match self.wait(&lookup, Instant::now() + timeout) {
            Poll::Ready(answer) => answer,
            Poll::Pending => None,
        }
    }
}
