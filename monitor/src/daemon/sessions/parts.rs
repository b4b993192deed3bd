//! What a session needs that takes time or its owner's files to make. Workers make it, since the
//! engine serves every user and must not wait for one's filesystem.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::JoinHandle;

use super::history;
use crate::bpf::{EnforcementMode, HardLinks, LinkSearch, SessionMounts};
use crate::daemon::engine::Engine;
use crate::daemon::saved::{SavedSession, SessionInfo};
use crate::daemon::services::Services;
use crate::history::SessionHistory;
use crate::policies::Table;
use crate::records::{Grant, Mode, Rules};
use crate::responder::{Responder, Setup};
use crate::sys::pidfd::Pidfd;
use crate::sys::{BytePath, ProcessRoot};

pub(crate) struct Parts {
    /// Its rules and grants, compiled.
    pub table: Arc<Table>,
    pub responder: Option<Responder>,
    pub history: Option<Arc<SessionHistory>>,
    /// What its baseline or history lacks, a sentence each.
    pub notes: Vec<String>,
    /// Its protected and locked files.
    guarded: Vec<BytePath>,
    /// A process that sees the paths as the session does.
    root_pid: Option<u32>,
}

/// A table that is being compiled.
pub(crate) type Compiling = JoinHandle<Result<Table>>;

/// Starts to compile a session's table, on one of its owner's workers.
pub(crate) fn compile(services: &Services, uid: u32, rules: &Rules, grants: &[Grant]) -> Compiling {
    let (quota, rules, grants) = (services.quotas.of(uid), rules.clone(), grants.to_vec());
    tokio::spawn(async move { quota.work(move || Table::compile(&rules, &grants)).await })
}

impl Parts {
    pub(crate) async fn gather(
        services: &Services,
        info: &Arc<SessionInfo>,
        table: Compiling,
    ) -> Result<Self> {
        let quota = services.quotas.of(info.owner.uid);
        let root_pid = find_root_pid(info);
        let setup = responder_setup(services, info, root_pid);
        let shared = info.clone();
        let guarded = move || guarded_files(&shared, root_pid);
        let (table, guarded, responder) =
            tokio::join!(table, quota.work(guarded), quota.work(move || Responder::start(setup)));
        let (table, guarded, (responder, mut notes)) = (Arc::new(table??), guarded?, responder?);
        let mut history = None;
        if history::is_due(services, info).await {
            let started = history::start(services, info, table.clone(), root_pid).await;
            history = started.inspect_err(|error| notes.push(history::failure_note(error))).ok();
        }
        Ok(Self { table, guarded, responder: Some(responder), history, notes, root_pid })
    }

    /// For a session whose files cannot be read: enough to record and refuse, and not to restore.
    pub(crate) fn without_files(SavedSession { info, grants, .. }: &SavedSession) -> Result<Self> {
        let table = Arc::new(Table::compile(&info.rules, grants)?);
        Ok(Self {
            table,
            guarded: Vec::new(),
            responder: None,
            history: None,
            notes: Vec::new(),
            root_pid: find_root_pid(info),
        })
    }

    /// Looks at the session's mounts, and for other names of its guarded files.
    pub(crate) async fn survey(
        &mut self,
        services: &Services,
        info: &SessionInfo,
    ) -> Result<SessionMounts> {
        let (cgroup, owner) = (info.cgroup.dir.clone(), info.owner.clone());
        let outer = services.engine.call(move |engine| engine.namespace_around(&cgroup)).await?;
        let (root_pid, guarded) = (self.root_pid, std::mem::take(&mut self.guarded));
        let quota = services.quotas.of(owner.uid);
        quota.work(move || SessionMounts::survey(outer, root_pid, owner, &guarded)).await
    }
}

/// The guarded files that have other hard links now. It reads the owner's files, and so may hang.
pub(crate) fn find_links(info: &SessionInfo, search: LinkSearch) -> Result<HardLinks> {
    let guarded = guarded_files(info, find_root_pid(info))?;
    Ok(info.owner.with_rights(|| search.run(guarded))?)
}

fn guarded_files(info: &SessionInfo, root_pid: Option<u32>) -> Result<Vec<BytePath>> {
    let root = ProcessRoot::of(root_pid.filter(|_| info.foreign))?;
    root.enter(&info.owner, || info.rules.guarded_files())
}

/// What the kernel programs do about the session's forbidden changes.
pub(crate) fn enforcement(services: &Services, info: &SessionInfo) -> EnforcementMode {
    match info.start.mode {
        Mode::Audit => EnforcementMode::Record,
        Mode::Enforce if services.mechanisms.can_refuse() => EnforcementMode::Refuse,
        Mode::Enforce => EnforcementMode::Kill,
    }
}

/// A process in the mount namespace that the session began in.
pub(super) fn find_root_pid(info: &SessionInfo) -> Option<u32> {
    let launcher = Pidfd::of(info.launcher).filter(|it| !info.in_place() && !it.exits_within(0));
    launcher.map(|_| info.launcher.pid).or_else(|| info.cgroup.processes().into_iter().min())
}

fn responder_setup(services: &Services, info: &SessionInfo, root_pid: Option<u32>) -> Setup {
    let (id, reports, drains) = (info.id.clone(), services.engine.clone(), services.engine.clone());
    let (uid, lists) = (info.owner.uid, services.engine.clone());
    Setup {
        instance: services.feed.instance.clone(),
        session: id.clone(),
        owner: info.owner.clone(),
        store: services.keepers.stores.of(uid),
        rules: Arc::new(info.rules.clone()),
        cgroup: info.cgroup.dir.clone(),
        moved: services.moved.clone(),
        root_pid: root_pid.filter(|_| info.foreign),
        restore: info.start.mode == Mode::Enforce,
        refuses_all: info.start.refuses_all(),
        report: Box::new(move |report| {
            let id = id.clone();
            reports.call(move |engine| engine.report(&id, report));
        }),
        drain: Box::new(move || drop(drains.call(Engine::drain).blocking_recv())),
        sessions_of_owner: Box::new(move || {
            lists.call(move |it| it.sessions_of(uid)).blocking_recv().unwrap_or_default()
        }),
    }
}
