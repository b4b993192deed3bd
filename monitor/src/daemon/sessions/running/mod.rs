//! One running session: putting it in force, changing its grants, and ending it.

mod guard;
mod history;
mod openings;
mod relink;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use bytes::{BufMut as _, Bytes, BytesMut};
use jiff::Timestamp;
use tokio::sync::{Notify, OnceCell, oneshot, watch};
use tokio::time;

use super::members::Members;
use super::parts::{self, Parts};
use crate::bpf::HardLinks;
use crate::daemon::engine::{EngineHandle, NewSession};
use crate::daemon::quota::{Purpose, Quota, Share};
use crate::daemon::saved::{SavedSession, SessionInfo};
use crate::daemon::services::Services;
use crate::daemon::stats::SessionStats;
use crate::exporters::ProblemKind;
use crate::history::SessionHistory;
use crate::policies::{HostPolicy, Protection};
use crate::protocol::{Context, ErrorCode, Finished, VERSION};
use crate::records::{
    CallId, Grant, GrantChange, GrantEvent, Layer, Mode, Session, SessionState, Version,
};
use crate::sys::budget::{Charge, Resource};
use crate::sys::{BytePath, ProcessId, lock};

/// The most live grants in one session.
const MAX_GRANTS: usize = 64;
/// How long restores may take when a command has exited.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the kernel may go on counting a process that has exited.
const CGROUP_EMPTY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a session that has emptied waits for those inside it to end.
const NESTED_TIMEOUT: Duration = Duration::from_secs(60);
const CGROUP_RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// How a session comes to this daemon.
pub(crate) enum Begin {
    /// It starts now, on this share of its owner's quota.
    New(Share, Charge),
    /// An earlier daemon left it.
    Inherited,
}

/// The launcher's message that its command has exited.
pub(crate) struct Finish {
    status: Option<i32>,
    reply: oneshot::Sender<Finished>,
}

pub(crate) struct RunningSession {
    pub info: Arc<SessionInfo>,
    pub quota: Arc<Quota>,
    pub members: Members,
    /// Its jobs wait for its owner's events.
    pub engine: EngineHandle,
    services: Arc<Services>,
    grants: Mutex<CurrentGrants>,
    /// Those of them that are for a call's git, each with the client's id for the call.
    git_grants: Mutex<Vec<(CallId, Grant)>>,
    /// For [`Context::earlier`], the oldest first.
    earlier: Mutex<Vec<(BytePath, Version)>>,
    /// It is set once, to `None` if the history could not be started.
    history: OnceCell<Option<Arc<SessionHistory>>>,
    /// What its user has not been told yet.
    notes: Mutex<Vec<String>>,
    /// Held while its grants are changed or it is ended, each of which takes several steps.
    change_lock: tokio::sync::Mutex<()>,
    grants_changed: Notify,
    late_link: Arc<Notify>,
    finish: Mutex<Option<oneshot::Sender<Finish>>>,
    /// While it is being stopped: the time by which its processes should have gone.
    stop_deadline: Mutex<Option<time::Instant>>,
    /// The process that may finish it. A watch can lose that, and get another.
    launcher: watch::Sender<ProcessId>,
    /// Ends the wait for the launcher's [`Finish`].
    skip_launcher: Notify,
    /// Its closing record, once it has ended.
    ended: watch::Sender<Option<Finished>>,
    _share: (Option<Share>, Charge),
}

struct CurrentGrants {
    /// Some of them may have expired.
    list: Vec<Grant>,
    /// The session's [`Context`] with these grants, encoded once, since every hook call asks for it.
    context: Vec<u8>,
}

impl CurrentGrants {
    fn new(
        info: &SessionInfo,
        list: Vec<Grant>,
        earlier: Vec<(BytePath, Version)>,
    ) -> Result<Self> {
        let (session, rules) = (info.id.clone(), info.rules.clone());
        let Session { mode, attached, .. } = info.start;
        let context = Context {
            session,
            mode,
            rules,
            grants: list,
            earlier,
            attached,
            unmet: None,
            refuses_handoffs: false,
        };
        Ok(Self { context: serde_json::to_vec(&context)?, list: context.grants })
    }
}

