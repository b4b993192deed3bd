//! One connection's requests, and who may make which.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;

use super::peer::Peer;
use super::read::Readers;
use super::start::Requested;
use super::stop::{self, StoppedSessions};
use super::wire::Wire;
use super::{attach, elsewhere, grants, history, hook, host, person};
use crate::daemon::idle::KeepAlive;
use crate::daemon::quota::Quota;
use crate::daemon::saved::SessionInfo;
use crate::daemon::scratch::ScratchDir;
use crate::daemon::sessions::context_line;
use crate::daemon::state::Daemon;
use crate::history::Store;
use crate::protocol::ErrorCode::{BadRequest, NoSession};
use crate::protocol::{Reply, Request, encode};
use crate::records::SessionId;
use crate::sys::lock;

/// One connection's state.
pub(crate) struct Conversation {
    daemon: Arc<Daemon>,
    readers: Arc<Readers>,
    stopped: StoppedSessions,
    peer: Peer,
    quota: Arc<Quota>,
    /// The session that it has prepared and not started.
    prepared: Option<Requested>,
    /// A `run` or `watch` keeps the daemon until it has read its records, and a `stop` until it
    /// has its answer.
    keep_alive: Option<KeepAlive>,
    /// The history that it has asked about, which stays open for its next request.
    store: Option<Arc<Store>>,
    /// The last directory that was made for its trials.
    scratch: Option<Arc<ScratchDir>>,
}

pub(crate) fn refusal(error: &anyhow::Error) -> Result<Bytes> {
    Ok(encode(&Reply::Error(error.into()))?)
}

fn starts_helper(request: &Request) -> bool {
    use Request::{Attach, FollowPolicy, Grant, Prepare, Scratch};
    matches!(request, Attach { .. } | FollowPolicy | Grant { .. } | Prepare { .. } | Scratch { .. })
}

/// Tells the peer why it is turned away, if `outcome` is an error.
async fn or_dismiss<T>(wire: &mut Wire, outcome: Result<T>) -> Result<T> {
    if let Err(error) = &outcome {
        let _ = wire.send(&refusal(error)?).await;
    }
    outcome
}

impl Conversation {
    pub(crate) fn new(
        daemon: Arc<Daemon>,
        readers: Arc<Readers>,
        stopped: StoppedSessions,
        peer: Peer,
    ) -> Self {
        let quota = daemon.services.quotas.of(peer.owner.uid);
        Self {
            daemon,
            readers,
            stopped,
            peer,
            quota,
            prepared: None,
            keep_alive: None,
            store: None,
            scratch: None,
        }
    }

    /// Answers requests until the connection closes.
    pub(crate) async fn run(mut self, wire: &mut Wire) -> Result<()> {
        loop {
            let request = wire.request().await;
            if matches!(&request, Ok(Some(it)) if starts_helper(it))
                && self.quota.costly_turn().await
                && wire.is_closed()
            {
                // It has given up, and must not find a grant open afterwards.
                return Ok(());
            }
            let is_large = matches!(request, Ok(Some(Request::History { .. })));
            let _page = if is_large { Some(self.quota.page().await?) } else { None };
            let answer = match or_dismiss(wire, request).await? {
                None => return Ok(()),
                Some(Request::Read { query, follow }) => {
                    let served = self.readers.serve(wire, self.peer.owner.uid, query, follow);
                    served.await?.map(|()| Bytes::new())
                }
                Some(request) if is_large => self.answer(request).await,
                Some(request) => self.answer(request).await.and_then(|reply| wire.charge(reply)),
            };
            wire.send(&answer.or_else(|error| refusal(&error))?).await?;
        }
    }

