//! How much of the daemon's memory and of the kernel's tables each user may take.
//!
//! `docs/operations.md` lists the limits. All users together may take a few times what one may. Once
//! they have three quarters of that, each may take only a small part more, so that it takes ten
//! users or more to leave nothing for the next.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::{fs, io};

use serde::Serialize;

use super::account::Account;
use super::lock;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Resource {
    /// The bytes of sessions' rules, baselines and histories.
    Sessions,
    /// The bytes of the calls, processes and alerts that sessions remember, and of the changes that
    /// wait to be restored or copied.
    Activity,
    /// The bytes of requests and replies on their way.
    Messages,
    /// The bytes of kernel events that wait for the engine.
    Events,
    /// The bytes of records that wait for the store.
    Records,
    /// The bytes of compiled rules in the kernel.
    Tables,
    /// The kernel's entries for mounts, helpers and hard links.
    Entries,
    /// The guarded files with several names, which are held open.
    LinkedFiles,
    /// inotify's watches.
    Watches,
}

type Counts = [AtomicUsize; Resource::Watches as usize + 1];

static USED_BY_ALL: Counts = [const { AtomicUsize::new(0) }; _];

impl Resource {
    /// The most that one user may have.
    pub(crate) fn limit(self) -> usize {
        static WATCHES: LazyLock<usize> = LazyLock::new(|| {
            let most = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
            most.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(8192)
        });
        match self {
            // An ordinary session takes over half a MiB, and a user may have 256.
            Self::Sessions => 256 << 20,
            // It takes up to 0.7 MiB.
            Self::Tables => 208 << 20,
            Self::Activity => 64 << 20,
            Self::Messages | Self::Records => 32 << 20,
            Self::Events => 8 << 20,
            Self::Entries => 1 << 16,
            Self::LinkedFiles => 1 << 14,
            Self::Watches => *WATCHES / 2,
        }
    }

    /// The most that all users may have together.
    fn shared_limit(self) -> usize {
        let users = match self {
            Self::Watches | Self::Tables => 2,
            Self::Sessions => 3,
            _ => 4,
        };
        self.limit() * users
    }

    fn refusal(self) -> String {
        let (count, mib) = (self.limit(), self.limit() >> 20);
        let (end, narrow) = ("end some (`agentwatch sessions` lists them)", "narrow `protect`");
        match self {
            Self::Sessions => format!(
                "your sessions have used up their {mib} MiB of the daemon's memory: {end}, or {narrow}"
            ),
            Self::Activity => format!(
                "your sessions' calls and alerts have used up their {mib} MiB of the daemon's memory: {end}"
            ),
            Self::Messages => {
                format!("too many long requests or replies at once, past your {mib} MiB: try again")
            }
            Self::Events | Self::Records => {
                format!("{mib} MiB of your sessions' records are waiting: try again")
            }
            Self::Tables => format!(
                "your sessions' rules have used up their {mib} MiB in the kernel: {end}, or use fewer globs"
            ),
            Self::Entries => format!(
                "your sessions have more than {count} mounts, hooks and hard links for the kernel to know: {end}"
            ),
            Self::LinkedFiles => format!(
                "your sessions guard more than {count} files that have other hard links: {end}, or {narrow}"
            ),
            Self::Watches => format!(
                "your sessions have used up their {count} inotify watches: {end}, or raise the sysctl fs.inotify.max_user_watches"
            ),
        }
    }
}

/// How much of a budget one purpose may fill, in quarters.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    Half = 2,
    Most = 3,
    All = 4,
}

/// A user has reached a limit.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.refusal())]
pub(crate) struct OverBudget(pub Resource);

/// What one account has in use.
#[derive(Debug)]
pub(crate) struct Budget {
    pub account: Account,
    used: Counts,
    is_limited: bool,
}

impl Budget {
    pub(crate) fn of(uid: u32) -> Arc<Self> {
        static ALL: Mutex<BTreeMap<Account, Weak<Budget>>> = Mutex::new(BTreeMap::new());
        let account = Account::of(uid);
        let mut all = lock(&ALL);
        all.get(&account).and_then(Weak::upgrade).unwrap_or_else(|| {
            let budget = Arc::new(Self { account, used: Counts::default(), is_limited: true });
            all.retain(|_, budget| budget.strong_count() > 0);
            all.insert(account, Arc::downgrade(&budget));
            budget
        })
    }

    /// How much more it may take.
    pub(crate) fn room(&self, resource: Resource) -> usize {
        if !self.is_limited {
            return usize::MAX / 8;
        }
        let (all, shared) = (USED_BY_ALL[resource as usize].load(Relaxed), resource.shared_limit());
        let used = self.used[resource as usize].load(Relaxed);
        let of_spare =
            (shared / 4 * 3).saturating_sub(all).min(resource.limit().saturating_sub(used));
        let of_reserve = (shared / 32).saturating_sub(used).min(shared.saturating_sub(all));
        of_spare.max(of_reserve)
    }

