//! Starting a session: who may, its policy, and its cgroup.

use std::process;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use tokio::task;

use super::daemon::Daemon;
use super::lifecycle::{self, Compiling, Origin, Parts};
use super::peer::Peer;
use super::protocol::{Launch, Prepared, Reply};
use super::quota::Share;
use super::view;
use crate::kernel::cgroup;
use crate::owner::Owner;
use crate::policy::{Rules, SessionSpec};
use crate::record::{Grant, Layer, Mode, Name, ProcessId, Session, mask};
use crate::session::cgroup::Cgroup;
use crate::session::process::identify;
use crate::session::saved::{self, Saved};

/// The most of a command line that is recorded.
const COMMAND_BYTES: usize = 16 << 10;

/// A session whose policy is loaded, and that has not started.
pub struct Plan {
    owner: Owner,
    mode: Mode,
    rules: Rules,
    grants: Vec<Grant>,
    /// It is compiled while `run` builds its fence.
    table: Compiling,
    foreign: bool,
    /// The cgroup to watch in place.
    cgroup: Option<Cgroup>,
    share: Share,
}

impl Plan {
    /// Checks that the peer may have what it asks for, and loads the policy.
    pub async fn new(
        daemon: &Daemon,
        peer: &Peer,
        mut spec: SessionSpec,
        default_mode: bool,
        owner: Option<Owner>,
        cgroup: Option<Name>,
    ) -> Result<Self> {
        ensure!(
            owner.is_none() || peer.is_root(),
            "only root can start a session for another user"
        );
        let owner = owner.unwrap_or_else(|| peer.owner.clone());
        let cgroup = cgroup.map(|dir| watchable(daemon, peer, &dir)).transpose()?;
        let quota = daemon.quotas.of(owner.uid);
        let share = quota.session()?;
        if daemon.embedded {
            // Nobody would think of reloading a daemon that they did not start.
            daemon.reload().await?;
        }
        let (instance, host) = (daemon.feed.instance.clone(), daemon.host());
        let viewpoint =
            cgroup.as_ref().map_or(Some(peer.pid), |it| it.processes().into_iter().min());
        let load = move || {
            let foreign =
                viewpoint.map_or(Ok(false), |pid| view::is_foreign(&owner, pid, &spec.root))?;
            if default_mode {
                spec.mode = view::look(&owner, None, || host.default_mode(&spec.places))?;
            }
            let load = || Rules::load(&instance, &host, &spec);
            let rules = view::look(&owner, viewpoint.filter(|_| foreign), load)?;
            Ok((owner, spec.mode, rules, foreign))
        };
        let (owner, mode, rules, foreign) = quota.work(load).await?;
        let grants = daemon.unlocks.for_session(daemon, owner.uid, &rules);
        let table = lifecycle::compile(daemon, owner.uid, &rules, &grants);
        Ok(Self { owner, mode, rules, grants, table, foreign, cgroup, share })
    }

    /// What the peer needs to know of it.
    pub fn describe(&self, daemon: &Daemon) -> Prepared {
        Prepared {
            rules: self.rules.clone(),
            grants: self.grants.clone(),
            mode: self.mode,
            lsm: daemon.lsm,
            no_lsm: daemon.no_lsm.clone(),
            embedded: daemon.embedded,
        }
    }

