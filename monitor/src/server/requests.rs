//! One connection's requests, and who may make which.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::net::UnixStream;

use super::daemon::{Daemon, Hold};
use super::peer::Peer;
use super::protocol::{Reply, Request};
use super::quota::Quota;
use super::start::Plan;
use super::wire::{Wire, encode};
use super::{grants, live, read};
use crate::record::{Body, SessionId};

/// One connection's state.
struct Conversation {
    daemon: Arc<Daemon>,
    peer: Peer,
    quota: Arc<Quota>,
    /// The session that it has prepared and not started.
    plan: Option<Plan>,
    /// A `run` or `watch` keeps the daemon until it has read its records.
    hold: Option<Hold>,
}

/// Answers a connection until it closes.
pub async fn serve(daemon: Arc<Daemon>, stream: UnixStream) {
    let Ok(peer) = Peer::of(&stream) else { return };
    let (uid, pid) = (peer.owner.uid, peer.pid);
    let quota = daemon.quotas.of(uid);
    let conversation = Conversation { daemon: daemon.clone(), peer, quota, plan: None, hold: None };
    if let Err(error) = conversation.run(Wire::new(stream)).await
        && !error.is::<std::io::Error>()
        && daemon.may_complain(uid)
    {
        tracing::warn!("process {pid} of uid {uid}: {error:#}");
    }
}

fn refusal(error: &anyhow::Error) -> Result<Vec<u8>> {
    encode(&Reply::Error { message: format!("{error:#}") })
}

/// Tells the peer why it is turned away, if `outcome` is an error.
async fn or_dismiss<T>(wire: &mut Wire, outcome: Result<T>) -> Result<T> {
    if let Err(error) = &outcome {
        let _ = wire.send(&refusal(error)?).await;
    }
    outcome
}

impl Conversation {
    async fn run(mut self, mut wire: Wire) -> Result<()> {
        let _share = or_dismiss(&mut wire, self.quota.connection()).await?;
        loop {
            let request = wire.request(&self.quota).await;
            let answer = match or_dismiss(&mut wire, request).await? {
                None => return Ok(()),
                Some(Request::Read { query, follow }) => {
                    let (to, viewer) = ((&mut wire, &self.quota), self.peer.owner.uid);
                    read::serve(&self.daemon, to, viewer, query, follow).await?.map(|()| Vec::new())
                }
                Some(request) => self.answer(request).await,
            };
            wire.send(&answer.or_else(|error| refusal(&error))?).await?;
        }
    }

    async fn answer(&mut self, request: Request) -> Result<Vec<u8>> {
        let (daemon, peer) = (&self.daemon, &self.peer);
        let reply = match request {
            Request::Context => return Ok(live::context_line(&daemon.sessions_around(peer)?)),
            Request::Hook { record } => self.hook(record.body).await?,
            Request::Grant { kind, paths, millis, scope } => {
                grants::open(daemon, peer, &scope, kind, paths, millis).await?
            }
            Request::Revoke { kind, scope } => grants::close(daemon, peer, &scope, kind).await?,
            Request::Grants { scope } => grants::list(daemon, peer, &scope)?,
            Request::Prepare { spec, default_mode, owner, cgroup } => {
                self.hold = Some(daemon.hold().await);
                let plan = Plan::new(daemon, peer, *spec, default_mode, owner, cgroup).await?;
                Reply::Prepared(Box::new(self.plan.insert(plan).describe(daemon)))
            }
            Request::Start { launch } => {
                let plan = self.plan.take().context("no session is prepared on this connection")?;
                plan.start(daemon, peer, launch).await?
            }
            Request::Finish { session, status } => {
                self.hold = Some(daemon.hold().await);
                self.finish(&session, status).await?
            }
            Request::Leave => {
                (self.plan, self.hold) = (None, None);
                Reply::Left { exiting: daemon.is_exiting() }
            }
            Request::Read { .. } => bail!("a read is answered in pages"),
        };
        encode(&reply)
    }

    async fn hook(&self, mut body: Body) -> Result<Reply> {
        let sender = match &mut body {
            Body::Call(call) => &mut call.pid,
            Body::CallEnd(end) => &mut end.pid,
            Body::Hook(hook) => &mut hook.pid,
            _ => bail!("a hook may send only call, call-end and hook records"),
        };
        *sender = Some(self.peer.pid);
        let sessions = self.daemon.sessions_around(&self.peer)?;
        ensure!(!sessions.is_empty(), "the hook does not run in a session");
        let ids: Vec<_> = sessions.iter().map(|session| session.id.clone()).collect();
        let feedback = self.daemon.engine.call(move |engine| engine.hook(&ids, &body)).await?;
        Ok(Reply::Hook { feedback })
    }

    async fn finish(&self, id: &SessionId, status: Option<i32>) -> Result<Reply> {
        let launcher = self.peer.identity()?;
        let session = self.daemon.sessions().into_iter().find(|session| session.id == *id);
        let session = session.filter(|session| session.launcher == launcher);
        let session =
            session.context("this process has started no running session of that name")?;
        Ok(Reply::Finished(Box::new(session.finish(status).await?)))
    }
}
