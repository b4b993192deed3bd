//! How other threads give the engine work.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use anyhow::{Context as _, Result};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use super::correlators::NewSession;
use super::{Engine, Job};
use crate::bpf::{HardLinks, Kernel};
use crate::daemon::marks::Marks;
use crate::daemon::recorder::Recorder;
use crate::exporters::Metrics;
use crate::policies::Table;
use crate::records::{Body, GrantChange, Record, SessionId};
use crate::sys::{Account, spawn_vital};

/// How many generations of processes can get their roles before a new session is enforced.
const MAX_MARKING_ROUNDS: usize = 8;

/// Sends jobs to the engine's thread.
#[derive(Clone)]
pub(crate) struct EngineHandle {
    jobs: mpsc::Sender<(Option<Account>, Job)>,
    /// Whose events its jobs wait for. With none, they run at once.
    account: Option<Account>,
    /// An eventfd, which wakes the thread for a job.
    wakeup: Arc<OwnedFd>,
}

impl EngineHandle {
    /// Starts the engine's thread.
    pub(crate) fn start(
        kernel: Kernel,
        recorder: Recorder,
        metrics: Arc<Metrics>,
        marks: Marks,
    ) -> Result<Self> {
        let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (jobs, inbox) = mpsc::channel();
        let handle = Self { jobs, account: None, wakeup: wakeup.clone() };
        let programs = kernel.program_names().map(|program| (program, 0));
        metrics.update(|counters| counters.skipped.extend(programs));
        spawn_vital("engine", move || {
            Engine::new(kernel, recorder, metrics, marks).run(&inbox, &wakeup)
        })
        .context("cannot start the engine's thread")?;
        Ok(handle)
    }

    /// A handle whose jobs run once all that the sessions of `uid` have done so far has been through their
    /// correlators.
    pub(crate) fn of(&self, uid: u32) -> Self {
        Self { account: Some(Account::of(uid)), ..self.clone() }
    }

    /// Runs `job` on the engine's thread. The answer need not be waited for.
    pub(crate) fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        let _ = self.jobs.send((self.account, Box::new(|engine| drop(sender.send(job(engine))))));
        let _ = rustix::io::write(&self.wakeup, &1_u64.to_ne_bytes());
        answer
    }

    /// For another thread: blocks until a job would run.
    pub(crate) fn catch_up(&self) {
        let _ = self.call(|_| ()).blocking_recv();
    }

    /// Puts a session in force. If that fails, nothing of it is left in the engine.
    pub(crate) async fn add(&self, session: NewSession) -> Result<()> {
        let (id, enforcement) = (session.info.id.clone(), session.enforcement);
        self.call(move |engine| engine.add(session)).await??;
        // A client that is running already gets its rights first, or it could be killed for saving
        // its own settings. What others do meanwhile is on the record, and is answered from there.
        // So does a helper, and then each child that it has forked before it had its own.
        let mut given = 0;
        for _ in 0..MAX_MARKING_ROUNDS {
            let id = id.clone();
            let now = self.call(move |engine| engine.mark_processes_of(&id)).await?;
            if std::mem::replace(&mut given, now) == now {
                break;
            }
        }
        self.call(move |engine| engine.enforce(&id, enforcement)).await?
    }

    /// Puts the `table` that results from `changes` in force, with any `links` that were found anew,
    /// and records the changes.
    pub(crate) async fn set_grants(
        &self,
        id: &SessionId,
        table: Arc<Table>,
        links: Option<HardLinks>,
        changes: Vec<GrantChange>,
    ) -> Result<()> {
        let (id, account, (done, recorded)) =
            (id.clone(), self.account.unwrap_or(Account(0)), oneshot::channel());
        let switch = move |engine: &mut Engine| {
            // What the session did up to now is judged by the grants that it had.
            engine.fetch();
            engine.kernel.set_table(&id, table.clone(), links)?;
            let record = move |engine: &mut Engine| {
                for change in changes {
                    let body = Body::Grant(Box::new(change));
                    engine.correlators.feed(Record::new(engine.now, id.clone(), body));
                }
                engine.correlators.set_table(&id, table);
                let _ = done.send(());
            };
            engine.jobs.add(account, Box::new(record), &engine.kernel, engine.fetched);
            anyhow::Ok(())
        };
        self.call(switch).await??;
        Ok(recorded.await?)
    }

    /// Answers once the restores for all that a session has done so far are finished.
    pub(crate) fn settled(&self, id: &SessionId) -> oneshot::Receiver<()> {
        let (id, (done, settled)) = (id.clone(), oneshot::channel());
        self.call(move |engine| engine.settle(&id, Box::new(|| _ = done.send(()))));
        settled
    }

    /// Stops the engine, and waits until it has let go of the kernel programs. Sessions stay in
    /// the kernel, for the next daemon.
    pub(crate) async fn stop(&self) {
        let _ = self.call(Engine::stop).await;
        // A job that is never run is dropped with the inbox, which outlives the engine.
        while self.call(|_| ()).await.is_ok() {}
    }
}