    async fn answer(&mut self, request: Request) -> Result<Bytes> {
        self.wait_for_take_over(&request).await;
        let (daemon, peer) = (&self.daemon, &self.peer);
        let reply = match request {
            Request::Context => {
                return Ok(context_line(&peer.sessions(daemon)?, &daemon.config().policy));
            }
            Request::Hook { record, wait } => {
                hook::answer(daemon, peer, record.body, wait.map(Duration::from_millis)).await?
            }
            Request::Grant { kind, paths, millis, scope } => {
                grants::open(daemon, peer, &scope, kind, paths, millis).await?
            }
            Request::Revoke { kind, scope } => grants::close(daemon, peer, &scope, kind).await?,
            Request::Grants { scope } => grants::list(daemon, peer, &scope).await?,
            Request::Prepare { spec, default_mode, owner, cgroup } => {
                self.keep_alive = Some(daemon.services.idle.keep_alive().await);
                let prepared =
                    Requested::new(daemon, peer, *spec, default_mode, owner, cgroup).await?;
                Reply::Prepared(Box::new(self.prepared.insert(prepared).describe(daemon, peer)?))
            }
            Request::Start { launch } => {
                let prepared = self.prepared.take();
                let prepared =
                    prepared.ok_or(BadRequest.with("no session is prepared on this connection"))?;
                prepared.start(daemon, peer, launch).await?
            }
            Request::Attach { spec } => Reply::Attached(attach::attach(daemon, peer, *spec).await?),
            Request::Elsewhere { root, call } => {
                elsewhere::announce(daemon, peer, &root, *call).await?;
                Reply::Hook { feedback: None, notes: Vec::new() }
            }
            Request::Finish { session, status } => {
                self.keep_alive = Some(daemon.services.idle.keep_alive().await);
                self.finish(&session, status).await?
            }
            Request::Stop { session }
                if daemon.frozen.owner_of(&session).is_some_and(|uid| peer.acts_for(uid)) =>
            {
                Reply::Stopped(stop::stop_frozen(daemon, peer, &session).await?)
            }
            Request::Stop { session } => {
                let session = stop::permitted(daemon, peer, &session).await?;
                self.keep_alive = Some(daemon.services.idle.keep_alive().await);
                self.stopped.keep(session.clone());
                Reply::Stopped(stop::stop(daemon, &session).await?)
            }
            Request::History { uid, ask } => {
                let store = self.store.insert(history::store(daemon, peer, uid)?).clone();
                if self.keep_alive.is_none() {
                    self.keep_alive = Some(daemon.services.idle.keep_alive().await);
                }
                Reply::History { answer: history::answer(daemon, peer, store, ask).await? }
            }
            Request::Made { marks } => hook::made(daemon, peer, marks).await?,
            Request::Seen { more } => person::seen(daemon, peer, more).await?,
            Request::FollowPolicy => person::follow_policy(daemon, peer).await?,
            Request::Reload => host::reload(daemon, peer).await?,
            Request::Health => host::health(daemon, peer).await?,
            Request::Scratch { parent } => {
                let made = host::scratch(daemon, peer, parent).await?;
                Reply::Scratch { dir: self.scratch.insert(made).dir.clone() }
            }
            Request::Leave => {
                (self.prepared, self.keep_alive) = (None, None);
                Reply::Left { exiting: daemon.services.idle.is_exiting() }
            }
            Request::Read { .. } => bail!("a read is answered in pages"),
        };
        Ok(encode(&reply)?)
    }

    /// Waits for the sessions of an earlier daemon that the peer is in, or that `request` is about.
    async fn wait_for_take_over(&self, request: &Request) {
        let Daemon { take_over, services, .. } = &*self.daemon;
        if take_over.is_done() {
            return;
        }
        let (peer, cgroup) = (&self.peer, self.peer.cgroup(&services.cgroups).unwrap_or_default());
        let moved_from = Vec::from_iter(
            lock(&services.earlier).iter().filter_map(|it| Some(it.session_of(peer.pid)?.1)),
        );
        let is_about = |info: &SessionInfo| match request {
            Request::Finish { session, .. } | Request::Stop { session } => *session == info.id,
            Request::Grant { scope, .. }
            | Request::Revoke { scope, .. }
            | Request::Grants { scope } => scope.covers(Some(&info.id), &info.start.root),
            Request::History { .. } | Request::FollowPolicy => peer.owner.uid == info.owner.uid,
            Request::Prepare { cgroup, .. } => cgroup.is_some() && info.in_place(),
            _ => false,
        };
        let is_in = |info: &SessionInfo| {
            cgroup.starts_with(&info.cgroup.dir) || moved_from.contains(&info.cgroup.id())
        };
        take_over
            .wait_for(|info| is_in(info) || peer.acts_for(info.owner.uid) && is_about(info))
            .await;
    }

    async fn finish(&self, id: &SessionId, status: Option<i32>) -> Result<Reply> {
        let launcher = self.peer.identity()?;
        let session = self.daemon.sessions.all().into_iter().find(|session| session.info.id == *id);
        let session = session.or_else(|| self.stopped.find(id));
        let session = session.filter(|it| it.launcher() == launcher && !it.info.start.attached);
        let session = session
            .ok_or(NoSession.with("this process has started no running session of that name"))?;
        Ok(Reply::Finished(Box::new(session.finish(status).await?)))
    }
}
