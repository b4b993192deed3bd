//! A session whose policy is loaded, and that has not started.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::engine::Engine;
use super::helper::Task as _;
use super::quota::{Purpose, Quota, Share};
use super::saved::{self, HistoryStart, SavedSession, SessionInfo};
use super::sessions::{self, Compiling, Entrants, RunningSession};
use super::state::Daemon;
use super::tasks::{DefaultMode, LoadRules, Loaded};
use crate::bpf::Mechanisms;
use crate::policies::{Protection, UserDirs};
use crate::protocol::ErrorCode::Policy;
use crate::protocol::{Launch, Prepared};
use crate::records::{AreaKind, Grant, Layer, Mode, Rules, Session, SessionId};
use crate::sys::budget::{Charge, Resource, weigh};
use crate::sys::cgroup::Cgroup;
use crate::sys::{Owner, ProcessId, ProcessRoot, mounts};

pub(crate) struct PreparedSession {
    pub owner: Owner,
    mode: Mode,
    rules: Rules,
    places: UserDirs,
    grants: Vec<Grant>,
    /// It is compiled while `run` builds its fence.
    table: Compiling,
    foreign: bool,
    is_too_wide: bool,
    /// Why the kernel can skip the checks, if it can.
    skippable: Option<String>,
    canaries_until: Option<Timestamp>,
    share: (Share, Charge),
}

/// A session that has begun, and what to tell its user.
pub(crate) type Begun = (Arc<RunningSession>, Vec<String>);

impl PreparedSession {
    /// Loads the policy. `root_of` gives the root directory of the session's processes, and the pid of one.
    pub(crate) async fn new(
        daemon: &Daemon,
        owner: Owner,
        mut task: LoadRules,
        root_of: impl FnOnce() -> Result<(ProcessRoot, Option<u32>)> + Send + 'static,
    ) -> Result<Self> {
        let services = &daemon.services;
        let quota = services.quotas.of(owner.uid);
        let share = quota.session()?;
        services.admit(owner.uid)?;
        // Its first record must fit.
        drop(quota.budget.take(Resource::Records, 1)?);
        let (instance, reader, places) =
            (services.feed.instance.clone(), owner.clone(), task.spec.places.clone());
        let scratch = daemon
            .scratch_dirs
            .until(&task.spec.root, owner.uid)
            .filter(|_| task.spec.allow.is_empty());
        let load = move || {
            let (own, (theirs, pid)) = (ProcessRoot::of(None)?, root_of()?);
            let foreign = theirs.differs_at(&reader, &task.spec.root)?;
            // A mount could show any directory there.
            let has_no_mount = |pid: u32| {
                let dir = task.spec.root.parent().unwrap_or(&task.spec.root);
                mounts::of(&pid.to_string())
                    .is_ok_and(|all| !all.iter().any(|it| it.point.starts_with(dir)))
            };
            let scratch = scratch.filter(|_| !foreign && pid.is_some_and(has_no_mount));
            if foreign && std::mem::take(&mut task.default_mode) {
                task.spec.mode = DefaultMode(task.host.clone(), task.spec.places.clone())
                    .run(&instance, &own, &reader)?;
            }
            Ok((
                task.run(&instance, if foreign { &theirs } else { &own }, &reader)?,
                foreign,
                scratch,
            ))
        };
        let (Loaded { rules, mode, is_too_wide }, foreign, scratch) = quota.work(load).await?;
        let bytes = Quota::session_bytes(&rules) + weigh(&places);
        let share = (share, quota.budget.take(Resource::Sessions, bytes)?);
        let grants = daemon.unlocks.for_session(
            &services.feed.instance,
            &daemon.config().policy,
            owner.uid,
            &rules,
        );
        let table = sessions::compile(services, owner.uid, &rules, &grants, Purpose::Start);
        let skippable = match mode {
            Mode::Enforce => services.engine.call(Engine::why_skippable).await?,
            Mode::Audit => None,
        };
        let canaries_until = scratch.filter(|_| mode == Mode::Enforce);
        Ok(Self {
            owner,
            mode,
            rules,
            places,
            grants,
            table,
            foreign,
            is_too_wide,
            skippable,
            canaries_until,
            share,
        })
    }

