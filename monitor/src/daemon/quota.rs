//! What one user may take of the daemon, so that none can exhaust it for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::{task, time};

use super::recent_tables;
use crate::policies::Table;
use crate::protocol::ErrorCode;
use crate::records::{Grant, Rules};
use crate::sys::budget::{Budget, Resource, weigh};
use crate::sys::pace;
use crate::sys::{Account, lock};

const CONNECTIONS: usize = 1024;
const SESSIONS: usize = 256;
const WORKERS: usize = 4;
const COMPILERS: usize = 2;
const PAGES: usize = 32;
/// How long work on a user's files may take, the wait for a worker included.
const WORK_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest that a user past their share of the processors waits for each turn, and each short one.
const TURN_PAUSE: Duration = Duration::from_millis(2);
const SHORT_PAUSE: Duration = Duration::from_secs(1);

/// Compiling takes much memory for a moment, so all users together have a limit too.
static ALL_COMPILERS: Semaphore = Semaphore::const_new(4 * COMPILERS);

/// Every present user's quota.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<Account, Weak<Quota>>>);

impl Quotas {
    pub(crate) fn of(&self, uid: u32) -> Arc<Quota> {
        let budget = Budget::of(uid);
        let (account, mut quotas) = (budget.account, lock(&self.0));
        quotas.get(&account).and_then(Weak::upgrade).unwrap_or_else(|| {
            let permits = |count| Arc::new(Semaphore::new(count));
            let quota = Arc::new(Quota {
                budget,
                connections: permits(CONNECTIONS),
                sessions: permits(SESSIONS),
                workers: permits(WORKERS),
                readers: permits(WORKERS),
                compilers: permits(COMPILERS),
                pages: permits(PAGES),
                commits: permits(WORKERS),
                attaches: permits(1),
                turn: Semaphore::new(1),
                costly_turn: Semaphore::new(1),
                short_turn: Semaphore::new(1),
                starts: permits(COMPILERS),
            });
            quotas.retain(|_, quota| quota.strong_count() > 0);
            quotas.insert(account, Arc::downgrade(&quota));
            quota
        })
    }
}

/// One user's quota. Each share goes back when it is dropped.
pub(crate) struct Quota {
    pub budget: Arc<Budget>,
    connections: Arc<Semaphore>,
    sessions: Arc<Semaphore>,
    workers: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    compilers: Arc<Semaphore>,
    pages: Arc<Semaphore>,
    commits: Arc<Semaphore>,
    attaches: Arc<Semaphore>,
    turn: Semaphore,
    costly_turn: Semaphore,
    short_turn: Semaphore,
    starts: Arc<Semaphore>,
}

/// What a table is compiled for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A new session. It waits for its user's share of the processors, and must fit in their budget.
    Start,
    /// A running session's new grant or history. It must fit too, but waits only briefly.
    Add,
    /// Closing a grant, or taking a session over, which must always work.
    KeepGuard,
}

/// A part of a quota that is in use.
pub(crate) type Share = OwnedSemaphorePermit;

impl Quota {
    /// Room for one connection.
    pub(crate) fn connection(&self) -> Result<Share> {
        let share = self.connections.clone().try_acquire_owned();
        share.map_err(|_| {
            over(format!("you have {CONNECTIONS} connections to the daemon: close some"))
        })
    }

    /// Room for one session.
    pub(crate) fn session(&self) -> Result<Share> {
        let share = self.sessions.clone().try_acquire_owned();
        share.map_err(|_| {
            over(format!(
                "you have {SESSIONS} sessions: end some (`agentwatch sessions` lists them)"
            ))
        })
    }

    /// Lets every other user's connection that is ready go first. However many a user has, they share one
    /// place in the line.
    pub(crate) async fn turn(&self) {
        let _turn = self.turn.acquire().await;
        pace::wait(&self.budget, TURN_PAUSE).await;
        task::yield_now().await;
    }

    /// Waits, behind the user's other such requests, until they are within their share of the processors.
    /// Returns whether that took long.
    pub(crate) async fn costly_turn(&self) -> bool {
        let (asked, _turn) = (Instant::now(), self.costly_turn.acquire().await);
        pace::wait(&self.budget, pace::MAX_WAIT).await;
        asked.elapsed() > SHORT_PAUSE
    }

