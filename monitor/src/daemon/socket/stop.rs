//! Stopping a session: who may, and ending its processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use rustix::process::Signal;
use tokio::{task, time};

use super::grants::{ASK_USER, require_no_client};
use super::peer::Peer;
use crate::daemon::sessions::RunningSession;
use crate::daemon::state::Daemon;
use crate::protocol::ErrorCode::{Forbidden, NoSession};
use crate::protocol::Stopped;
use crate::records::SessionId;
use crate::sys::pidfd::Pidfd;
use crate::sys::{cgroup, lock};

/// How long processes have after SIGTERM, to restore the terminal and save their state.
const GRACE_PERIOD: Duration = Duration::from_secs(5);
/// How long killed processes may take to go.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a launcher has to report its command's exit status. It may be suspended.
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(2);

/// The stopped sessions whose launchers are still there, and may yet ask for the closing record.
#[derive(Clone, Default)]
pub(crate) struct StoppedSessions(Arc<Mutex<HashMap<SessionId, Arc<RunningSession>>>>);

impl StoppedSessions {
    /// Keeps `session` until its launcher has exited.
    pub(crate) fn keep(&self, session: Arc<RunningSession>) {
        let Some(launcher) = Pidfd::of(session.launcher()) else { return };
        let (sessions, id) = (self.0.clone(), session.info.id.clone());
        if lock(&self.0).insert(id.clone(), session).is_none() {
            tokio::spawn(async move {
                let _ = launcher.exited().await;
                lock(&sessions).remove(&id);
            });
        }
    }

    pub(crate) fn find(&self, id: &SessionId) -> Option<Arc<RunningSession>> {
        lock(&self.0).get(id).cloned()
    }
}

async fn require_person(daemon: &Daemon, peer: &Peer) -> Result<()> {
    ensure!(
        peer.sessions(daemon)?.is_empty(),
        Forbidden.with(format!("nothing inside a session can stop one: {ASK_USER}"))
    );
    require_no_client(daemon, peer, "stop").await
}

/// The session `id`, if the peer may stop it. Another user's gets the answer for an unknown one.
pub(crate) async fn permitted(
    daemon: &Daemon,
    peer: &Peer,
    id: &SessionId,
) -> Result<Arc<RunningSession>> {
    require_person(daemon, peer).await?;
    let mut sessions = daemon.sessions.all().into_iter();
    let session = sessions.find(|it| it.info.id == *id && peer.acts_for(it.info.owner.uid));
    let session = session.ok_or(NoSession.with("you have no running session of that name"))?;
    if let Some(target) = &session.info.start.watch {
        bail!(Forbidden.with(format!("the host policy watches the {target}: stop that, or remove its [[watch]] table and reload")));
    }
    Ok(session)
}

/// Kills the processes of a session that no daemon could take over.
pub(crate) async fn stop_frozen(daemon: &Daemon, peer: &Peer, id: &SessionId) -> Result<Stopped> {
    require_person(daemon, peer).await?;
    let killed = time::timeout(KILL_TIMEOUT, daemon.frozen.kill(id)).await;
    let killed = killed
        .context("its processes did not exit on SIGKILL: it stays frozen until they have")??;
    Ok(Stopped { session: id.clone(), killed, stored: true, ..Stopped::default() })
}

/// Ends a session, and waits until its record is complete.
pub(crate) async fn stop(daemon: &Daemon, session: &RunningSession) -> Result<Stopped> {
    let info = &session.info;
    let mut stopped =
        Stopped { session: info.id.clone(), watch: info.in_place(), ..Stopped::default() };
    if !stopped.watch {
        let mut nested = daemon.sessions.all();
        nested
            .retain(|it| it.info.id != info.id && it.info.cgroup.dir.starts_with(&info.cgroup.dir));
        session.expect_stop(GRACE_PERIOD + KILL_TIMEOUT);
        nested.iter().for_each(|inner| inner.expect_stop(GRACE_PERIOD + KILL_TIMEOUT));
        stopped.signalled = terminate(daemon, session, &nested).await?;
        stopped.killed = kill_after_grace(session).await?;
        for inner in nested {
            inner.skip_launcher();
            if !inner.info.in_place() {
                stopped.nested.push(inner.info.id.clone());
            }
        }
        let _ = time::timeout(LAUNCHER_TIMEOUT, session.ended()).await;
    }
    session.skip_launcher();
    stopped.stored = session.ended().await?.unstored.is_empty();
    Ok(stopped)
}

/// Sends SIGTERM and SIGCONT to the session's processes, and returns how many there were.
async fn terminate(
    daemon: &Daemon,
    session: &RunningSession,
    nested: &[Arc<RunningSession>],
) -> Result<usize> {
    let (mount, info) = (daemon.services.cgroups.clone(), session.info.clone());
    let nested: Vec<_> = nested.iter().map(|inner| inner.info.clone()).collect();
    let members = session.members.clone();
    let signal_all = move || {
        // A nested `run` would pass SIGTERM on, and many programs take a second one as an order to
        // exit at once. It exits with its command.
        let is_nested_run = |pid: u32| {
            nested.iter().any(|inner| {
                inner.launcher.pid == pid
                    && cgroup::of_process(&mount, pid)
                        .is_ok_and(|dir| !dir.starts_with(&inner.cgroup.dir))
            })
        };
        let mut signalled = members.signal_moved(&[Signal::TERM, Signal::CONT]);
        for pid in info.cgroup.processes() {
            if is_nested_run(pid) {
                info.cgroup.signal(&mount, pid, &[Signal::CONT]);
            } else if info.cgroup.signal(&mount, pid, &[Signal::TERM, Signal::CONT]) {
                signalled += 1;
            }
        }
        signalled
    };
    Ok(task::spawn_blocking(signal_all).await?)
}

/// Waits for the session's processes to exit. Returns how many had to be killed for that.
async fn kill_after_grace(session: &RunningSession) -> Result<usize> {
    let (cgroup, members) = (&session.info.cgroup, &session.members);
    if let Ok(Ok(())) = time::timeout(GRACE_PERIOD, members.gone()).await {
        return Ok(0);
    }
    let killed = members.pids().await.len();
    members.kill().await.with_context(|| format!("cannot kill the processes of {}", cgroup.dir))?;
    let Ok(gone) = time::timeout(KILL_TIMEOUT, members.gone()).await else {
        let pids: Vec<_> = members.pids().await.iter().take(5).map(u32::to_string).collect();
        bail!(
            "pid {} did not exit on SIGKILL, as happens on a stuck filesystem: the session stays \
             guarded, and ends when its processes have gone",
            pids.join(", ")
        )
    };
    gone?;
    Ok(killed)
}