    /// Whether another user has a session.
    pub(crate) fn is_beside_other_sessions(&self) -> bool {
        let index = Resource::Sessions as usize;
        USED_BY_ALL[index].load(Relaxed) > self.used[index].load(Relaxed)
    }

    /// A charge of nothing, which can grow.
    pub(crate) fn open(self: &Arc<Self>, resource: Resource) -> Charge {
        Charge { budget: self.clone(), resource, amount: 0 }
    }

    /// A charge for what cannot be refused.
    pub(crate) fn force(self: &Arc<Self>, resource: Resource, amount: usize) -> Charge {
        let mut charge = self.open(resource);
        charge.force(amount);
        charge
    }

    pub(crate) fn take(
        self: &Arc<Self>,
        resource: Resource,
        amount: usize,
    ) -> Result<Charge, OverBudget> {
        let mut charge = self.open(resource);
        charge.add(amount).map(|()| charge)
    }
}

/// A part of a budget that is in use. It goes back when this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    budget: Arc<Budget>,
    resource: Resource,
    amount: usize,
}

/// With no limit, for work that is not the daemon's.
impl Default for Charge {
    fn default() -> Self {
        let budget = Budget { account: Account(0), used: Counts::default(), is_limited: false };
        Arc::new(budget).open(Resource::Activity)
    }
}

impl Charge {
    pub(crate) fn amount(&self) -> usize {
        self.amount
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// How much it could grow.
    pub(crate) fn room(&self) -> usize {
        self.budget.room(self.resource)
    }

    pub(crate) fn add(&mut self, amount: usize) -> Result<(), OverBudget> {
        self.set(self.amount.saturating_add(amount))
    }

    /// Adds `amount` if the user then has no more than a `part` of all that they can have, which leaves
    /// the rest for what matters more.
    pub(crate) fn add_within(&mut self, amount: usize, part: Part) -> bool {
        let used = self.budget.used[self.resource as usize].load(Relaxed);
        let fits = used + amount <= (used + self.room()) / 4 * part as usize;
        self.force(self.amount + if fits { amount } else { 0 });
        fits
    }

    /// Another charge to the same budget, for what is in use already.
    pub(crate) fn beside(&self, amount: usize) -> Self {
        self.budget.force(self.resource, amount)
    }

    pub(crate) fn release(&mut self, amount: usize) {
        self.force(self.amount.saturating_sub(amount));
    }

    /// Changes the amount, unless there is no room for it to grow so far.
    pub(crate) fn set(&mut self, amount: usize) -> Result<(), OverBudget> {
        if amount.saturating_sub(self.amount) > self.room() {
            return Err(OverBudget(self.resource));
        }
        self.force(amount);
        Ok(())
    }

    /// The same for what is in use already, and so cannot be refused.
    pub(crate) fn force(&mut self, amount: usize) {
        let (index, change) = (self.resource as usize, amount.wrapping_sub(self.amount));
        self.budget.used[index].fetch_add(change, Relaxed);
        USED_BY_ALL[index].fetch_add(change, Relaxed);
        self.amount = amount;
    }

    /// Moves `amount` of it into a charge of its own.
    pub(crate) fn split(&mut self, amount: usize) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Self { budget: self.budget.clone(), resource: self.resource, amount }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.force(0);
    }
}

/// About how much memory the value in some JSON takes. Each item of a list has an allocation.
pub(crate) fn weigh_json(json: &[u8]) -> usize {
    const ITEM_BYTES: usize = 64;
    json.len() + ITEM_BYTES * json.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count()
}

/// About how much memory `value` takes.
pub(crate) fn weigh(value: &impl Serialize) -> usize {
    struct Scale(usize);
    impl io::Write for Scale {
        fn write(&mut self, json: &[u8]) -> io::Result<usize> {
            self.0 += weigh_json(json);
            Ok(json.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut scale = Scale(0);
    let _ = serde_json::to_writer(&mut scale, value);
    scale.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_at_the_limit_leaves_room_and_so_do_ten() {
        let resource = Resource::LinkedFiles;
        let fill = |uid| {
            let budget = Budget::of(uid);
            budget.take(resource, budget.room(resource)).unwrap()
        };
        let mut first = fill(60_001);
        assert_eq!(first.amount(), resource.limit());
        assert!(first.add(1).unwrap_err().to_string().contains("16384 files"));
        let others = Vec::from_iter((60_002..=60_011).map(fill));
        let amounts = Vec::from_iter(others.iter().map(Charge::amount));
        assert_eq!(amounts[..3], [resource.limit(), resource.limit(), resource.limit() / 8]);
        assert_eq!(amounts[9], resource.limit() / 8);
        assert_eq!(fill(60_012).amount(), 0);
        drop((first.split(10), others));
        assert_eq!(first.room(), 10);
    }
}
