//! Starting a session at a peer's request: who may, and its cgroup.

use std::{io, process};

use anyhow::{Result, bail, ensure};

use super::peer::Peer;
use crate::daemon::prepared::{Begun, PreparedSession};
use crate::daemon::saved;
use crate::daemon::sessions::Entrants;
use crate::daemon::state::Daemon;
use crate::daemon::tasks::LoadRules;
use crate::policies::SessionSpec;
use crate::protocol::ErrorCode::{BadRequest, Forbidden, Policy};
use crate::protocol::{Launch, Prepared, Reply, Started};
use crate::records::{Session, mask};
use crate::sys::cgroup::{self, Cgroup, Family};
use crate::sys::{BytePath, Owner, ProcessRoot};

/// The most of a command line that is recorded.
const COMMAND_BYTES: usize = 16 << 10;

/// A session that a peer has asked for, and that has not started.
pub(crate) struct Requested {
    prepared: PreparedSession,
    /// The cgroup to watch in place.
    cgroup: Option<Cgroup>,
}

impl Requested {
    /// Checks that the peer may have what it asks for, and loads the policy.
    pub(crate) async fn new(
        daemon: &Daemon,
        peer: &Peer,
        spec: SessionSpec,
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
        if daemon.services.idle.until_idle {
            // Nobody would think of reloading a daemon that they did not start.
            daemon.reload().await.map_err(|error| Policy.tag(error))?;
        }
        let (watched, launcher, moved) =
            (cgroup.clone(), peer.clone(), daemon.services.moved.clone());
        let root_of = move || match &watched {
            Some(cgroup) => {
                Ok((ProcessRoot::of(moved.working_in(cgroup).into_iter().min())?, None))
            }
            None => launcher.look_up(|pid| {
                Ok((ProcessRoot::of(Some(pid)).map_err(io::Error::other)?, Some(pid)))
            }),
        };
        let task = LoadRules {
            host: daemon.config().policy.clone(),
            spec,
            default_mode,
            resolve_root: false,
        };
        Ok(Self { prepared: PreparedSession::new(daemon, owner, task, root_of).await?, cgroup })
    }

    /// What the peer needs to know of it.
    pub(crate) fn describe(&self, daemon: &Daemon, peer: &Peer) -> Result<Prepared> {
        Ok(self.prepared.describe(daemon, !peer.sessions(daemon)?.is_empty()))
    }

    pub(crate) async fn start(
        self,
        daemon: &Daemon,
        peer: &Peer,
        launch: Option<Launch>,
    ) -> Result<Reply> {
        let (session, notes) = match (self.cgroup, launch) {
            (Some(cgroup), None) => watch(self.prepared, daemon, peer, cgroup).await?,
            (None, Some(launch)) => run(self.prepared, daemon, peer, launch).await?,
            _ => bail!(BadRequest.with("a session has either a command or a cgroup to watch")),
        };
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
    ) -> Result<Begun> {
        let id = saved::new_id()?;
        let cgroup = Cgroup::create(&family.cgroup, &id)?;
        let (command, pid) = (Some(recorded(command)), Some(family.head.pid));
        let start =
            Session { command, pid, attached: true, ..self.prepared.first_record(daemon, None) };
        let info = self.prepared.info(id, start, cgroup, family.head);
        self.prepared.begin(daemon, info, Entrants::Family(family), false).await
    }
}

async fn run(
    prepared: PreparedSession,
    daemon: &Daemon,
    peer: &Peer,
    launch: Launch,
) -> Result<Begun> {
    ensure!(
        !launch.history || daemon.config().history.enabled,
        Policy.with("the host policy turns history off: leave `--history` out")
    );
    let start = prepared.first_record(daemon, Some(&launch));
    PreparedSession::check_required(daemon, &start, &peer.sessions(daemon)?)?;
    let (id, launcher, mount) = (saved::new_id()?, peer.identity()?, &daemon.services.cgroups);
    let (parent, uid) = (peer.clone(), prepared.owner.uid);
    let child = daemon.services.quotas.of(uid).work(move || parent.child(launch.pid, uid)).await?;
    ensure!(
        cgroup::of_process(mount, child.pid)? == peer.cgroup(mount)?,
        "the command's process has left its parent's cgroup"
    );
    let cgroup = Cgroup::create(&peer.counts_as_in(daemon)?, &id)?;
    let start = Session { command: Some(recorded(&launch.command)), pid: Some(child.pid), ..start };
    let info = prepared.info(id, start, cgroup, launcher);
    prepared.begin(daemon, info, Entrants::Child(child), launch.history).await
}

/// Starts a session, or goes on with the one that a killed `watch` has left.
async fn watch(
    prepared: PreparedSession,
    daemon: &Daemon,
    peer: &Peer,
    cgroup: Cgroup,
) -> Result<Begun> {
    let (dir, launcher) = (&cgroup.dir, peer.identity()?);
    if let Some(left) = daemon.sessions.all().into_iter().find(|it| it.info.cgroup == cgroup) {
        let id = &left.info.id;
        ensure!(
            left.is_orphan(),
            BadRequest.with(format!("{dir} is watched already, as session {id}"))
        );
        ensure!(
            prepared.is_like(&left.info),
            BadRequest.with(format!("{dir} is watched already with other options, as session {id}: end that with `agentwatch stop {id}`"))
        );
        left.set_launcher(launcher).await;
        let note = format!("going on with session {id}, which an earlier `watch` has left");
        return Ok((left, vec![note]));
    }
    daemon.sessions.end_earlier_at(&cgroup).await;
    let info =
        prepared.info(saved::new_id()?, prepared.first_record(daemon, None), cgroup, launcher);
    prepared.begin(daemon, info, Entrants::Nobody, false).await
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
        daemon.sessions.all().iter().find(|it| it.info.cgroup == cgroup && !it.is_orphan())
    {
        bail!("{dir} is watched already, as session {}", session.info.id);
    }
    Ok(cgroup)
}
