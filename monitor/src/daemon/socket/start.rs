//! Starting a session: who may, its policy, and its cgroup.

use std::sync::Arc;
use std::{io, process};

use anyhow::{Result, bail, ensure};

use super::peer::Peer;
use crate::bpf::Mechanisms;
use crate::daemon::engine::Engine;
use crate::daemon::helper::Task as _;
use crate::daemon::quota::{Quota, Share};
use crate::daemon::saved::{self, HistoryStart, SavedSession, SessionInfo};
use crate::daemon::sessions::{self, Compiling, Entrants, RunningSession};
use crate::daemon::state::Daemon;
use crate::daemon::tasks::{DefaultMode, LoadRules, Loaded};
use crate::policies::{SessionSpec, UserDirs};
use crate::protocol::ErrorCode::{BadRequest, Forbidden, Policy};
use crate::protocol::{Launch, Prepared, Reply, Started};
use crate::records::{Grant, Layer, Mode, Rules, Session, SessionId, mask};
use crate::sys::budget::{Charge, Resource, weigh};
use crate::sys::cgroup::{self, Cgroup, Family};
use crate::sys::{BytePath, Owner, ProcessId, ProcessRoot};

/// The most of a command line that is recorded.
const COMMAND_BYTES: usize = 16 << 10;

/// A session whose policy is loaded, and that has not started.
pub(crate) struct PreparedSession {
    owner: Owner,
    mode: Mode,
    rules: Rules,
    places: UserDirs,
    grants: Vec<Grant>,
    /// It is compiled while `run` builds its fence.
    table: Compiling,
    foreign: bool,
    /// Its root holds the home directory, or is shared like `/tmp`.
    is_too_wide: bool,
    nested: bool,
    /// Why the kernel can skip the checks, if it can.
    skippable: Option<String>,
    /// The cgroup to watch in place.
    cgroup: Option<Cgroup>,
    share: (Share, Charge),
}

impl PreparedSession {
    /// Checks that the peer may have what it asks for, and loads the policy.
    pub(crate) async fn new(
        daemon: &Daemon,
        peer: &Peer,
        mut spec: SessionSpec,
        default_mode: bool,
        owner: Option<Owner>,
        cgroup: Option<BytePath>,
    ) -> Result<Self> {
        ensure!(
            owner.is_none() || peer.is_root(),
            Forbidden.with("only root can start a session for another user")
        );
        let owner = owner.unwrap_or_else(|| peer.owner.clone());
        let cgroup = cgroup.map(|dir| watchable(daemon, peer, &dir)).transpose();
        let cgroup = cgroup.map_err(|error| BadRequest.tag(error))?;
        let services = &daemon.services;
        let quota = services.quotas.of(owner.uid);
        let share = quota.session()?;
        daemon.services.admit(owner.uid)?;
        // Its first record must fit.
        drop(quota.budget.take(Resource::Records, 1)?);
        if services.idle.until_idle {
            // Nobody would think of reloading a daemon that they did not start.
            daemon.reload().await.map_err(|error| Policy.tag(error))?;
        }
        let (instance, config) = (services.feed.instance.clone(), daemon.config());
        let (watched, launcher, reader) = (cgroup.clone(), peer.clone(), owner.clone());
        let places = spec.places.clone();
        let load = move || {
            let theirs = match &watched {
                Some(cgroup) => ProcessRoot::of(cgroup.processes().into_iter().min())?,
                None => {
                    launcher.look_up(|pid| ProcessRoot::of(Some(pid)).map_err(io::Error::other))?
                }
            };
            let (own, host) = (ProcessRoot::of(None)?, config.policy.clone());
            let foreign = theirs.differs_at(&reader, &spec.root)?;
            if default_mode && foreign {
                spec.mode =
                    DefaultMode(host.clone(), spec.places.clone()).run(&instance, &own, &reader)?;
            }
            let task = LoadRules {
                host,
                spec,
                default_mode: default_mode && !foreign,
                resolve_root: false,
            };
            Ok((task.run(&instance, if foreign { &theirs } else { &own }, &reader)?, foreign))
        };
        let (Loaded { rules, mode, is_too_wide }, foreign) = quota.work(load).await?;
        let bytes = Quota::session_bytes(&rules) + weigh(&places);
        let share = (share, quota.budget.take(Resource::Sessions, bytes)?);
        let grants = daemon.unlocks.for_session(
            &services.feed.instance,
            &daemon.config().policy,
            owner.uid,
            &rules,
        );
        let table = sessions::compile(services, owner.uid, &rules, &grants, true);
        let nested = !peer.sessions(daemon)?.is_empty();
        let skippable = match mode {
            Mode::Enforce => services.engine.call(Engine::why_skippable).await?,
            Mode::Audit => None,
        };
        Ok(Self {
            owner,
            mode,
            rules,
            places,
            grants,
            table,
            foreign,
            is_too_wide,
            nested,
            skippable,
            cgroup,
            share,
        })
    }