    /// Starts the session.
    pub async fn start(
        mut self,
        daemon: &Arc<Daemon>,
        peer: &Peer,
        launch: Option<Launch>,
    ) -> Result<Reply> {
        let (id, launcher) = (saved::new_id()?, peer.identity()?);
        let nested = daemon.sessions_around(peer)?.iter().any(|outer| outer.enforces());
        let (cgroup, child) = match (self.cgroup.take(), &launch) {
            (Some(cgroup), None) => (cgroup, None),
            (None, Some(launch)) => {
                let child = peer.child(launch.pid, self.owner.uid)?;
                let parent = peer.cgroup(&daemon.cgroups)?;
                ensure!(
                    cgroup::of_process(&daemon.cgroups, child.pid)? == parent,
                    "the command's process has left its parent's cgroup"
                );
                (Cgroup::create(&parent, &id)?, Some(child))
            }
            _ => bail!("a session has either a command or a cgroup to watch"),
        };
        let layers = self.layers(daemon, launch.as_ref());
        let start = Session {
            uid: self.owner.uid,
            root: self.rules.root.clone(),
            command: launch.as_ref().map(|launch| recorded(&launch.command)),
            pid: child.map(|child| child.pid),
            cgroup: cgroup.dir.clone(),
            mode: self.mode,
            layers: layers.clone(),
            ..Session::default()
        };
        let saved = Arc::new(Saved {
            v: saved::VERSION,
            id: id.clone(),
            boot: saved::boot(),
            start,
            rules: self.rules,
            owner: self.owner,
            cgroup: cgroup.clone(),
            foreign: self.foreign,
            launcher,
            // A nested session must not exempt its command from the rules of the one around it.
            spared: child.filter(|_| !nested && launch.is_some_and(|launch| !launch.shell)),
            grants: self.grants,
        });
        let begun = async {
            // Moving a process waits for the kernel's other CPUs: the rest is done meanwhile.
            let (moved, parts, ()) = tokio::join!(
                admit(&cgroup, child),
                Parts::gather(daemon, &saved, self.table),
                daemon.save(saved.clone())
            );
            moved?;
            lifecycle::begin(daemon, saved.clone(), parts?, Origin::New(self.share)).await
        };
        if let Err(error) = begun.await {
            if child.is_some() {
                let _ = cgroup.evacuate().and_then(|()| cgroup.remove());
            }
            daemon.saved_sessions.forget(&id);
            return Err(error);
        }
        Ok(Reply::Started { session: id, layers })
    }

    fn layers(&self, daemon: &Daemon, launch: Option<&Launch>) -> Vec<Layer> {
        let enforce = self.mode == Mode::Enforce;
        let layers = [
            (Layer::Gate, !self.rules.hooked.is_empty()),
            (Layer::Tracepoints, true),
            (Layer::Landlock, launch.is_some_and(|launch| launch.landlock)),
            (Layer::BpfLsm, enforce && daemon.lsm),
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

/// Moves the command's process, if there is one, into its cgroup.
async fn admit(cgroup: &Cgroup, child: Option<ProcessId>) -> Result<()> {
    let Some(child) = child else { return Ok(()) };
    let cgroup = cgroup.clone();
    let is_there = move || identify(child.pid).is_ok_and(|now| now == child);
    let admit = move || {
        ensure!(is_there(), "the command's process is gone");
        cgroup.admit(child.pid).with_context(|| format!("cannot move it into {}", cgroup.dir))?;
        ensure!(is_there(), "the command's process is gone");
        Ok(())
    };
    task::spawn_blocking(admit).await?
}

/// The cgroup at `dir`, if the peer may watch it.
fn watchable(daemon: &Daemon, peer: &Peer, dir: &Name) -> Result<Cgroup> {
    ensure!(peer.is_root(), "only root can watch a cgroup: use `sudo agentwatch watch`");
    ensure!(daemon.sessions_around(peer)?.is_empty(), "nothing inside a session can start a watch");
    let cgroup = Cgroup::open(dir)?;
    let dir = &cgroup.dir;
    let own = cgroup::of_process(&daemon.cgroups, process::id())?;
    ensure!(!own.starts_with(dir), "{dir} holds the daemon itself: watch a cgroup beneath it");
    ensure!(
        !peer.cgroup(&daemon.cgroups)?.starts_with(dir),
        "{dir} holds this command itself: run it from outside that cgroup"
    );
    if let Some(session) = daemon.sessions().iter().find(|session| session.cgroup == *dir) {
        bail!("{dir} is watched already, as session {}", session.id);
    }
    Ok(cgroup)
}
