//! Sentinels and unlocks: who may ask for one, and putting it in force.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use procfs::process::Process;

use super::daemon::Daemon;
use super::live::Live;
use super::peer::Peer;
use super::protocol::{Reply, Scope};
use crate::gate::caller::client_above_process;
use crate::policy::Table;
use crate::record::{Body, Grant, GrantChange, GrantEvent, GrantKind, Name, Record};
use crate::session::saved::Saved;

/// The most live grants in one session.
const MAX_GRANTS: usize = 64;
const ASK_USER: &str = "ask the user to run it in a terminal of their own";

/// The sessions that a request is about, and whether the peer runs in them.
fn covered(daemon: &Daemon, peer: &Peer, scope: &Scope) -> Result<(Vec<Arc<Live>>, bool)> {
    let around = daemon.sessions_around(peer)?;
    if !around.is_empty() {
        return Ok((around, true));
    }
    let mut sessions = daemon.sessions();
    sessions.retain(|session| {
        let saved = session.saved();
        peer.acts_for(saved.owner.uid) && scope.covers(Some(&saved.id), &saved.start.root)
    });
    Ok((sessions, false))
}

/// Fails, with the reason, unless a peer outside every session speaks for the user.
async fn require_user(daemon: &Daemon, peer: &Peer) -> Result<()> {
    if peer.is_root() {
        return Ok(());
    }
    let process = peer.look_up(|pid| Process::new(pid.cast_signed()).map_err(io::Error::other))?;
    // Reading another process's command line can hang on that process's memory.
    let check = move || {
        ensure!(process.stat()?.tty_nr != 0, "`unlock` must be typed at a terminal: {ASK_USER}");
        match client_above_process(&process) {
            Some(client) => bail!("`unlock` is the user's, and {client} started it: {ASK_USER}"),
            None => Ok(()),
        }
    };
    daemon.quotas.of(peer.owner.uid).work(check).await
}

/// Opens a grant in each covered session whose rules permit it.
pub async fn open(
    daemon: &Daemon,
    peer: &Peer,
    scope: &Scope,
    kind: GrantKind,
    paths: Vec<Name>,
    millis: u64,
) -> Result<Reply> {
    let (sessions, inside) = covered(daemon, peer, scope)?;
    if kind == GrantKind::Unlock {
        ensure!(!inside, "nothing inside a session can unlock: {ASK_USER}");
        ensure!(
            peer.is_root() || !daemon.host().unlock_root_only,
            "the host policy reserves `unlock` for root: use `sudo agentwatch unlock`"
        );
    }
    let by_user = match kind {
        GrantKind::Unlock => require_user(daemon, peer).await.map(|()| true)?,
        GrantKind::Sentinel => !inside && require_user(daemon, peer).await.is_ok(),
    };
    let (mut grants, mut refusal) = (Vec::new(), None);
    for session in &sessions {
        let (saved, paths) = (session.saved(), paths.clone());
        let lifetime = Duration::from_millis(millis);
        let build = move || saved.rules.grant(kind, &paths, lifetime, by_user, Timestamp::now());
        let opened = async {
            let grant = session.quota.work(build).await?;
            let renewed = |old: &Grant| (old.kind, &old.paths) == (kind, &grant.paths);
            change(daemon, peer, session, renewed, Some(grant.clone())).await?;
            anyhow::Ok(grant)
        };
        match opened.await {
            Ok(grant) => grants.push((session.id.clone(), grant)),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    match refusal {
        // From inside, every session around has to agree.
        Some(error) if inside || grants.is_empty() => Err(error),
        _ => {
            if kind == GrantKind::Unlock && !peer.is_root() {
                daemon.unlocks.keep(peer.owner.uid, scope, paths, Duration::from_millis(millis));
            }
            Ok(Reply::Grants { sessions: sessions.len(), grants })
        }
    }
}

/// Closes the grants of `kind`, or all. That only tightens, so the session itself may ask.
pub async fn close(
    daemon: &Daemon,
    peer: &Peer,
    scope: &Scope,
    kind: Option<GrantKind>,
) -> Result<Reply> {
    let (sessions, _) = covered(daemon, peer, scope)?;
    if kind != Some(GrantKind::Sentinel) && *scope == Scope::All {
        daemon.unlocks.forget(|uid| peer.acts_for(uid));
    }
    let mut grants = Vec::new();
    for session in &sessions {
        let closes = |grant: &Grant| kind.is_none_or(|kind| kind == grant.kind);
        let closed = change(daemon, peer, session, closes, None).await?;
        grants.extend(closed.into_iter().map(|grant| (session.id.clone(), grant)));
    }
    Ok(Reply::Grants { sessions: sessions.len(), grants })
}

/// Lists the live grants.
pub fn list(daemon: &Daemon, peer: &Peer, scope: &Scope) -> Result<Reply> {
    let (sessions, _) = covered(daemon, peer, scope)?;
    let of = |session: &Arc<Live>| {
        let id = session.id.clone();
        session.grants().into_iter().map(move |grant| (id.clone(), grant))
    };
    Ok(Reply::Grants { sessions: sessions.len(), grants: sessions.iter().flat_map(of).collect() })
}

/// Closes some grants and perhaps opens one: in the kernel, the record and the saved state.
/// Returns the closed ones.
async fn change(
    daemon: &Daemon,
    peer: &Peer,
    session: &Live,
    closes: impl Fn(&Grant) -> bool,
    opened: Option<Grant>,
) -> Result<Vec<Grant>> {
    let _turn = session.turn.lock().await;
    let (closed, mut grants): (Vec<_>, Vec<_>) = session.grants().into_iter().partition(closes);
    if closed.is_empty() && opened.is_none() {
        return Ok(closed);
    }
    grants.extend(opened.clone());
    if grants.len() > MAX_GRANTS {
        bail!("the session has {MAX_GRANTS} live grants: close them with `agentwatch lock`");
    }
    let saved = Arc::new(Saved { grants, ..Saved::clone(&session.saved()) });
    let next = saved.clone();
    let table = session.quota.work(move || Table::compile(&next.rules, &next.grants)).await?;
    let events = closed.iter().cloned().map(|grant| (GrantEvent::Closed, grant));
    let events: Vec<_> = events.chain(opened.map(|grant| (GrantEvent::Opened, grant))).collect();
    let (id, uid) = (session.id.clone(), peer.owner.uid);
    let applied = daemon.engine.call(move |engine| {
        // What the session did up to now is judged by the grants that it had.
        engine.drain();
        let table = Arc::new(table);
        engine.kernel.set_table(&id, table.clone())?;
        for (event, grant) in events {
            let body = Body::Grant(Box::new(GrantChange { event, grant, uid }));
            engine.sessions.feed(Record::new(Timestamp::now(), id.clone(), body));
        }
        if let Some(session) = engine.sessions.watched.get_mut(&id) {
            session.correlator.set_table(table);
        }
        anyhow::Ok(())
    });
    applied.await??;
    session.update(saved.clone())?;
    daemon.save(saved).await;
    Ok(closed)
}
