//! A hook's message: it goes to the correlators, and its answer waits for restores and copies.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, timeout, timeout_at};

use super::peer::Peer;
use crate::daemon::engine::Heard;
use crate::daemon::marks::Marks;
use crate::daemon::state::Daemon;
use crate::history::Needs;
use crate::policies::Mark;
use crate::protocol::ErrorCode::{BadRequest, NoSession, TooLarge};
use crate::protocol::Reply;
use crate::records::{Body, Call, Decision, ToolKind};
use crate::sys::budget::{Resource, weigh};

/// How long the answer may wait if the hook does not say. The oldest hooks give up after 2 s.
const DEFAULT_WAIT: Duration = Duration::from_millis(1200);
const MAX_WAIT: Duration = Duration::from_secs(30);
const MAX_NAME_BYTES: usize = 4096;
const MAX_PATHS: usize = 4096;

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
    check_size(&body)?;
    let sessions = peer.sessions(daemon)?;
    ensure!(!sessions.is_empty(), NoSession.with("the hook does not run in a session"));
    let bytes = if matches!(body, Body::Call(_)) { weigh(&body) } else { 0 };
    for session in &sessions {
        // Its correlator will remember the call.
        drop(session.quota.budget.take(Resource::Activity, bytes)?);
        session.start_history().await;
    }
    let ids: Vec<_> = sessions.iter().map(|session| session.info.id.clone()).collect();
    let is_call = matches!(body, Body::Call(_));
    let (ended, begun) = match &body {
        Body::CallEnd(end) => (Some(end.call.clone()), None),
        Body::Call(call) => (None, Some(call.call.clone())),
        _ => (None, None),
    };
    // The outermost session's owner has the events of them all.
    let engine = &sessions[sessions.len() - 1].engine;
    let heard = engine.call(move |engine| engine.hook(&ids, &body)).await?;
    let mut feedback = None;
    for (session, Heard { is_believed, restored, opened, feedback: at_once }) in
        sessions.iter().zip(heard)
    {
        let ended = ended.clone().filter(|_| is_believed);
        feedback = feedback.or(at_once);
        // So the next call, and its hooks, find the protected files as they should be. Only then is it
        // known which changes raise an alert.
        if let Some(restored) = restored {
            let _ = timeout_at(deadline, restored).await;
            let (id, call) = (session.info.id.clone(), ended.clone());
            feedback = feedback.or(engine.call(move |engine| engine.feedback(&id, &call?)).await?);
        }
        if let Some(call) = &ended {
            session.close_for_git(call).await?;
        } else if let Some(call) = begun.clone().filter(|_| !opened.is_empty()) {
            session.open_for_git(call, &opened).await?;
        }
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

/// Which of `marks` a session of the peer's user has made, up to this moment.
pub(super) async fn made(daemon: &Daemon, peer: &Peer, marks: Vec<Mark>) -> Result<Reply> {
    let (services, uid) = (&daemon.services, peer.owner.uid);
    for session in peer.sessions(daemon)? {
        let _ = timeout(DEFAULT_WAIT, session.engine.settled(&session.info.id)).await;
    }
    services.engine.of(uid).call(move |engine| engine.write_marks(uid)).await?.await?;
    let known = Marks::of(&services.feed.instance);
    let made = services.quotas.of(uid).read(move || Ok(known.have(uid, &marks)?)).await?;
    Ok(Reply::Made { made })
}

/// Each later write is compared with a call's paths, and its record has the call's names.
fn check_size(body: &Body) -> Result<()> {
    let (names, paths) = match body {
        Body::Call(it) => (
            it.call.len() + it.agent.as_deref().map_or(0, str::len) + it.tool.len(),
            it.paths.len() + it.refused.len(),
        ),
        Body::CallEnd(it) => (it.call.len(), 0),
        _ => (0, 0),
    };
    ensure!(
        names <= MAX_NAME_BYTES && paths <= MAX_PATHS,
        TooLarge.with(format!("a call may have {MAX_PATHS} paths, and {MAX_NAME_BYTES} bytes in its id, agent and tool"))
    );
    Ok(())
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
