//! What one user may take of the daemon, so that none can exhaust it for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::{task, time};

use crate::policies::Table;
use crate::protocol::ErrorCode;
use crate::records::{Grant, Rules};
use crate::sys::budget::{Budget, Resource, weigh};
use crate::sys::{Account, lock};

const CONNECTIONS: usize = 1024;
const SESSIONS: usize = 256;
const WORKERS: usize = 4;
const COMPILERS: usize = 2;
const PAGES: usize = 32;
/// How long work on a user's files may take, the wait for a worker included.
const WORK_TIMEOUT: Duration = Duration::from_secs(30);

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
                attaches: permits(1),
                turn: Semaphore::new(1),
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
    attaches: Arc<Semaphore>,
    turn: Semaphore,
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
        task::yield_now().await;
    }

    /// Compiles a table, which reads no file. If it `may_refuse`, the table must fit in the user's budget.
    pub(crate) async fn compile(
        self: Arc<Self>,
        rules: Rules,
        grants: Vec<Grant>,
        may_refuse: bool,
    ) -> Result<Table> {
        let own = self.compilers.clone().acquire_owned().await?;
        let (shared, budget) = (ALL_COMPILERS.acquire().await?, self.budget.clone());
        let compile = move || {
            let _held = (own, shared);
            let table = Table::compile(&rules, &grants)?;
            // The session keeps the grants in several forms.
            let bytes = size_of_val(table.cells()) + 4 * weigh(&grants);
            Ok(table.paid_by(match may_refuse {
                true => budget.take(Resource::Sessions, bytes)?,
                false => budget.force(Resource::Sessions, bytes),
            }))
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

    /// Waits until no other client of this user is being attached.
    pub(crate) async fn attach_turn(&self) -> Result<Share> {
        Ok(self.attaches.clone().acquire_owned().await?)
    }

    /// Reads the store on a worker.
    pub(crate) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.on_worker(&self.readers, work).await
    }

    /// Runs `work`, which may hang on the user's files, on a worker and within a time limit.
    pub(crate) async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        time::timeout(WORK_TIMEOUT, self.on_worker(&self.workers, work)).await.map_err(|_| {
            let seconds = WORK_TIMEOUT.as_secs();
            ErrorCode::Timeout.with(format!(
                "the project's files were not read in {seconds} s: is their filesystem stuck?"
            ))
        })?
    }

    /// A worker that hangs keeps its share, so a user can tie up only a few threads.
    async fn on_worker<T: Send + 'static>(
        self: &Arc<Self>,
        pool: &Arc<Semaphore>,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let held = (pool.clone().acquire_owned().await?, self.clone());
        let work = move || {
            let _held = held;
            work()
        };
        task::spawn_blocking(work).await?
    }
}

fn over(message: impl Into<String>) -> anyhow::Error {
    ErrorCode::OverQuota.with(message).into()
}
