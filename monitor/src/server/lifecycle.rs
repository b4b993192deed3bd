//! A session's life in the daemon: putting it in force, following it, and ending it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time;

use super::daemon::Daemon;
use super::engine::{Engine, Watched};
use super::ledger::{Ledger, Tally};
use super::live::{Finish, Live};
use super::protocol::Finished;
use super::quota::Share;
use super::{restart, view};
use crate::correlate::{Action, Correlator};
use crate::kernel::{Files, Role, Stance, Watch};
use crate::policy::{Rules, Table};
use crate::record::{Body, Grant, Mode, Name, Record, Session, SessionState};
use crate::respond::{Responder, Setup};
use crate::session::process::Handle;
use crate::session::saved::Saved;

/// How long restores may take when a command has exited.
const SETTLE: Duration = Duration::from_secs(60);
/// How long the kernel may go on counting a process that has exited.
const LAST_BREATH: Duration = Duration::from_secs(1);

/// What a session needs that takes time or its owner's files to make.
pub struct Parts {
    /// Its rules and grants, compiled.
    pub table: Arc<Table>,
    /// Its guarded files.
    pub guarded: Vec<Name>,
    /// Its responder.
    pub responder: Option<Responder>,
    /// A process that sees the paths as the session does.
    pub view: Option<u32>,
}

/// A table that is being compiled.
pub type Compiling = JoinHandle<Result<Table>>;

/// Starts to compile a session's table, on one of its owner's workers.
pub fn compile(daemon: &Daemon, uid: u32, rules: &Rules, grants: &[Grant]) -> Compiling {
    let (quota, rules, grants) = (daemon.quotas.of(uid), rules.clone(), grants.to_vec());
    tokio::spawn(async move { quota.work(move || Table::compile(&rules, &grants)).await })
}

impl Parts {
    /// Makes them, on workers.
    pub async fn gather(daemon: &Daemon, saved: &Arc<Saved>, table: Compiling) -> Result<Self> {
        let quota = daemon.quotas.of(saved.owner.uid);
        let view = viewpoint(saved);
        let setup = setup(daemon, saved, view);
        let for_files = saved.clone();
        let (table, guarded, responder) = tokio::join!(
            table,
            quota.work(move || {
                let Saved { owner, rules, foreign, .. } = &*for_files;
                view::look(owner, view.filter(|_| *foreign), || rules.guarded_files())
            }),
            quota.work(move || Responder::start(setup)),
        );
        Ok(Self { table: Arc::new(table??), guarded: guarded?, responder: Some(responder?), view })
    }
}

/// A process in the mount namespace that the session began in.
pub fn viewpoint(saved: &Saved) -> Option<u32> {
    let launcher = Handle::of(saved.launcher).filter(|_| !saved.in_place());
    launcher.map(|_| saved.launcher.pid).or_else(|| saved.cgroup.processes().into_iter().min())
}

fn stance(daemon: &Daemon, saved: &Saved) -> Stance {
    match saved.start.mode {
        Mode::Audit => Stance::Record,
        Mode::Enforce if daemon.lsm => Stance::Refuse,
        Mode::Enforce => Stance::Kill,
    }
}

fn setup(daemon: &Daemon, saved: &Saved, view: Option<u32>) -> Setup {
    let (id, reports, drains) = (saved.id.clone(), daemon.engine.clone(), daemon.engine.clone());
    Setup {
        instance: daemon.feed.instance.clone(),
        session: id.clone(),
        owner: saved.owner.clone(),
        rules: Arc::new(saved.rules.clone()),
        cgroup: saved.cgroup.dir.clone(),
        view: view.filter(|_| saved.foreign),
        restore: stance(daemon, saved) == Stance::Kill,
        report: Box::new(move |report| {
            let id = id.clone();
            reports.call(move |engine| engine.sessions.report(&id, report));
        }),
        drain: Box::new(move || drop(drains.call(Engine::drain).blocking_recv())),
    }
}

/// Where a session comes from.
pub enum Origin {
    /// It starts now, on this share of its owner's quota.
    New(Share),
    /// An earlier daemon left it.
    Inherited,
}

/// Puts a session in force, and follows it to its end.
pub async fn begin(
    daemon: &Arc<Daemon>,
    saved: Arc<Saved>,
    mut parts: Parts,
    origin: Origin,
) -> Result<()> {
    let hold = daemon.hold().await;
    let quota = daemon.quotas.of(saved.owner.uid);
    let ledger = Ledger::open(&daemon.saved_sessions.tally(&saved.id), saved.start.root.clone());
    let (share, inherited) = match origin {
        Origin::New(share) => (Some(share), None),
        Origin::Inherited => (quota.session().ok(), Some(ledger.tally.clone())),
    };
    let in_kernel = inherited.is_none() || saved.cgroup.exists();
    let files = if in_kernel { Some(survey(daemon, &saved, &mut parts).await?) } else { None };
    let (live, finish) = Live::new(saved.clone(), quota, share)?;
    let names_clients = !daemon.sessions_holding(&live.cgroup).iter().any(|outer| outer.enforces());
    let (stance, recorder) = (stance(daemon, &saved), daemon.recorder.clone());
    let layers = saved.start.layers.clone();
    let added = daemon.engine.call(move |engine| {
        let start = Session { rules: Some(saved.rules.clone()), ..saved.start.clone() };
        let correlator = Correlator::new(saved.id.clone(), &start, parts.table.clone());
        if let Some(files) = files {
            add_to_kernel(engine, &saved, (&parts, files), stance, inherited.as_ref())?;
        }
        recorder.open(saved.id.clone(), ledger);
        let watched = Watched { correlator, responder: parts.responder, names_clients, in_kernel };
        engine.sessions.watched.insert(saved.id.clone(), watched);
        match inherited {
            Some(tally) => restart::catch_up(engine, &saved, &tally),
            None => {
                let bodies = [Body::Session(Box::new(start))].into_iter().chain(saved.openings());
                for body in bodies {
                    engine.sessions.feed(Record::new(Timestamp::now(), saved.id.clone(), body));
                }
            }
        }
        if let Some(session) = engine.sessions.watched.get_mut(&saved.id) {
            session.correlator.set_table(parts.table);
        }
        anyhow::Ok(())
    });
    added.await??;
    daemon.feed.metrics.count_session(&layers, 1);
    daemon.live.send_modify(|sessions| sessions.push(live.clone()));
    let daemon = daemon.clone();
    tokio::spawn(async move {
        let answer = follow(&daemon, &live, finish).await;
        daemon.live.send_modify(|sessions| sessions.retain(|session| session.id != live.id));
        daemon.feed.metrics.count_session(&layers, -1);
        drop((hold, live));
        if let Some((reply, finished)) = answer {
            let _ = reply.send(finished);
        }
    });
    Ok(())
}

