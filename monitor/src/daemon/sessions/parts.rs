//! What a session needs that takes time or its owner's files to make. Workers make it, since the
//! engine serves every user and must not wait for one's filesystem.

use std::sync::Arc;

use anyhow::Result;
use tokio::task::{self, JoinHandle};

use super::history;
use crate::bpf::{EnforcementMode, HardLinks, LinkSearch, MovedProcesses, SessionMounts};
use crate::config::Target;
use crate::daemon::helper::Task;
use crate::daemon::marks::Marks;
use crate::daemon::quota::Purpose;
use crate::daemon::saved::{SavedSession, SessionInfo};
use crate::daemon::services::Services;
use crate::daemon::tasks::GuardedFiles;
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

const INIT: u32 = 1;

/// A table that is being compiled, or waits for that. Dropping it ends the wait, which nothing else would bound.
pub(crate) struct Compiling(JoinHandle<Result<Table>>);

impl Compiling {
    pub(super) async fn table(mut self) -> Result<Arc<Table>> {
        Ok(Arc::new((&mut self.0).await??))
    }
}

impl Drop for Compiling {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Starts to compile a session's table.
pub(crate) fn compile(
    services: &Services,
    uid: u32,
    rules: &Rules,
    grants: &[Grant],
    purpose: Purpose,
) -> Compiling {
    Compiling(tokio::spawn(services.quotas.of(uid).compile(
        rules.clone(),
        grants.to_vec(),
        purpose,
    )))
}

/// Has a helper process do `task` on the files as the session sees them.
pub(super) async fn read_files<T: Task + 'static>(
    services: &Services,
    info: &Arc<SessionInfo>,
    task: T,
) -> Result<T::Answer> {
    let (instance, shared, moved) =
        (services.feed.instance.clone(), info.clone(), services.moved.clone());
    let run = move || {
        let root_pid = shared.foreign.then(|| find_root_pid(&moved, &shared)).flatten();
        task.run(&instance, &ProcessRoot::of(root_pid)?, &shared.owner)
    };
    services.quotas.of(info.owner.uid).work(run).await
}

impl Parts {
    pub(crate) async fn gather(
        services: &Services,
        info: &Arc<SessionInfo>,
        table: Compiling,
    ) -> Result<Self> {
        let (quota, root_pid) =
            (services.quotas.of(info.owner.uid), find_root_pid(&services.moved, info));
        let guarded = read_files(services, info, GuardedFiles(info.rules.clone())).await?;
        let setup = responder_setup(services, info, root_pid, guarded.clone());
        let (responder, mut notes) = quota.work(move || Responder::start(setup)).await?;
        let table = table.table().await?;
        let mut history = None;
        if history::is_due(services, info).await {
            let started = history::start(services, info, table.clone(), root_pid).await;
            history = started.inspect_err(|error| notes.push(history::failure_note(error))).ok();
        }
        Ok(Self { table, guarded, responder: Some(responder), history, notes, root_pid })
    }

    /// For a session whose files cannot be read: enough to record and refuse, and not to restore.
    pub(crate) async fn without_files(
        services: &Services,
        SavedSession { info, grants, .. }: &SavedSession,
    ) -> Result<Self> {
        let table = compile(services, info.owner.uid, &info.rules, grants, Purpose::KeepGuard)
            .table()
            .await?;
        Ok(Self {
            table,
            guarded: Vec::new(),
            responder: None,
            history: None,
            notes: Vec::new(),
            root_pid: find_root_pid(&services.moved, info),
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
        let (quota, cgroup) = (services.quotas.of(owner.uid), info.cgroup.dir.clone());
        let reads_files = !guarded.is_empty();
        // Each process of a sandboxed unit has mounts of its own, which go with it. The host's stay, even with no daemon.
        let is_unit = !info.foreign && info.start.watch.as_deref().is_some_and(Target::is_unit);
        let survey = move || {
            let root_pid = root_pid
                .map(|pid| if is_unit && ProcessRoot::is_same(pid, INIT) { INIT } else { pid });
            let mut mounts = SessionMounts::survey(outer, root_pid, owner, &guarded)?;
            mounts.read_processes(&cgroup);
            Ok(mounts)
        };
        // The user's workers may all hang on their files.
        if reads_files { quota.work(survey).await } else { task::spawn_blocking(survey).await? }
    }
}

/// The guarded files that have other hard links now.
pub(super) async fn find_links(
    services: &Services,
    info: &Arc<SessionInfo>,
    search: LinkSearch,
) -> Result<HardLinks> {
    let (guarded, owner) =
        (read_files(services, info, GuardedFiles(info.rules.clone())).await?, info.owner.clone());
    services.quotas.of(owner.uid).work(move || owner.with_rights(|| search.run(guarded))?).await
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
pub(super) fn find_root_pid(moved: &MovedProcesses, info: &SessionInfo) -> Option<u32> {
    let launcher = Pidfd::of(info.launcher).filter(|it| !info.in_place() && !it.exits_within(0));
    launcher.map(|_| info.launcher.pid).or_else(|| moved.working_in(&info.cgroup).into_iter().min())
}

fn responder_setup(
    services: &Services,
    info: &SessionInfo,
    root_pid: Option<u32>,
    guarded: Vec<BytePath>,
) -> Setup {
    let (id, uid, marks) = (info.id.clone(), info.owner.uid, Marks::of(&services.feed.instance));
    let (reports, drains, lists) =
        (services.engine.of(uid), services.engine.of(uid), services.engine.clone());
    Setup {
        instance: services.feed.instance.clone(),
        session: id.clone(),
        owner: info.owner.clone(),
        store: services.keepers.stores.of(uid),
        rules: Arc::new(info.rules.clone()),
        guarded,
        cgroup: info.cgroup.dir.clone(),
        moved: services.moved.clone(),
        root_pid: root_pid.filter(|_| info.foreign),
        restore: info.start.mode == Mode::Enforce,
        refuses_all: info.start.refuses_all(),
        report: Box::new(move |report| {
            let id = id.clone();
            reports.call(move |engine| engine.report(&id, report));
        }),
        mark: Box::new(move |new| marks.note(uid, new)),
        drain: Box::new(move || drains.catch_up()),
        sessions_of_owner: Box::new(move || {
            lists.call(move |it| it.sessions_of(uid)).blocking_recv().unwrap_or_default()
        }),
    }
}
