//! Requests about sentinels and unlocks: who may make which, and for which sessions.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use procfs::process::Process;

use super::peer::Peer;
use crate::clients::processes::client_above;
use crate::daemon::sessions::RunningSession;
use crate::daemon::state::Daemon;
use crate::policies::Scope;
use crate::protocol::ErrorCode::{Forbidden, Policy};
use crate::protocol::Reply;
use crate::records::{Grant, GrantKind, SessionId};
use crate::sys::BytePath;

pub(super) const ASK_USER: &str = "ask the user to run it in a terminal of their own";

/// The sessions that a request is about, and whether the peer runs in them.
fn covered(
    daemon: &Daemon,
    peer: &Peer,
    scope: &Scope,
) -> Result<(Vec<Arc<RunningSession>>, bool)> {
    let around = peer.sessions(daemon)?;
    if !around.is_empty() {
        return Ok((around, true));
    }
    let mut sessions = daemon.sessions.all();
    sessions.retain(|session| {
        let info = &session.info;
        peer.acts_for(info.owner.uid) && scope.covers(Some(&info.id), &info.start.root)
    });
    Ok((sessions, false))
}

/// Fails, with the reason, unless a peer outside every session speaks for the user.
async fn require_user(daemon: &Daemon, peer: &Peer) -> Result<()> {
    if peer.is_root() {
        return Ok(());
    }
    ensure!(
        process_of(peer)?.stat()?.tty_nr != 0,
        Forbidden.with(format!("`unlock` must be typed at a terminal: {ASK_USER}"))
    );
    require_no_client(daemon, peer, "unlock").await
}

/// Fails if a client is among the ancestors of the peer, which runs `agentwatch COMMAND`.
pub(super) async fn require_no_client(daemon: &Daemon, peer: &Peer, command: &str) -> Result<()> {
    let (process, owner) = (process_of(peer)?, peer.owner.clone());
    // Reading another process's command line can hang on that process's memory.
    let find =
        move || Ok(owner.with_rights(|| client_above(&process))?.map(|adapter| adapter.program));
    match daemon.services.quotas.of(peer.owner.uid).work(find).await? {
        Some(client) => bail!(
            Forbidden
                .with(format!("`{command}` is the user's, and {client} started it: {ASK_USER}"))
        ),
        None => Ok(()),
    }
}

fn process_of(peer: &Peer) -> Result<Process> {
    peer.look_up(|pid| Process::new(pid.cast_signed()).map_err(io::Error::other))
}

/// Opens a grant in each covered session whose rules permit it.
pub(crate) async fn open(
    daemon: &Daemon,
    peer: &Peer,
    scope: &Scope,
    kind: GrantKind,
    paths: Vec<BytePath>,
    millis: u64,
) -> Result<Reply> {
    let (sessions, inside) = covered(daemon, peer, scope)?;
    if kind == GrantKind::Unlock {
        ensure!(
            !inside,
            Forbidden.with(format!("nothing inside a session can unlock: {ASK_USER}"))
        );
        ensure!(
            peer.is_root() || !daemon.config().policy.only_root_unlocks(),
            Forbidden
                .with("the host policy reserves `unlock` for root: use `sudo agentwatch unlock`")
        );
    }
    let by_user = match kind {
        GrantKind::Unlock => require_user(daemon, peer).await.map(|()| true)?,
        _ => !inside && require_user(daemon, peer).await.is_ok(),
    };
    let (mut grants, mut replaced, mut refusal) = (Vec::new(), Vec::new(), None);
    for session in &sessions {
        let (info, paths) = (session.info.clone(), paths.clone());
        let lifetime = Duration::from_millis(millis);
        let build = move || info.rules.grant(kind, &paths, lifetime, by_user, Timestamp::now());
        let opened = async {
            let grant = session.quota.work(build).await.map_err(|error| Policy.tag(error))?;
            let renewed = |old: &Grant| (old.kind, &old.paths) == (kind, &grant.paths);
            let old = session.change_grants(peer.owner.uid, renewed, vec![grant.clone()]).await?;
            replaced.push((session, grant.clone(), old));
            anyhow::Ok(grant)
        };
        match opened.await {
            Ok(grant) => grants.push((session.info.id.clone(), grant)),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    match refusal {
        // From inside, every session around has to agree.
        Some(error) if inside || grants.is_empty() => {
            for (session, new, old) in replaced {
                // Apart, since opening can be refused.
                session.change_grants(peer.owner.uid, |grant| *grant == new, Vec::new()).await?;
                let _ = session.change_grants(peer.owner.uid, |_| false, old).await;
            }
            Err(error)
        }
        _ => {
            if kind == GrantKind::Unlock && !peer.is_root() {
                daemon.unlocks.keep(peer.owner.uid, scope, paths, Duration::from_millis(millis));
            }
            live(&sessions, grants).await
        }
    }
}

/// Closes the grants of `kind`, or all. That only tightens, so the session itself may ask.
pub(crate) async fn close(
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
        let closes =
            |grant: &Grant| grant.kind.is_requested() && kind.is_none_or(|kind| kind == grant.kind);
        let closed = session.change_grants(peer.owner.uid, closes, Vec::new()).await?;
        grants.extend(closed.into_iter().map(|grant| (session.info.id.clone(), grant)));
    }
    Ok(Reply::Grants { sessions: sessions.len(), grants, fenced: Vec::new() })
}

/// Lists the live grants.
pub(crate) async fn list(daemon: &Daemon, peer: &Peer, scope: &Scope) -> Result<Reply> {
    let (sessions, _) = covered(daemon, peer, scope)?;
    let of = |session: &Arc<RunningSession>| {
        let id = session.info.id.clone();
        session
            .grants()
            .into_iter()
            .filter(|grant| grant.kind.is_requested())
            .map(move |grant| (id.clone(), grant))
    };
    let grants = sessions.iter().flat_map(of).collect();
    live(&sessions, grants).await
}

/// The answer about grants that are open in these sessions.
async fn live(sessions: &[Arc<RunningSession>], grants: Vec<(SessionId, Grant)>) -> Result<Reply> {
    let mut fenced = Vec::new();
    for session in sessions {
        let id = &session.info.id;
        let own = grants.iter().filter(|(of, grant)| of == id && grant.kind == GrantKind::Unlock);
        let globs = own.flat_map(|(_, grant)| grant.paths.clone()).collect();
        fenced.extend(session.fenced_off(globs).await?.into_iter().map(|glob| (id.clone(), glob)));
    }
    Ok(Reply::Grants { sessions: sessions.len(), grants, fenced })
}