/// The engine serves every user, so it is a worker that waits for the session's filesystem.
async fn survey(daemon: &Daemon, saved: &Saved, parts: &mut Parts) -> Result<Files> {
    let (cgroup, owner) = (saved.cgroup.dir.clone(), saved.owner.clone());
    let outer = daemon.engine.call(move |engine| engine.kernel.namespace_around(&cgroup)).await?;
    let (view, guarded) = (parts.view, std::mem::take(&mut parts.guarded));
    daemon.quotas.of(owner.uid).work(move || Files::survey(outer, view, owner, &guarded)).await
}

fn add_to_kernel(
    engine: &mut Engine,
    saved: &Saved,
    (parts, files): (&Parts, Files),
    stance: Stance,
    inherited: Option<&Tally>,
) -> Result<()> {
    engine.kernel.add(Watch {
        session: saved.id.clone(),
        cgroup: &saved.cgroup.dir,
        files,
        stance,
        table: parts.table.clone(),
    })?;
    let clients = inherited.iter().flat_map(|tally| &tally.clients).map(|&id| (id, Role::Client));
    let roles = saved.spared.map(|id| (id, Role::Spared)).into_iter().chain(clients);
    for (process, role) in roles.filter(|&(process, _)| Handle::of(process).is_some()) {
        if let Some(responder) = &parts.responder {
            responder.act(Action::MarkClient(process));
        }
        if let Err(error) = engine.kernel.mark(process, role) {
            tracing::warn!("cannot exempt process {} from being stopped: {error:#}", process.pid);
        }
    }
    Ok(())
}

/// Returns when the session has ended, with the answer for a launcher that still waits.
async fn follow(
    daemon: &Daemon,
    live: &Live,
    finish: oneshot::Receiver<Finish>,
) -> Option<(oneshot::Sender<Finished>, Finished)> {
    let saved = live.saved();
    let launcher_gone = async {
        if let Some(launcher) = Handle::of(saved.launcher) {
            let _ = launcher.exited().await;
        }
    };
    let (status, mut reply) = tokio::select! {
        Ok((status, reply)) = finish => (status, Some(reply)),
        () = launcher_gone => (None, None),
    };
    if !saved.in_place() {
        let is_empty = saved.cgroup.processes().is_empty()
            && time::timeout(LAST_BREATH, saved.cgroup.emptied()).await.is_ok();
        if let Some(reply) = reply.take_if(|_| !is_empty) {
            let _ = reply.send(close(daemon, &saved, SessionState::Lingering, status).await?);
        }
        while let Err(error) = saved.cgroup.emptied().await {
            tracing::warn!("cannot tell when session {} ends: {error}", saved.id);
            time::sleep(SETTLE).await;
        }
        let is_nested =
            |other: &Arc<Live>| other.id != live.id && other.cgroup.starts_with(&live.cgroup);
        let mut sessions = daemon.live.subscribe();
        let _ = time::timeout(SETTLE, sessions.wait_for(|all| !all.iter().any(is_nested))).await;
    }
    let _turn = live.turn.lock().await;
    let finished = close(daemon, &saved, SessionState::Ended, status).await?;
    if !saved.in_place()
        && let Err(error) = saved.cgroup.remove()
    {
        tracing::warn!("cannot remove {}: {error}", saved.cgroup.dir);
    }
    daemon.saved_sessions.forget(&saved.id);
    Some((reply?, finished))
}

/// Lets restores finish, and stores the session's records up to a closing one. `None` if the
/// daemon is stopping.
async fn close(
    daemon: &Daemon,
    saved: &Saved,
    state: SessionState,
    status: Option<i32>,
) -> Option<Finished> {
    let (id, (done, settled)) = (saved.id.clone(), oneshot::channel());
    daemon.engine.call(move |engine| {
        engine.flush(&id);
        if let Some(responder) = engine.sessions.watched.get(&id).and_then(|s| s.responder.as_ref())
        {
            responder.settle(Box::new(|| done.send(()).unwrap_or(())));
        }
    });
    if time::timeout(SETTLE, settled).await.is_err() {
        tracing::warn!("session {}: restores have not finished in time", saved.id);
    }
    let lingers = state == SessionState::Lingering;
    let survivors = if lingers { saved.cgroup.processes() } else { Vec::new() };
    let closing = Session { state, status, survivors, ..saved.start.clone() };
    let (id, recorder) = (saved.id.clone(), daemon.recorder.clone());
    let closed = daemon.engine.call(move |engine| {
        if lingers {
            engine.flush(&id);
        } else {
            engine.remove(&id);
        }
        recorder.after(|writer| writer.close(id, closing))
    });
    closed.await.ok()?.await.ok()
}
