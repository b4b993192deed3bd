//! What a daemon does with the sessions that an earlier one left.

use std::process;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::time::{Instant, timeout_at};

use super::parts::{self, Parts};
use super::registry::Sessions;
use super::running::Begin;
use crate::daemon::engine::Engine;
use crate::daemon::saved::{self, SavedSession, SavedSessions, SessionInfo};
use crate::daemon::services::Services;
use crate::daemon::stats::SessionStats;
use crate::records::{Body, Record, Session, SessionState};
use crate::sys::cgroup;

/// How long the daemon puts off serving for the sessions' files to be read. A hook waits meanwhile.
const REREAD_TIMEOUT: Duration = Duration::from_secs(1);

/// The sessions that an earlier daemon left, unless this process is in one of them.
pub(crate) fn left_behind(saved_sessions: &SavedSessions) -> Result<Vec<SavedSession>> {
    let sessions = saved_sessions.load().context("cannot read the saved sessions")?;
    let own = cgroup::mount().ok().and_then(|mount| cgroup::of_process(&mount, process::id()).ok());
    let holds_us = |info: &&SessionInfo| {
        let beneath = own.as_ref().is_some_and(|own| own.starts_with(&info.cgroup.dir));
        beneath && info.boot == saved::boot() && info.cgroup.exists()
    };
    if let Some(info) = sessions.iter().map(|saved| &*saved.info).find(holds_us) {
        bail!("the daemon cannot run inside session {}: start it from outside", info.id);
    }
    Ok(sessions)
}

/// Puts the saved sessions back in force, and only then detaches the earlier daemon's programs.
pub(crate) async fn take_over(
    services: &Arc<Services>,
    sessions: &Sessions,
    left: Vec<SavedSession>,
) -> Result<()> {
    let mut gathering = Vec::new();
    for saved in left {
        let services = services.clone();
        gathering.push(tokio::spawn(async move { (gather(&services, &saved).await, saved) }));
    }
    for gathered in gathering {
        let (parts, saved) = gathered.await?;
        let info = saved.info.clone();
        match async { sessions.begin(saved, parts?, Begin::Inherited).await }.await {
            Ok(_) => tracing::info!("session {} is taken over", info.id),
            Err(error) => {
                tracing::warn!("session {} is no longer watched: {error:#}", info.id);
                services.recorder.push(
                    &crate::sys::budget::Budget::of(info.owner.uid),
                    last_records(&services.saved, &info),
                );
                services.saved.forget(&info.id);
                if !info.in_place() && info.boot == saved::boot() {
                    // This fails while it has processes.
                    let _ = info.cgroup.remove();
                }
            }
        }
    }
    services.engine.call(Engine::take_over).await??;
    // Until a session's files have been read again, any change to one is in doubt.
    let deadline = Instant::now() + REREAD_TIMEOUT;
    for session in sessions.all() {
        let _ = timeout_at(deadline, session.engine.settled(&session.info.id)).await;
    }
    Ok(())
}

async fn gather(services: &Services, saved: &SavedSession) -> Result<Parts> {
    let info = &saved.info;
    ensure!(info.boot == saved::boot(), "the machine has restarted");
    if !info.in_place() && info.cgroup.exists() {
        // Version 0.1.0 left no mark.
        info.cgroup.mark();
    }
    let table = parts::compile(services, info.owner.uid, &info.rules, &saved.grants, false);
    match Parts::gather(services, info, table).await {
        Err(_) => Parts::without_files(services, saved).await,
        parts => parts,
    }
}

/// The last records of a session that no daemon will watch again.
pub(crate) fn last_records(saved_sessions: &SavedSessions, info: &SessionInfo) -> [Record; 2] {
    let counters = saved_sessions.counters_file(&info.id);
    let mut stats = SessionStats::open(&counters, info.start.root.clone());
    let mut closing = Session { state: SessionState::Ended, ..info.start.clone() };
    stats.complete(&mut closing);
    [info.gap_record(stats.counts.watched), info.record(Body::Session(closing.into()))]
}
