//! The jobs that wait for the engine, each behind the events that came before it.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use crate::bpf::{Kernel, Positions};
use crate::sys::Account;

struct Waiting<J> {
    job: J,
    /// Where the events ended as it came, and when that was.
    after: Positions,
    time: Timestamp,
}

/// Each account's jobs, in their order.
pub(super) struct Jobs<J>(BTreeMap<Account, VecDeque<Waiting<J>>>);

impl<J> Jobs<J> {
    pub(super) fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub(super) fn accounts(&self) -> impl Iterator<Item = Account> {
        self.0.keys().copied()
    }

    /// Puts `job` behind the events that `kernel` had fetched by `time`.
    pub(super) fn add(&mut self, account: Account, job: J, kernel: &Kernel, time: Timestamp) {
        self.0.entry(account).or_default().push_back(Waiting {
            job,
            after: kernel.ends(account),
            time,
        });
    }

    /// The account's next job with its time, if its events have all become records.
    pub(super) fn take_ready(
        &mut self,
        account: Account,
        kernel: &Kernel,
    ) -> Option<(J, Timestamp)> {
        let jobs = self.0.get_mut(&account)?;
        let Waiting { job, time, .. } = jobs.pop_front_if(|it| kernel.has_reached(&it.after))?;
        if jobs.is_empty() {
            self.0.remove(&account);
        }
        Some((job, time))
    }

    /// How far a queue of events may go without overtaking a job. The oldest job is never held up by this.
    pub(super) fn limit(&self, queue: Account) -> u64 {
        let next = self.0.values().filter_map(VecDeque::front).flat_map(|it| &it.after);
        next.filter(|(it, _)| *it == queue).map(|&(_, end)| end).min().unwrap_or(u64::MAX)
    }
}
