//! The list of the running sessions.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;

use super::parts::Parts;
use super::running::{Begin, RunningSession};
use crate::daemon::saved::SavedSession;
use crate::daemon::services::Services;

#[derive(Clone)]
pub(crate) struct Sessions {
    services: Arc<Services>,
    running: watch::Sender<Vec<Arc<RunningSession>>>,
}

impl Sessions {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, running: watch::Sender::default() }
    }

    pub(crate) fn all(&self) -> Vec<Arc<RunningSession>> {
        self.running.borrow().clone()
    }

    /// Those whose cgroups hold `cgroup`, innermost first.
    pub(crate) fn holding(&self, cgroup: &Path) -> Vec<Arc<RunningSession>> {
        let all = self.running.borrow();
        let mut holding: Vec<_> =
            all.iter().filter(|it| cgroup.starts_with(&it.info.cgroup.dir)).cloned().collect();
        holding.sort_by_key(|it| std::cmp::Reverse(it.info.cgroup.dir.as_bytes().len()));
        holding
    }

    /// Puts a session in force, and lists it until it ends.
    pub(crate) async fn begin(
        &self,
        saved: SavedSession,
        parts: Parts,
        begin: Begin,
    ) -> Result<()> {
        let keep_alive = self.services.idle.keep_alive().await;
        let info = saved.info.clone();
        let is_outermost = || !self.holding(&info.cgroup.dir).iter().any(|outer| outer.enforces());
        let (session, finish) =
            RunningSession::begin(&self.services, saved, parts, begin, is_outermost).await?;
        let session = Arc::new(session);
        self.services.feed.metrics.count_session(&info.start.layers, 1);
        self.running.send_modify(|all| all.push(session.clone()));

        let Self { services, running } = self.clone();
        tokio::spawn(async move {
            let is_nested = |other: &Arc<RunningSession>| {
                other.info.id != info.id && other.info.cgroup.dir.starts_with(&info.cgroup.dir)
            };
            let nested_ended = async {
                drop(running.subscribe().wait_for(|all| !all.iter().any(is_nested)).await)
            };
            let answer = session.run_to_end(finish, nested_ended).await;
            running.send_modify(|all| all.retain(|other| other.info.id != info.id));
            services.feed.metrics.count_session(&info.start.layers, -1);
            // Before the reply, so that the launcher's `leave` finds the daemon idle.
            drop((keep_alive, session));
            if let Some((reply, finished)) = answer {
                let _ = reply.send(finished);
            }
        });
        Ok(())
    }
}