impl RunningSession {
    /// Puts a session in force. Returns it, and where its launcher's [`Finish`] will arrive.
    /// `is_outermost` is asked last: whether no session around this one enforces.
    pub(super) async fn begin(
        services: &Arc<Services>,
        SavedSession { info, grants, .. }: SavedSession,
        mut parts: Parts,
        begin: Begin,
        is_outermost: impl FnOnce() -> bool,
    ) -> Result<(Self, oneshot::Receiver<Finish>)> {
        let quota = services.quotas.of(info.owner.uid);
        let counters = services.saved.counters_file(&info.id);
        let stats = SessionStats::open(&counters, info.start.root.clone());
        let (share, inherited) = match begin {
            Begin::New(share, memory) => ((Some(share), memory), false),
            Begin::Inherited => {
                let memory =
                    quota.budget.force(Resource::Sessions, Quota::session_bytes(&info.rules));
                ((quota.session().ok(), memory), true)
            }
        };
        let is_gone = inherited && !info.cgroup.exists();
        let mounts = if is_gone { None } else { Some(parts.survey(services, &info).await?) };
        let (finish, finished) = oneshot::channel();
        let session = Self {
            info: info.clone(),
            quota,
            members: Members { cgroup: info.cgroup.clone(), moved: services.moved.clone() },
            engine: services.engine.of(info.owner.uid),
            services: services.clone(),
            grants: Mutex::new(CurrentGrants::new(&info, grants.clone(), Vec::new())?),
            git_grants: Mutex::default(),
            earlier: Mutex::default(),
            history: OnceCell::new_with(parts.history.clone().map(Some)),
            notes: Mutex::new(parts.notes),
            change_lock: tokio::sync::Mutex::default(),
            grants_changed: Notify::new(),
            late_link: Arc::default(),
            finish: Mutex::new(Some(finish)),
            stop_deadline: Mutex::default(),
            launcher: watch::Sender::new(info.launcher),
            skip_launcher: Notify::new(),
            ended: watch::Sender::default(),
            _share: share,
        };
        let new = NewSession {
            enforcement: parts::enforcement(services, &info),
            info,
            grants,
            table: parts.table,
            mounts,
            responder: parts.responder,
            history: parts.history,
            stats,
            inherited,
            marks_clients: is_outermost(),
            late_link: session.late_link.clone(),
        };
        session.engine.add(new).await?;
        Ok((session, finished))
    }

    pub(crate) fn enforces(&self) -> bool {
        self.info.start.mode == Mode::Enforce
    }

    /// Its grants that have not expired.
    pub(crate) fn grants(&self) -> Vec<Grant> {
        let now = Timestamp::now();
        lock(&self.grants).list.iter().filter(|grant| grant.until > now).cloned().collect()
    }

    /// Closes some grants and opens others, for the user `uid`. Returns the closed ones.
    ///
    /// The kernel gets the new table first. Only then do the hook and the saved state see the
    /// change, so neither ever shows a grant that the kernel lacks.
    pub(crate) async fn change_grants(
        &self,
        uid: u32,
        closes: impl Fn(&Grant) -> bool,
        opened: Vec<Grant>,
    ) -> Result<Vec<Grant>> {
        let _lock = self.change_lock.lock().await;
        let (closed, mut grants): (Vec<_>, Vec<_>) = self.grants().into_iter().partition(closes);
        if closed.is_empty() && opened.is_empty() {
            return Ok(closed);
        }
        grants.extend(opened.clone());
        ensure!(
            grants.len() <= MAX_GRANTS,
            ErrorCode::OverQuota.with(format!(
                "the session has {MAX_GRANTS} live grants: close them with `agentwatch lock`"
            ))
        );
        let events = closed.iter().cloned().map(|grant| (GrantEvent::Closed, grant));
        let events = events.chain(opened.into_iter().map(|grant| (GrantEvent::Opened, grant)));
        let changes = events.map(|(event, grant)| GrantChange { event, grant, uid }).collect();
        self.publish(grants.clone(), None, changes).await?;
        self.grants_changed.notify_one();
        let earlier = lock(&self.earlier).clone();
        *lock(&self.grants) = CurrentGrants::new(&self.info, grants, earlier)?;
        self.save().await;
        if !closed.is_empty() {
            self.relink().await;
        }
        Ok(closed)
    }

    /// Gives the kernel a table with `grants`, and any `links` that were found anew.
    async fn publish(
        &self,
        grants: Vec<Grant>,
        links: Option<HardLinks>,
        changes: Vec<GrantChange>,
    ) -> Result<()> {
        let opens = changes.iter().any(|change| change.event == GrantEvent::Opened);
        let purpose = if opens { Purpose::Add } else { Purpose::KeepGuard };
        let table = self.quota.clone().compile(self.info.rules.clone(), grants, purpose).await?;
        self.engine.set_grants(&self.info.id, table.into(), links, changes).await
    }

    /// Says that the command has exited, and waits for the record to be complete.
    pub(crate) async fn finish(&self, status: Option<i32>) -> Result<Finished> {
        let finish = lock(&self.finish).take();
        let finish = finish.ok_or(ErrorCode::BadRequest.with("the session was finished before"))?;
        let (reply, finished) = oneshot::channel();
        let _ = finish.send(Finish { status, reply });
        match finished.await {
            Ok(finished) => Ok(finished),
            // It was stopped, and did not wait for this message.
            Err(_) => self.ended().await,
        }
    }

