//! What a daemon does with the sessions that an earlier one left.

use std::process;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use jiff::Timestamp;

use super::daemon::Daemon;
use super::engine::Engine;
use super::home::Claim;
use super::ledger::{Ledger, Tally};
use super::lifecycle::{self, Origin, Parts};
use crate::correlate::Output;
use crate::instance::Instance;
use crate::kernel::{Kernel, cgroup};
use crate::policy::{Host, Table};
use crate::record::{Body, Loss, LossCause, Record, Session, SessionState};
use crate::session::saved::{self, Saved, SavedSessions};
use crate::store::Store;

/// The sessions that an earlier daemon left, unless this process is in one of them.
pub fn left_behind(saved_sessions: &SavedSessions) -> Result<Vec<Saved>> {
    let sessions = saved_sessions.load().context("cannot read the saved sessions")?;
    let own = cgroup::mount().ok().and_then(|mount| cgroup::of_process(&mount, process::id()).ok());
    let holds_us = |saved: &&Saved| {
        let beneath = own.as_ref().is_some_and(|own| own.starts_with(&saved.cgroup.dir));
        beneath && saved.boot == saved::boot() && saved.cgroup.exists()
    };
    if let Some(saved) = sessions.iter().find(holds_us) {
        bail!("the daemon cannot run inside session {}: start it from outside", saved.id);
    }
    Ok(sessions)
}

/// Puts the saved sessions back in force, and only then detaches the earlier daemon's programs.
pub async fn inherit(daemon: &Arc<Daemon>, sessions: Vec<Saved>) -> Result<()> {
    let mut gathering = Vec::new();
    for saved in sessions {
        let (daemon, saved) = (daemon.clone(), Arc::new(saved));
        gathering.push(tokio::spawn(async move { (gather(&daemon, &saved).await, saved) }));
    }
    for gathered in gathering {
        let (parts, saved) = gathered.await?;
        let begun =
            async { lifecycle::begin(daemon, saved.clone(), parts?, Origin::Inherited).await };
        match begun.await {
            Ok(()) => tracing::info!("session {} is taken over", saved.id),
            Err(error) => {
                tracing::warn!("session {} is no longer watched: {error:#}", saved.id);
                let records = abandon(&daemon.saved_sessions, &saved);
                daemon.recorder.push(&mut records.into());
                daemon.saved_sessions.forget(&saved.id);
            }
        }
    }
    daemon.engine.call(|engine| engine.kernel.take_over()).await?
}

/// A session whose files cannot be read now is still watched and fenced.
async fn gather(daemon: &Daemon, saved: &Arc<Saved>) -> Result<Parts> {
    ensure!(saved.boot == saved::boot(), "the machine has restarted");
    let table = lifecycle::compile(daemon, saved.owner.uid, &saved.rules, &saved.grants);
    Parts::gather(daemon, saved, table).await.or_else(|error| {
        tracing::warn!("session {}: files will not be put back: {error:#}", saved.id);
        let table = Arc::new(Table::compile(&saved.rules, &saved.grants)?);
        Ok(Parts { table, guarded: Vec::new(), responder: None, view: lifecycle::viewpoint(saved) })
    })
}

/// Tells a new correlator what the old one knew, and of the time without a daemon.
pub fn catch_up(engine: &mut Engine, saved: &Saved, tally: &Tally) {
    if let Some(session) = engine.sessions.watched.get_mut(&saved.id) {
        session.correlator.resume(tally.alerts, &tally.clients);
        for opening in saved.openings() {
            // The store has these records already.
            session.correlator.feed(record(saved, opening), &mut Output::default());
        }
    }
    engine.sessions.feed(gap(saved, tally));
}

fn record(saved: &Saved, body: Body) -> Record {
    Record::new(Timestamp::now(), saved.id.clone(), body)
}

fn gap(saved: &Saved, tally: &Tally) -> Record {
    let loss = Loss { count: 0, cause: LossCause::DaemonDown, processes: 0, since: tally.watched };
    record(saved, Body::Loss(loss))
}

/// The last records of a session that no daemon will watch again.
fn abandon(saved_sessions: &SavedSessions, saved: &Saved) -> [Record; 2] {
    let mut ledger = Ledger::open(&saved_sessions.tally(&saved.id), saved.start.root.clone());
    let mut closing = Session { state: SessionState::Ended, ..saved.start.clone() };
    ledger.complete(&mut closing);
    [gap(saved, &ledger.tally), record(saved, Body::Session(closing.into()))]
}

/// Lets go of all that a stopped daemon left in force. The sessions' processes run on, unwatched.
/// Returns the number of sessions.
pub fn release(instance: &Instance) -> Result<usize> {
    super::service::start_log(tracing::Level::WARN);
    let _claim = Claim::take(instance)?
        .context("the daemon is running: stop it first, with `systemctl stop agentwatch`")?;
    let saved_sessions = SavedSessions::open(instance)?;
    let sessions = left_behind(&saved_sessions)?;
    match Kernel::load(instance) {
        Ok(mut kernel) => kernel.take_over()?,
        // Where the programs cannot load, none were left.
        Err(_) if sessions.is_empty() => {}
        Err(error) => return Err(error),
    }
    let mut records = Vec::new();
    for saved in sessions.iter().rev() {
        if !saved.in_place() && saved.boot == saved::boot() {
            // Processes may fork, or take a moment to go, while they are being moved.
            let attempt = || saved.cgroup.evacuate().and_then(|()| saved.cgroup.remove());
            (0..100)
                .fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
                .with_context(|| format!("cannot remove {}", saved.cgroup.dir))?;
        }
        records.extend(abandon(&saved_sessions, saved));
        saved_sessions.forget(&saved.id);
    }
    let _ = std::fs::remove_file(instance.socket());
    if !records.is_empty() {
        let retention = Host::load(instance).unwrap_or_default().retention;
        let stored =
            Store::open(&instance.state_dir(), retention).and_then(|mut s| s.append(&records));
        if let Err(error) = stored {
            tracing::warn!("cannot record that the sessions were released: {error:#}");
        }
    }
    Ok(sessions.len())
}
