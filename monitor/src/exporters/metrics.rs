//! What the daemon has counted since it started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use super::health::{Problem, ProblemKind};
use crate::records::{AlertRule, Layer, Mode, Session};
use crate::sys::lock;

/// The counters at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Counters {
    /// The file changes recorded, refused ones included.
    pub writes: u64,
    /// Those that were refused.
    pub refusals: u64,
    /// The alerts raised, by rule. Repeats that fold into one count once.
    pub alerts: BTreeMap<AlertRule, u64>,
    /// The file changes that were not recorded.
    pub lost: u64,
    /// The gaps in the record, whether or not their size is known.
    pub gaps: u64,
    /// The runs of each kernel program that the kernel skipped.
    pub skipped: BTreeMap<&'static str, u64>,
    /// The sessions running now.
    pub sessions: u64,
    /// The sessions running now, by each layer that they have.
    pub layers: HashMap<Layer, u64>,
    /// The store refused the last records that it was given.
    pub store_failing: bool,
    /// The running sessions that only audit.
    pub auditing: u64,
    /// The kernel can refuse a forbidden change.
    pub can_refuse: bool,
    /// What else is wrong, by its kind and its subject.
    problems: BTreeMap<(ProblemKind, String), String>,
}

impl Counters {
    pub(crate) fn problems(&self) -> Vec<Problem> {
        let listed = self
            .problems
            .iter()
            .map(|((kind, _), message)| Problem { kind: *kind, message: message.clone() });
        listed.chain(self.store_failing.then(|| ProblemKind::Store.in_general())).collect()
    }
}

/// The counters, shared between threads.
#[derive(Debug, Default)]
pub(crate) struct Metrics(Mutex<Counters>);

impl Metrics {
    pub(crate) fn snapshot(&self) -> Counters {
        lock(&self.0).clone()
    }

    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Counters) -> T) -> T {
        change(&mut lock(&self.0))
    }

    /// Notes what is wrong with `subject`, or that nothing is any more.
    pub(crate) fn set_problem(&self, kind: ProblemKind, subject: &str, message: Option<String>) {
        let (problems, key) = (&mut lock(&self.0).problems, (kind, subject.to_owned()));
        match message {
            Some(message) => problems.insert(key, message),
            None => problems.remove(&key),
        };
    }

    /// Adds a session to the counts with a `step` of 1, or removes it with -1.
    pub(crate) fn count_session(&self, session: &Session, step: i64) {
        let mut counters = lock(&self.0);
        counters.sessions = counters.sessions.saturating_add_signed(step);
        if session.mode == Mode::Audit {
            counters.auditing = counters.auditing.saturating_add_signed(step);
        }
        for &layer in &session.layers {
            let sessions = counters.layers.entry(layer).or_default();
            *sessions = sessions.saturating_add_signed(step);
        }
    }
}
