//! A running session, as the socket's side of the daemon knows it.

use std::sync::{Arc, Mutex};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use tokio::sync::oneshot;

use super::lock;
use super::protocol::{Context, Finished, VERSION};
use super::quota::{Quota, Share};
use crate::record::{Grant, Mode, Name, ProcessId, SessionId};
use crate::session::saved::Saved;

/// The launcher's word that its command has exited: the status, and where the answer goes.
pub type Finish = (Option<i32>, oneshot::Sender<Finished>);

/// A running session.
pub struct Live {
    /// Its id.
    pub id: SessionId,
    /// The directory of its cgroup.
    pub cgroup: Name,
    /// The `run` or `watch` that started it.
    pub launcher: ProcessId,
    /// Its owner's quota.
    pub quota: Arc<Quota>,
    /// Held while its grants are changed or it is ended, which take several steps.
    pub turn: tokio::sync::Mutex<()>,
    /// Its state, and that as a serialised [`Context`]: every hook call asks for one.
    state: Mutex<(Arc<Saved>, Vec<u8>)>,
    finish: Mutex<Option<oneshot::Sender<Finish>>>,
    _share: Option<Share>,
}

impl Live {
    /// The session, and where its launcher's [`Finish`] will arrive.
    pub fn new(
        saved: Arc<Saved>,
        quota: Arc<Quota>,
        share: Option<Share>,
    ) -> Result<(Arc<Self>, oneshot::Receiver<Finish>)> {
        let (finish, finished) = oneshot::channel();
        let live = Self {
            id: saved.id.clone(),
            cgroup: saved.cgroup.dir.clone(),
            launcher: saved.launcher,
            quota,
            turn: tokio::sync::Mutex::default(),
            state: Mutex::new((saved.clone(), context(&saved)?)),
            finish: Mutex::new(Some(finish)),
            _share: share,
        };
        Ok((Arc::new(live), finished))
    }

    /// Its state now.
    pub fn saved(&self) -> Arc<Saved> {
        lock(&self.state).0.clone()
    }

    /// Takes the state that has new grants.
    pub fn update(&self, saved: Arc<Saved>) -> Result<()> {
        let context = context(&saved)?;
        *lock(&self.state) = (saved, context);
        Ok(())
    }

    /// Its grants that have not expired.
    pub fn grants(&self) -> Vec<Grant> {
        let now = Timestamp::now();
        self.saved().grants.iter().filter(|grant| grant.until > now).cloned().collect()
    }

    /// Whether it enforces.
    pub fn enforces(&self) -> bool {
        self.saved().start.mode == Mode::Enforce
    }

    /// Says that the command has exited, and waits for the record to be complete.
    pub async fn finish(&self, status: Option<i32>) -> Result<Finished> {
        let finish = lock(&self.finish).take().context("the session was finished before")?;
        let (reply, finished) = oneshot::channel();
        let _ = finish.send((status, reply));
        finished.await.context("the session ended before its record was complete")
    }
}

fn context(saved: &Saved) -> Result<Vec<u8>> {
    let Saved { id: session, start, rules, grants, .. } = saved.clone();
    Ok(serde_json::to_vec(&Context { session, mode: start.mode, rules, grants })?)
}

/// The line that [`super::protocol::Reply::Context`] would be encoded as, from ready parts.
pub fn context_line(sessions: &[Arc<Live>]) -> Vec<u8> {
    let mut line = format!(r#"{{"v":{VERSION},"reply":"context","sessions":["#).into_bytes();
    for (index, session) in sessions.iter().enumerate() {
        line.extend((index > 0).then_some(b','));
        line.extend_from_slice(&lock(&session.state).1);
    }
    line.extend_from_slice(b"]}\n");
    line
}