    /// Says that all its processes will have gone `within` this time, so that a launcher is not
    /// told of survivors meanwhile.
    pub(crate) fn expect_stop(&self, within: Duration) {
        *lock(&self.stop_deadline) = Some(time::Instant::now() + within);
    }

    /// Lets it end with no word from its launcher. A watch then ends at once.
    pub(crate) fn skip_launcher(&self) {
        self.skip_launcher.notify_one();
    }

    /// Waits until it has ended and its record is complete.
    pub(crate) async fn ended(&self) -> Result<Finished> {
        let finished = self.ended.subscribe().wait_for(Option::is_some).await?.clone();
        finished.context("the session ended before its record was complete")
    }

    /// Waits for the session's end, and removes all of it. `nested_ended` resolves once no session
    /// is left inside it. Returns the answer for a launcher that still waits.
    pub(super) async fn run_to_end(
        &self,
        finish: oneshot::Receiver<Finish>,
        nested_ended: impl Future<Output = ()>,
    ) -> Option<(oneshot::Sender<Finished>, Finished)> {
        let SessionInfo { id, cgroup, .. } = &*self.info;
        let (status, mut reply) = tokio::select! {
            Ok(Finish { status, reply }) = finish => (status, Some(reply)),
            () = self.is_over() => (None, None),
            () = self.skip_launcher.notified() => (None, None),
        };
        let owns_cgroup = !self.info.in_place();
        if owns_cgroup {
            let stop_deadline = *lock(&self.stop_deadline);
            if let Some(deadline) = stop_deadline {
                let _ = time::timeout_at(deadline, self.members.gone()).await;
            }
            let is_empty = self.members.pids().await.is_empty()
                && time::timeout(CGROUP_EMPTY_TIMEOUT, self.members.gone()).await.is_ok();
            if let Some(reply) = reply.take_if(|_| !is_empty) {
                let _ = reply.send(self.close(SessionState::Lingering, status).await?);
            } else if self.info.start.attached && !is_empty {
                self.close(SessionState::Lingering, status).await?;
            }
            while let Err(error) = self.members.gone().await {
                tracing::warn!("cannot tell when session {id} ends: {error}");
                time::sleep(CGROUP_RETRY_INTERVAL).await;
            }
            let _ = time::timeout(NESTED_TIMEOUT, nested_ended).await;
        }
        let _lock = self.change_lock.lock().await;
        let finished = self.close(SessionState::Ended, status).await?;
        if owns_cgroup && let Err(error) = cgroup.remove() {
            tracing::warn!("cannot remove {}: {error}", cgroup.dir);
        }
        self.services.saved.forget(id);
        self.services.feed.metrics.set_problem(ProblemKind::Session, id, None);
        self.ended.send_replace(Some(finished.clone()));
        Some((reply?, finished))
    }

    /// Lets restores finish, and stores the session's records up to a closing one. `None` if the
    /// daemon is stopping.
    async fn close(&self, state: SessionState, status: Option<i32>) -> Option<Finished> {
        let (info, engine) = (&self.info, &self.engine);
        if time::timeout(RESTORE_TIMEOUT, engine.settled(&info.id)).await.is_err() {
            tracing::warn!("session {}: restores have not finished in time", info.id);
        }
        let lingers = state == SessionState::Lingering;
        let survivors = if lingers { self.members.pids().await } else { Vec::new() };
        let (id, history) = (info.id.clone(), self.conclude_history(!lingers).await);
        let unguarded = if info.in_place() { self.members.pids().await.len() } else { 0 };
        let closing = Session {
            state,
            status,
            survivors,
            unguarded,
            history: history.is_some(),
            ..info.start.clone()
        };
        let finished =
            engine.call(move |engine| engine.close(id, closing)).await.ok()?.await.ok()?;
        Some(Finished { history, ..finished })
    }
}

/// The line that a `context` reply would be encoded as, from the parts that are encoded already.
pub(crate) fn context_line(sessions: &[Arc<RunningSession>], host: &HostPolicy) -> Bytes {
    let mut protection = Protection::of(sessions.iter().map(|it| &it.info.start));
    // The hook is the one that asks.
    protection.layers.push(Layer::Gate);
    let unmet = host
        .unmet(&protection)
        .map(|text| format!(r#","unmet":{}"#, serde_json::Value::from(text)));
    let handoffs = if host.refuses_handoffs() { r#","refuses_handoffs":true"# } else { "" };
    // These follow the host policy as it is now.
    let end = format!("{}{handoffs}}}", unmet.unwrap_or_default());
    let mut line = BytesMut::from(&*format!(r#"{{"v":{VERSION},"reply":"context","sessions":["#));
    for (index, session) in sessions.iter().enumerate() {
        line.extend((index > 0).then_some(b','));
        line.put_slice(&lock(&session.grants).context);
        line.truncate(line.len() - 1);
        line.put_slice(end.as_bytes());
    }
    line.put_slice(b"]}\n");
    line.freeze()
}
