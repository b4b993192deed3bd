//! Requests about history: whose a peer may read, and who may undo or purge.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::grants::{ASK_USER, require_no_client};
use super::peer::Peer;
use crate::daemon::state::Daemon;
use crate::history::{Answer, Ask, Needs, Store};
use crate::protocol::ErrorCode::{Forbidden, Timeout};
use crate::records::SessionId;

/// How long a running session's latest changes may take to be stored.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long one request waits for a first copy. The peer then asks again.
const FIRST_COPY_WAIT: Duration = Duration::from_millis(250);

/// The store of `uid`, or else the peer's own.
pub(super) fn store(daemon: &Daemon, peer: &Peer, uid: Option<u32>) -> Result<Arc<Store>> {
    let uid = uid.unwrap_or(peer.owner.uid);
    ensure!(peer.acts_for(uid), Forbidden.with("only root can read another user's history"));
    daemon.services.admit(uid)?;
    Ok(daemon.services.keepers.stores.of(uid))
}

pub(super) async fn answer(
    daemon: &Daemon,
    peer: &Peer,
    store: Arc<Store>,
    ask: Ask,
) -> Result<Answer> {
    match &ask {
        Ask::Overview { session, to_change: true, .. } | Ask::Mark { session, .. } => {
            require_right(daemon, peer, "undo", Some(session)).await?;
        }
        Ask::Purge => require_right(daemon, peer, "history --purge", None).await?,
        _ => {}
    }
    let history = |id: &SessionId| {
        let mut sessions = daemon.sessions.all().into_iter();
        sessions
            .find(|it| it.info.id == *id && peer.acts_for(it.info.owner.uid))?
            .history()
            .cloned()
    };
    let is_followed = match &ask {
        Ask::Overview { session, .. } if let Some(history) = history(session) => {
            let is_stored = history.settle(Needs::Nothing).within(SETTLE_TIMEOUT).await?;
            ensure!(
                is_stored,
                Timeout.with("the session's latest changes are still being copied: try again")
            );
            true
        }
        Ask::FirstCopy { session } => match history(session) {
            Some(history) => history.settle(Needs::Everything).within(FIRST_COPY_WAIT).await?,
            None => true,
        },
        _ => false,
    };
    daemon.services.quotas.of(peer.owner.uid).read(move || store.answer(ask, is_followed)).await
}

/// Inside a session, only that `session`'s own history may be changed. Outside, only by the user.
async fn require_right(
    daemon: &Daemon,
    peer: &Peer,
    command: &str,
    session: Option<&SessionId>,
) -> Result<()> {
    let Some(own) = peer.sessions(daemon)?.into_iter().next() else {
        return require_no_client(daemon, peer, command).await;
    };
    let what = if session.is_some() { "undo or redo another one" } else { "purge history" };
    ensure!(
        session == Some(&own.info.id),
        Forbidden.with(format!("nothing inside a session can {what}: {ASK_USER}"))
    );
    Ok(())
}
