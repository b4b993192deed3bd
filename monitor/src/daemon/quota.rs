//! What one user may take of the daemon, so that none can exhaust it for the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::{task, time};

use crate::protocol::ErrorCode;
use crate::sys::lock;

const CONNECTIONS: usize = 1024;
const SESSIONS: usize = 256;
const BUFFERED_BYTES: usize = 8 << 20;
const WORKERS: usize = 4;
const PAGES: usize = 32;
/// How long work on a user's files may take, the wait for a worker included.
const WORK_TIMEOUT: Duration = Duration::from_secs(30);

/// Every present user's quota.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<u32, Weak<Quota>>>);

impl Quotas {
    pub(crate) fn of(&self, uid: u32) -> Arc<Quota> {
        let mut quotas = lock(&self.0);
        quotas.get(&uid).and_then(Weak::upgrade).unwrap_or_else(|| {
            let [connections, sessions, bytes, workers, readers, pages] =
                [CONNECTIONS, SESSIONS, BUFFERED_BYTES, WORKERS, WORKERS, PAGES]
                    .map(|permits| Arc::new(Semaphore::new(permits)));
            let attaches = Arc::new(Semaphore::new(1));
            let quota =
                Arc::new(Quota { connections, sessions, bytes, workers, readers, pages, attaches });
            quotas.retain(|_, quota| quota.strong_count() > 0);
            quotas.insert(uid, Arc::downgrade(&quota));
            quota
        })
    }
}

/// One user's quota. Each share goes back when it is dropped.
pub(crate) struct Quota {
    connections: Arc<Semaphore>,
    sessions: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    workers: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    pages: Arc<Semaphore>,
    attaches: Arc<Semaphore>,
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

    /// Room for a part of a long request.
    pub(crate) fn bytes(&self, count: usize) -> Result<Share> {
        let share = self.bytes.clone().try_acquire_many_owned(count.try_into()?);
        share.map_err(|_| over("too many long requests at once: try again"))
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