    /// The same, but only briefly, for work that a hook or a reader may be waiting for.
    pub(crate) async fn short_turn(&self) {
        let _turn = self.short_turn.acquire().await;
        pace::wait(&self.budget, SHORT_PAUSE).await;
    }

    /// Compiles a table, which reads no file.
    pub(crate) async fn compile(
        self: Arc<Self>,
        rules: Rules,
        grants: Vec<Grant>,
        purpose: Purpose,
    ) -> Result<Table> {
        // The session keeps the grants in several forms.
        let (budget, for_grants) = (self.budget.clone(), 4 * weigh(&grants));
        let pay = move |table: Table| {
            let bytes = size_of_val(table.cells()) + for_grants;
            Ok(table.paid_by(match purpose {
                Purpose::Start | Purpose::Add => budget.take(Resource::Sessions, bytes)?,
                Purpose::KeepGuard => budget.force(Resource::Sessions, bytes),
            }))
        };
        if let Some(table) = recent_tables::find(self.budget.account, &rules, &grants) {
            return pay(table);
        }
        let start = match purpose {
            Purpose::Start => {
                // It may pause, so it must leave a compiler for the user's running sessions.
                let places = if pace::is_counted(&self.budget) { COMPILERS as u32 } else { 1 };
                Some(self.starts.clone().acquire_many_owned(places).await?)
            }
            Purpose::Add => {
                self.short_turn().await;
                None
            }
            Purpose::KeepGuard => None,
        };
        let own = self.compilers.clone().acquire_owned().await?;
        let (shared, budget) = (ALL_COMPILERS.acquire().await?, self.budget.clone());
        let compile = move || {
            let _held = (own, shared);
            let may_pause = || start.is_some() && ALL_COMPILERS.available_permits() >= COMPILERS;
            let table = pace::in_steps(&budget, may_pause, |pause| {
                Table::compile_with_pauses(&rules, &grants, true, pause)
            })?;
            if start.is_some() {
                recent_tables::keep(budget.account, rules, grants, &table);
            }
            pay(table)
        };
        task::spawn_blocking(compile).await?
    }

    /// The memory of a session with these rules, beside its table and what grows as it runs.
    pub(crate) fn session_bytes(rules: &Rules) -> usize {
        (64 << 10) + 3 * weigh(rules)
    }

    /// Waits for room for one page of records on its way to a reader.
    pub(crate) async fn page(&self) -> Result<Share> {
        Ok(self.pages.clone().acquire_owned().await?)
    }

    /// Room for one more request that the waiting records be stored at once, if there is any.
    pub(crate) fn commit(&self) -> Option<Share> {
        self.commits.clone().try_acquire_owned().ok()
    }

    /// Waits until no other client of this user is being attached.
    pub(crate) async fn attach_turn(&self) -> Result<Share> {
        Ok(self.attaches.clone().acquire_owned().await?)
    }

    /// Reads the store on a worker.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let share = self.readers.clone().acquire_owned().await?;
        self.short_turn().await;
        self.on_worker(share, work).await
    }

    /// Runs `work`, which may hang on the user's files, on a worker and within a time limit.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let done =
            async { self.on_worker(self.workers.clone().acquire_owned().await?, work).await };
        time::timeout(WORK_TIMEOUT, done).await.map_err(|_| {
            let seconds = WORK_TIMEOUT.as_secs();
            ErrorCode::Timeout.with(format!(
                "the project's files were not read in {seconds} s: is their filesystem stuck?"
            ))
        })?
    }

    /// A worker that hangs keeps its share, so a user can tie up only a few threads.
    async fn on_worker<T: Send + 'static>(
        self: &Arc<Self>,
        share: Share,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let quota = self.clone();
        let work = move || {
            let _held = share;
            pace::for_request(&quota.budget, work)
        };
        task::spawn_blocking(work).await?
    }
}

fn over(message: impl Into<String>) -> anyhow::Error {
    ErrorCode::OverQuota.with(message).into()
}