    /// What a launcher needs to know of it. That is `nested` if it is in a session itself.
    pub(crate) fn describe(&self, daemon: &Daemon, nested: bool) -> Prepared {
        let Mechanisms { lsm, overrides } = daemon.services.mechanisms.clone();
        Prepared {
            rules: self.rules.clone(),
            grants: self.grants.clone(),
            mode: self.mode,
            lsm: lsm.is_ok(),
            no_lsm: lsm.err(),
            bpf_override: overrides.is_ok(),
            no_override: overrides.err(),
            skippable: self.skippable.clone(),
            until_idle: daemon.services.idle.until_idle,
            nested,
        }
    }

    /// Whether `info` is of a session with the same root, mode and `--allow`.
    pub(crate) fn is_like(&self, info: &SessionInfo) -> bool {
        let flags =
            |rules: &Rules| rules.areas.iter().find(|it| it.kind == AreaKind::Flag).cloned();
        (&self.rules.root, self.mode, flags(&self.rules))
            == (&info.rules.root, info.start.mode, flags(&info.rules))
    }

    /// Its first record, but for what describes the command.
    pub(crate) fn first_record(&self, daemon: &Daemon, launch: Option<&Launch>) -> Session {
        let has_gate = !self.rules.hooked.is_empty() && launch.is_none_or(|it| !it.no_gate);
        let layers = [
            has_gate.then_some(Layer::Gate),
            Some(Layer::Tracepoints),
            launch.filter(|it| it.landlock).map(|_| Layer::Landlock),
            daemon.services.refusing_layer().filter(|_| self.mode == Mode::Enforce),
        ];
        Session {
            uid: self.owner.uid,
            root: self.rules.root.clone(),
            mode: self.mode,
            layers: layers.into_iter().flatten().collect(),
            skippable: self.skippable.clone(),
            compares: self.mode == Mode::Enforce,
            canaries_until: self.canaries_until,
            ..Session::default()
        }
    }

    /// Fails if a command with this first record, inside the sessions `around`, would lack what the host requires.
    /// `doctor` must be able to show that.
    pub(crate) fn check_required(
        daemon: &Daemon,
        start: &Session,
        around: &[Arc<RunningSession>],
    ) -> Result<()> {
        let protection = Protection::of(around.iter().map(|it| &it.info.start).chain([start]));
        if let Some(unmet) =
            daemon.config().policy.unmet(&protection).filter(|_| start.canaries_until.is_none())
        {
            let hint =
                if start.mode == Mode::Audit { "this session would only audit, and " } else { "" };
            bail!(Policy.with(format!("{unmet}, so the command is not started: {hint}`agentwatch doctor` says what this machine has")));
        }
        Ok(())
    }

    pub(crate) fn info(
        &self,
        id: SessionId,
        start: Session,
        cgroup: Cgroup,
        launcher: ProcessId,
    ) -> SessionInfo {
        SessionInfo {
            id,
            boot: saved::boot(),
            start: Session { cgroup: cgroup.dir.clone(), ..start },
            rules: self.rules.clone(),
            owner: self.owner.clone(),
            cgroup,
            foreign: self.foreign,
            launcher,
            history: HistoryStart::Never,
            places: Some(self.places.clone()),
            first_grants: self.grants.clone(),
            spared: None,
        }
    }

    pub(crate) async fn begin(
        self,
        daemon: &Daemon,
        info: SessionInfo,
        entrants: Entrants,
        wants_history: bool,
    ) -> Result<Begun> {
        let has_hook = info.start.attached || info.start.layers.contains(&Layer::Gate);
        let is_enabled = daemon.config().history.enabled;
        let history = match () {
            () if wants_history => HistoryStart::AtOnce,
            () if !is_enabled || self.is_too_wide => HistoryStart::Never,
            () if has_hook => HistoryStart::AtOnce,
            () => HistoryStart::AtFirstHook,
        };
        let too_wide = (is_enabled && has_hook && history == HistoryStart::Never).then(|| {
            let root = &info.start.root;
            format!("no history is kept, since {root} holds more than a project: start in one, or use `run --history`")
        });
        let saved = SavedSession::new(Arc::new(SessionInfo { history, ..info }), self.grants);
        let session = daemon.sessions.start(saved, entrants, self.table, self.share).await?;
        let notes = too_wide.into_iter().chain(session.take_notes()).collect();
        Ok((session, notes))
    }
}
