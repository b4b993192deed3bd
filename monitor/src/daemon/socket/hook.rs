//! A hook's message: it goes to the correlators, and its answer waits for restores and copies.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, timeout_at};

use super::peer::Peer;
use crate::daemon::state::Daemon;
use crate::history::Needs;
use crate::protocol::ErrorCode::{BadRequest, NoSession};
use crate::protocol::Reply;
use crate::records::{Body, Call, Decision, ToolKind};

/// How long the answer may wait if the hook does not say. The oldest hooks give up after 2 s.
const DEFAULT_WAIT: Duration = Duration::from_millis(1200);
const MAX_WAIT: Duration = Duration::from_secs(30);

pub(super) async fn answer(
    daemon: &Daemon,
    peer: &Peer,
    mut body: Body,
    wait: Option<Duration>,
) -> Result<Reply> {
    let deadline = Instant::now() + wait.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT);
    let (sender, needs) = match &mut body {
        Body::Call(call) => {
            let needs = needs(call);
            (&mut call.pid, needs)
        }
        Body::CallEnd(end) => (&mut end.pid, Some(Needs::Nothing)),
        Body::Hook(hook) => (&mut hook.pid, None),
        _ => bail!(BadRequest.with("a hook may send only call, call-end and hook records")),
    };
    *sender = Some(peer.pid);
    let sessions = peer.sessions(daemon)?;
    ensure!(!sessions.is_empty(), NoSession.with("the hook does not run in a session"));
    for session in &sessions {
        session.start_history().await;
    }
    let ids: Vec<_> = sessions.iter().map(|session| session.info.id.clone()).collect();
    let is_call = matches!(body, Body::Call(_));
    let (feedback, restores) =
        daemon.services.engine.call(move |engine| engine.hook(&ids, &body)).await?;
    // So the next call, and its hooks, find the protected files as they should be.
    for restore in restores {
        let _ = timeout_at(deadline, restore).await;
    }
    for session in &sessions {
        match (&needs, session.history()) {
            (Some(needs), _) => session.wait_for_history(needs.clone(), deadline).await,
            (None, Some(history)) if is_call => drop(history.settle(Needs::Nothing)),
            _ => {}
        }
    }
    let notes = sessions.iter().filter(|_| is_call).flat_map(|session| session.take_notes());
    Ok(Reply::Hook { feedback, notes: notes.collect() })
}

/// What must be copied before `call` runs. `None` if it changes nothing.
fn needs(call: &Call) -> Option<Needs> {
    match call.kind {
        _ if call.decision == Decision::Deny => None,
        Some(ToolKind::Read) => None,
        Some(ToolKind::File) if !call.opaque && !call.paths.is_empty() => {
            Some(Needs::Paths(call.paths.clone()))
        }
        _ => Some(Needs::Everything),
    }
}
