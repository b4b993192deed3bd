//! Tool calls that are announced outside every session, though their project has one.

use anyhow::{Result, ensure};

use super::peer::Peer;
use crate::daemon::state::Daemon;
use crate::protocol::ErrorCode::Forbidden;
use crate::records::Call;
use crate::sys::BytePath;

/// Tells the peer's own sessions at `root` of `call`. Each decides whether that calls for an alert.
pub(crate) async fn announce(
    daemon: &Daemon,
    peer: &Peer,
    root: &BytePath,
    mut call: Call,
) -> Result<()> {
    ensure!(
        peer.sessions(daemon)?.is_empty(),
        Forbidden.with("inside a session, a call is sent with the `hook` request")
    );
    let mut sessions = daemon.sessions.all();
    sessions.retain(|it| it.info.owner.uid == peer.owner.uid && it.info.start.root == *root);
    if sessions.is_empty() {
        return Ok(());
    }
    call.pid = Some(peer.pid);
    let ids: Vec<_> = sessions.iter().map(|session| session.info.id.clone()).collect();
    let engine = daemon.services.engine.of(peer.owner.uid);
    Ok(engine.call(move |engine| engine.announced_elsewhere(&ids, &call)).await?)
}
