//! Requests about the daemon itself: reloading its policy, its health, and a directory for `doctor`.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::peer::Peer;
use crate::daemon::helper::Task as _;
use crate::daemon::scratch::{MakeScratch, ScratchDir};
use crate::daemon::state::Daemon;
use crate::protocol::ErrorCode::{Forbidden, Policy};
use crate::protocol::{Health, Reply};
use crate::sys::{BytePath, ProcessRoot};

pub(super) async fn reload(daemon: &Daemon, peer: &Peer) -> Result<Reply> {
    ensure!(
        peer.is_root() && peer.sessions(daemon)?.is_empty(),
        Forbidden.with("only root can reload the host policy, from outside every session: use `sudo systemctl reload agentwatch`")
    );
    daemon.reload_on_request().await.map_err(|error| Policy.tag(error))?;
    Ok(Reply::Reloaded)
}

pub(super) async fn health(daemon: &Daemon, peer: &Peer) -> Result<Reply> {
    let services = &daemon.services;
    // A stuck engine must give no answer.
    services.engine.call(|_| ()).await?;
    let mut problems = services.feed.metrics.snapshot().problems();
    if !peer.is_root() {
        problems.dedup_by_key(|it| it.kind);
        problems.iter_mut().for_each(|it| *it = it.kind.in_general());
    }
    let (refuses_with, watches) = (services.refusing_layer(), daemon.config().watches.len());
    Ok(Reply::Health(Health { problems, refuses_with, watches }))
}

pub(super) async fn scratch(
    daemon: &Daemon,
    peer: &Peer,
    parent: BytePath,
) -> Result<Arc<ScratchDir>> {
    // The helper is in no session, so it would write for an agent where that may not.
    ensure!(
        peer.sessions(daemon)?.is_empty(),
        Forbidden.with("nothing inside a session gets a scratch directory")
    );
    let (instance, owner) = (daemon.services.feed.instance.clone(), peer.owner.clone());
    let make = move || MakeScratch(parent).run(&instance, &ProcessRoot::of(None)?, &owner);
    let dir = daemon.services.quotas.of(peer.owner.uid).work(make).await?;
    Ok(daemon.scratch_dirs.add(dir, peer.owner.uid))
}
