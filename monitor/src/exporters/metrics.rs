//! What the daemon has counted since it started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use crate::records::{AlertRule, Layer};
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

    /// Adds a session to the counts with a `step` of 1, or removes it with -1.
    pub(crate) fn count_session(&self, layers: &[Layer], step: i64) {
        let mut counters = lock(&self.0);
        counters.sessions = counters.sessions.saturating_add_signed(step);
        for &layer in layers {
            let sessions = counters.layers.entry(layer).or_default();
            *sessions = sessions.saturating_add_signed(step);
        }
    }
}
