//! The list of the running sessions, and adding one to it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use tokio::sync::watch;
use tokio::task;

use super::parts::{Compiling, Parts};
use super::running::{Begin, RunningSession};
use crate::daemon::quota::Share;
use crate::daemon::saved::SavedSession;
use crate::daemon::services::Services;
use crate::sys::ProcessId;
use crate::sys::budget::Charge;
use crate::sys::cgroup::{Cgroup, Family};
use crate::sys::pidfd::identify;

const ROLL_BACK_TRIES: usize = 10;

/// The processes to move into a new session's cgroup.
pub(crate) enum Entrants {
    /// None, since the cgroup is watched in place.
    Nobody,
    /// The launcher's child, which waits to become the command.
    Child(ProcessId),
    /// A running client with its descendants.
    Family(Family),
}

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

    /// Ends the watch of a cgroup that had the same path as this one.
    pub(crate) async fn end_earlier_at(&self, cgroup: &Cgroup) {
        let is_earlier = |it: &Arc<RunningSession>| {
            it.info.cgroup.dir == cgroup.dir && it.info.cgroup != *cgroup
        };
        for earlier in self.all().into_iter().filter(is_earlier) {
            earlier.skip_launcher();
            let _ = earlier.ended().await;
        }
    }

    /// Starts a new session, whose cgroup exists, and moves `entrants` into that before the kernel
    /// programs know of it. If any step fails, nothing of the session is left.
    pub(crate) async fn start(
        &self,
        saved: SavedSession,
        entrants: Entrants,
        table: Compiling,
        share: (Share, Charge),
    ) -> Result<Arc<RunningSession>> {
        let info = saved.info.clone();
        let begun = async {
            // Moving a process waits for the kernel's other CPUs: the rest is done meanwhile.
            let (moved, parts, ()) = tokio::join!(
                admit(&info.cgroup, entrants),
                Parts::gather(&self.services, &info, table),
                self.services.saved.save_on_worker(saved.clone())
            );
            moved?;
            self.begin(saved, parts?, Begin::New(share.0, share.1)).await
        };
        begun.await.inspect_err(|_| {
            if !info.in_place() {
                roll_back(&info.cgroup);
            }
            self.services.saved.forget(&info.id);
        })
    }

    /// Puts a session in force, and lists it until it ends.
    pub(super) async fn begin(
        &self,
        saved: SavedSession,
        parts: Parts,
        begin: Begin,
    ) -> Result<Arc<RunningSession>> {
        let keep_alive = self.services.idle.keep_alive().await;
        let info = saved.info.clone();
        let is_outermost = || !self.holding(&info.cgroup.dir).iter().any(|outer| outer.enforces());
        let (session, finish) =
            RunningSession::begin(&self.services, saved, parts, begin, is_outermost).await?;
        let session = Arc::new(session);
        self.services.feed.metrics.count_session(&info.start, 1);
        self.running.send_modify(|all| all.push(session.clone()));

        let (Self { services, running }, begun) = (self.clone(), session.clone());
        tokio::spawn(async move {
            let is_nested = |other: &Arc<RunningSession>| {
                other.info.id != info.id && other.info.cgroup.dir.starts_with(&info.cgroup.dir)
            };
            let nested_ended = async {
                drop(running.subscribe().wait_for(|all| !all.iter().any(is_nested)).await)
            };
            let answer = tokio::select! {
                answer = session.run_to_end(finish, nested_ended) => answer,
                never = session.keep_links_guarded() => match never {},
            };
            running.send_modify(|all| all.retain(|other| other.info.id != info.id));
            services.feed.metrics.count_session(&info.start, -1);
            // Before the reply, so that the launcher's `leave` finds the daemon idle.
            drop((keep_alive, session));
            if let Some((reply, finished)) = answer {
                let _ = reply.send(finished);
            }
        });
        Ok(begun)
    }
}

async fn admit(cgroup: &Cgroup, entrants: Entrants) -> Result<()> {
    let cgroup = cgroup.clone();
    let admit = move || match entrants {
        Entrants::Nobody => Ok(()),
        Entrants::Child(child) => admit_child(&cgroup, child),
        Entrants::Family(family) => family
            .move_to(&cgroup.dir)
            .with_context(|| format!("it cannot be moved into {}", cgroup.dir)),
    };
    task::spawn_blocking(admit).await?
}

fn admit_child(cgroup: &Cgroup, child: ProcessId) -> Result<()> {
    let is_there = || identify(child.pid).is_ok_and(|now| now == child);
    ensure!(is_there(), "the command's process is gone");
    cgroup.admit(child.pid).with_context(|| format!("cannot move it into {}", cgroup.dir))?;
    ensure!(is_there(), "the command's process is gone");
    Ok(())
}

/// Moves the processes of a session that did not start back to where they came from.
fn roll_back(cgroup: &Cgroup) {
    // A running client may fork meanwhile, and the child is then left behind.
    let mut tries = (0..ROLL_BACK_TRIES).map(|_| cgroup.evacuate().and_then(|()| cgroup.remove()));
    if !tries.any(|outcome| outcome.is_ok()) {
        tracing::warn!("cannot empty and remove {}", cgroup.dir);
    }
}
