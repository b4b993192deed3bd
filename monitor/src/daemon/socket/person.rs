//! The requests by which a person follows an alert up: marking it as seen, and allowing its path.

use anyhow::{Result, ensure};

use super::grants::{ASK_USER, require_no_client};
use super::peer::Peer;
use crate::daemon::state::Daemon;
use crate::protocol::ErrorCode::Forbidden;
use crate::protocol::{Followed, Reply};
use crate::records::Layer;
use crate::storage::Seen;

async fn require_person(daemon: &Daemon, peer: &Peer, command: &str) -> Result<()> {
    ensure!(
        peer.sessions(daemon)?.is_empty(),
        Forbidden.with(format!("`{command}` does not work inside a session: {ASK_USER}"))
    );
    require_no_client(daemon, peer, command).await
}

pub(super) async fn seen(daemon: &Daemon, peer: &Peer, more: Option<Seen>) -> Result<Reply> {
    if more.is_some() {
        require_person(daemon, peer, "alerts --seen").await?;
        daemon.services.admit(peer.owner.uid)?;
    }
    let (dir, uid) = (daemon.services.feed.instance.state_dir(), peer.owner.uid);
    let seen = daemon.services.quotas.of(uid).read(move || Seen::update(&dir, uid, more)).await?;
    Ok(Reply::Seen(seen))
}

/// Has each of the peer's own sessions read the user policy again.
pub(super) async fn follow_policy(daemon: &Daemon, peer: &Peer) -> Result<Reply> {
    require_person(daemon, peer, "allow").await?;
    let mut sessions = Vec::new();
    for running in daemon.sessions.all().iter().filter(|it| it.info.owner.uid == peer.owner.uid) {
        let (session, root) = (running.info.id.clone(), running.info.start.root.clone());
        let followed = running.follow_user_policy(daemon.config()).await;
        let error = followed.as_ref().err().map(|error| format!("{error:#}"));
        let (changed, left_out) = followed.unwrap_or_default();
        let landlock = running.info.start.layers.contains(&Layer::Landlock);
        sessions.push(Followed { session, root, changed, landlock, left_out, error });
    }
    Ok(Reply::Followed { sessions })
}
