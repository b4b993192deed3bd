//! Keeps the processor time that the daemon spends on one user from slowing the others.
//!
//! The kernel charges that time to the daemon's cgroup, where every other user's hooks then wait for it. So the
//! threads of a user who takes much go last, and their requests wait for their share. Recording, refusing, restoring
//! and copying never wait. Nothing is counted while no other user has a session, nor for root, who has the watches.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::time;

use super::budget::Budget;
use super::priority::Priority;
use super::{Account, lock};

/// A user's share is one in so many of the machine's processors.
const SHARE: u32 = 8;
/// So much processor time can be had at once, which is enough to start some fifty sessions.
const BURST: Duration = Duration::from_secs(2);
/// The longest wait, which is less than any command waits for these requests. Any debt beyond it is forgiven.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(15);
/// And the longest between two steps of one piece of work.
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// The time for requests. It outlives a user's budget, or hanging up would clear a debt.
static REQUESTS: LazyLock<Mutex<Debts>> = LazyLock::new(Debts::for_machine);
/// That, and the time for running sessions.
static ALL_WORK: LazyLock<Mutex<Debts>> = LazyLock::new(Debts::for_machine);

struct Debts {
    processors: u32,
    /// When each user's share will have covered all that they have had.
    paid_at: BTreeMap<Account, Instant>,
}

impl Debts {
    fn new(processors: u32) -> Self {
        Self { processors, paid_at: BTreeMap::new() }
    }

    fn for_machine() -> Mutex<Self> {
        Mutex::new(Self::new(thread::available_parallelism().map_or(1, |it| it.get() as u32)))
    }

    fn time_to_earn(&self, spent: Duration) -> Duration {
        spent * SHARE / self.processors
    }

    fn add(&mut self, account: Account, spent: Duration, now: Instant) {
        let (more, latest) = (self.time_to_earn(spent), now + self.time_to_earn(BURST) + MAX_WAIT);
        self.paid_at.retain(|_, at| *at > now);
        let at = self.paid_at.entry(account).or_insert(now);
        *at = latest.min(*at + more);
    }

    /// Whether the burst is nearly used up, as it is for one who has just waited for their share.
    fn is_heavy(&self, account: Account, now: Instant) -> bool {
        self.paid_at.get(&account).is_some_and(|&at| at - now > self.time_to_earn(BURST) / 8 * 7)
    }

    fn wait(&self, account: Account, now: Instant) -> Duration {
        self.paid_at
            .get(&account)
            .map_or(Duration::ZERO, |&at| at - (now + self.time_to_earn(BURST)))
    }
}

/// Whether the user has to keep within a share.
pub(crate) fn is_counted(budget: &Budget) -> bool {
    budget.account != Account(0) && budget.is_beside_other_sessions()
}

/// Counts processor time that was `spent` on a user's request.
pub(crate) fn count(budget: &Budget, spent: Duration) {
    if is_counted(budget) {
        for debts in [&REQUESTS, &ALL_WORK] {
            lock(debts).add(budget.account, spent, Instant::now());
        }
    }
}

/// Does `work` for a user's request, on a thread that does nothing else meanwhile.
pub(crate) fn for_request<T>(budget: &Budget, work: impl FnOnce() -> T) -> T {
    take_priority(budget);
    timed(budget, work, |spent| count(budget, spent))
}

/// The same for long `work`, which calls its argument now and then. That sleeps for a moment if the user is past
/// their share and it `may_pause`.
pub(crate) fn in_steps<T>(
    budget: &Budget,
    may_pause: impl Fn() -> bool,
    work: impl FnOnce(&dyn Fn()) -> T,
) -> T {
    let counted = Cell::new(thread_time());
    let catch_up = || {
        let now = thread_time();
        count(budget, now - counted.replace(now));
        take_priority(budget);
    };
    catch_up();
    let outcome = work(&|| {
        catch_up();
        if may_pause() {
            thread::sleep(debt(budget).min(MAX_PAUSE));
        }
    });
    catch_up();
    outcome
}

/// Does a running session's own work, such as a restore or a copy, which makes no request wait.
pub(crate) fn for_session<T>(budget: &Budget, work: impl FnOnce() -> T) -> T {
    take_priority(budget);
    timed(budget, work, |spent| lock(&ALL_WORK).add(budget.account, spent, Instant::now()))
}

/// Counts what a user's connection takes of a thread that serves everyone.
pub(crate) async fn for_connection<T>(budget: &Budget, task: impl Future<Output = T>) -> T {
    let mut task = pin!(task);
    poll_fn(|context| timed(budget, || task.as_mut().poll(context), |spent| count(budget, spent)))
        .await
}

fn take_priority(budget: &Budget) {
    let is_heavy = lock(&ALL_WORK).is_heavy(budget.account, Instant::now());
    if is_heavy { Priority::Usual } else { Priority::Ahead }.take();
}

fn timed<T>(budget: &Budget, work: impl FnOnce() -> T, count: impl FnOnce(Duration)) -> T {
    if !is_counted(budget) {
        return work();
    }
    let (before, outcome) = (thread_time(), work());
    count(thread_time() - before);
    outcome
}

fn thread_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// How long until the user's requests are within their share.
fn debt(budget: &Budget) -> Duration {
    match is_counted(budget) {
        true => lock(&REQUESTS).wait(budget.account, Instant::now()),
        false => Duration::ZERO,
    }
}

/// Waits for that, but no longer than `most`.
pub(crate) async fn wait(budget: &Budget, most: Duration) {
    let debt = debt(budget);
    if !debt.is_zero() {
        time::sleep(debt.min(most)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::budget::Resource;

    #[test]
    fn a_user_waits_for_what_they_had_past_the_burst_and_nobody_else_does() {
        let (mut debts, start, seconds) = (Debts::new(2), Instant::now(), Duration::from_secs);
        let (user, other) = (Account(1), Account(2));
        debts.add(user, BURST, start);
        assert_eq!(debts.wait(user, start), Duration::ZERO);
        assert_eq!([0, 2].map(|it| debts.is_heavy(user, start + seconds(it))), [true, false]);
        debts.add(user, seconds(1), start);
        assert_eq!([user, other].map(|it| debts.wait(it, start)), [seconds(4), Duration::ZERO]);
        assert_eq!(debts.wait(user, start + seconds(3)), seconds(1));
        // A long rest earns no more than the burst.
        let later = start + seconds(1000);
        debts.add(user, BURST + seconds(1), later);
        assert_eq!(debts.wait(user, later), seconds(4));
        debts.add(user, seconds(1000), later);
        assert_eq!(debts.wait(user, later), MAX_WAIT);
    }

    #[test]
    fn time_counts_beside_another_users_session_and_never_for_root() {
        let [user, other, root] = [62_001, 62_002, 0].map(Budget::of);
        let _sessions = [&user, &other].map(|it| it.force(Resource::Sessions, 1));
        for budget in [&user, &root] {
            count(budget, Duration::from_hours(100));
        }
        assert_eq!([&user, &other, &root].map(|it| debt(it) > MAX_WAIT / 2), [true, false, false]);
    }
}