    /// What the peer needs to know of it.
    pub(crate) fn describe(&self, daemon: &Daemon) -> Prepared {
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
            nested: self.nested,
        }
    }

    /// Starts the session.
    pub(crate) async fn start(
        mut self,
        daemon: &Daemon,
        peer: &Peer,
        launch: Option<Launch>,
    ) -> Result<Reply> {
        let wants_history = launch.as_ref().is_some_and(|launch| launch.history);
        ensure!(
            !wants_history || daemon.config().history.enabled,
            Policy.with("the host policy turns history off: leave `--history` out")
        );
        let (id, launcher) = (saved::new_id()?, peer.identity()?);
        let (cgroup, child) = match (self.cgroup.take(), &launch) {
            (Some(cgroup), None) => (cgroup, None),
            (None, Some(launch)) => {
                let (launcher, pid, uid) = (peer.clone(), launch.pid, self.owner.uid);
                let child =
                    daemon.services.quotas.of(uid).work(move || launcher.child(pid, uid)).await?;
                let parent = peer.cgroup(&daemon.services.cgroups)?;
                ensure!(
                    cgroup::of_process(&daemon.services.cgroups, child.pid)? == parent,
                    "the command's process has left its parent's cgroup"
                );
                (Cgroup::create(&peer.counts_as_in(daemon)?, &id)?, Some(child))
            }
            _ => bail!(BadRequest.with("a session has either a command or a cgroup to watch")),
        };
        let start = Session {
            command: launch.as_ref().map(|launch| recorded(&launch.command)),
            pid: child.map(|child| child.pid),
            layers: self.layers(daemon, launch.as_ref()),
            ..Session::default()
        };
        let info = self.info(id, start, cgroup, launcher);
        let entrants = child.map_or(Entrants::Nobody, Entrants::Child);
        let (session, notes) = self.begin(daemon, info, entrants, wants_history).await?;
        let (info, history) = (&session.info, session.history().is_some());
        Ok(Reply::Started(Started {
            session: info.id.clone(),
            layers: info.start.layers.clone(),
            history,
            notes,
        }))
    }

    /// Starts the session with the running client that heads `family`, in a cgroup beneath its own.
    pub(crate) async fn attach(
        self,
        daemon: &Daemon,
        family: Family,
        command: &str,
    ) -> Result<(Arc<RunningSession>, Vec<String>)> {
        let id = saved::new_id()?;
        let cgroup = Cgroup::create(&family.cgroup, &id)?;
        let start = Session {
            command: Some(recorded(command)),
            pid: Some(family.head.pid),
            attached: true,
            layers: self.layers(daemon, None),
            ..Session::default()
        };
        let info = self.info(id, start, cgroup, family.head);
        self.begin(daemon, info, Entrants::Family(family), false).await
    }

    /// Adds what was prepared to `start`, which describes the command.
    fn info(
        &self,
        id: SessionId,
        start: Session,
        cgroup: Cgroup,
        launcher: ProcessId,
    ) -> SessionInfo {
        let (uid, root) = (self.owner.uid, self.rules.root.clone());
        let (mode, skippable) = (self.mode, self.skippable.clone());
        SessionInfo {
            id,
            boot: saved::boot(),
            start: Session {
                uid,
                root,
                cgroup: cgroup.dir.clone(),
                mode,
                skippable,
                compares: mode == Mode::Enforce,
                ..start
            },
            rules: self.rules.clone(),
            owner: self.owner.clone(),
            cgroup,
            foreign: self.foreign,
            launcher,
            history: HistoryStart::Never,
            places: Some(self.places.clone()),
            first_grants: Vec::new(),
            spared: None,
        }
    }

    /// Also returns what to tell the user.
    async fn begin(
        self,
        daemon: &Daemon,
        info: SessionInfo,
        entrants: Entrants,
        wants_history: bool,
    ) -> Result<(Arc<RunningSession>, Vec<String>)> {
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
        let saved = SavedSession::new(
            Arc::new(SessionInfo { history, first_grants: self.grants.clone(), ..info }),
            self.grants,
        );
        let session = daemon.sessions.start(saved, entrants, self.table, self.share).await?;
        let notes = too_wide.into_iter().chain(session.take_notes()).collect();
        Ok((session, notes))
    }

    fn layers(&self, daemon: &Daemon, launch: Option<&Launch>) -> Vec<Layer> {
        let enforce = self.mode == Mode::Enforce;
        let layers = [
            (Layer::Gate, !self.rules.hooked.is_empty() && launch.is_none_or(|it| !it.no_gate)),
            (Layer::Tracepoints, true),
            (Layer::Landlock, launch.is_some_and(|launch| launch.landlock)),
            (Layer::BpfLsm, enforce && daemon.services.mechanisms.lsm.is_ok()),
            (Layer::BpfOverride, enforce && daemon.services.mechanisms.overrides.is_ok()),
        ];
        layers.into_iter().filter_map(|(layer, in_force)| in_force.then_some(layer)).collect()
    }
}

/// `command` as the record keeps it. More is masked than kept, for a secret at the edge.
fn recorded(command: &str) -> String {
    let mut command = mask(&command[..command.floor_char_boundary(4 * COMMAND_BYTES)]);
    command.truncate(command.floor_char_boundary(COMMAND_BYTES));
    command
}

/// The cgroup at `dir`, if the peer may watch it.
fn watchable(daemon: &Daemon, peer: &Peer, dir: &BytePath) -> Result<Cgroup> {
    ensure!(
        peer.is_root(),
        Forbidden.with("only root can watch a cgroup: use `sudo agentwatch watch`")
    );
    ensure!(
        peer.sessions(daemon)?.is_empty(),
        Forbidden.with("nothing inside a session can start a watch")
    );
    let cgroup = Cgroup::open(dir)?;
    let dir = &cgroup.dir;
    let own = cgroup::of_process(&daemon.services.cgroups, process::id())?;
    ensure!(!own.starts_with(dir), "{dir} holds the daemon itself: watch a cgroup beneath it");
    ensure!(
        !peer.cgroup(&daemon.services.cgroups)?.starts_with(dir),
        "{dir} holds this command itself: run it from outside that cgroup"
    );
    if let Some(session) =
        daemon.sessions.all().iter().find(|session| session.info.cgroup.dir == *dir)
    {
        bail!("{dir} is watched already, as session {}", session.info.id);
    }
    Ok(cgroup)
}
