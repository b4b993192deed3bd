//! Who is at the other end of a connection, as the kernel tells it.

use std::io;
use std::os::fd::AsFd as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use procfs::process::{Process, Status, all_processes};
use tokio::net::UnixStream;

use crate::daemon::sessions::RunningSession;
use crate::daemon::state::Daemon;
use crate::protocol::ErrorCode;
use crate::sys::pidfd::{Pidfd, identify, socket_option};
use crate::sys::{Owner, ProcessId, cgroup};

/// The process that connected.
#[derive(Clone)]
pub(crate) struct Peer {
    /// Its credentials when it connected.
    pub owner: Owner,
    pub pid: u32,
    process: Option<Arc<Pidfd>>,
}

impl Peer {
    /// The peer of `stream`.
    pub(crate) fn of(stream: &UnixStream) -> io::Result<Self> {
        let credentials = stream.peer_cred()?;
        let pid = credentials.pid().unwrap_or(0).cast_unsigned();
        let mut groups = vec![0; 64];
        let count =
            socket_option(stream.as_fd(), libc::SO_PEERGROUPS, &mut groups).or_else(|_| {
                groups.resize(1 << 16, 0);
                socket_option(stream.as_fd(), libc::SO_PEERGROUPS, &mut groups)
            })?;
        let groups = groups[..count].to_vec();
        let owner = Owner { uid: credentials.uid(), gid: credentials.gid(), groups };
        Ok(Self { owner, pid, process: Pidfd::of_peer(stream.as_fd(), pid).ok().map(Arc::new) })
    }

    pub(crate) fn is_root(&self) -> bool {
        self.owner.uid == 0
    }

    /// Whether it may see and change the sessions of `uid`.
    pub(crate) fn acts_for(&self, uid: u32) -> bool {
        self.is_root() || self.owner.uid == uid
    }

    /// Looks something up by the peer's pid, and makes sure that the pid was still the peer's.
    pub(crate) fn look_up<T>(&self, look_up: impl FnOnce(u32) -> io::Result<T>) -> Result<T> {
        let found = look_up(self.pid);
        ensure!(
            self.pid != 0 && self.process.as_ref().is_some_and(|peer| !peer.exits_within(0)),
            "the process that connected has exited, or is outside the daemon's PID namespace"
        );
        found.context("cannot examine the process that connected")
    }

    pub(crate) fn identity(&self) -> Result<ProcessId> {
        self.look_up(identify)
    }

    /// The directory of its cgroup.
    pub(crate) fn cgroup(&self, mount: &Path) -> Result<PathBuf> {
        self.look_up(|pid| cgroup::of_process(mount, pid))
    }

    /// The same, or that of its session if it has been moved out of that.
    pub(crate) fn counts_as_in(&self, daemon: &Daemon) -> Result<PathBuf> {
        let actual = self.cgroup(&daemon.services.cgroups)?;
        let Some((process, id)) = daemon.services.moved.session_of(self.pid) else {
            return Ok(actual);
        };
        let session = daemon.sessions.all().into_iter().find(|it| it.info.cgroup.id() == id);
        Ok(match session.map(|session| session.info.cgroup.dir.to_path_buf()) {
            Some(dir) if !actual.starts_with(&dir) && self.identity()? == process => dir,
            _ => actual,
        })
    }

    /// The sessions that it runs in, innermost first.
    pub(crate) fn sessions(&self, daemon: &Daemon) -> Result<Vec<Arc<RunningSession>>> {
        Ok(daemon.sessions.holding(&self.counts_as_in(daemon)?))
    }

    /// The child that the peer knows as `pid`, which must be wholly `uid`'s. This may block.
    pub(crate) fn child(&self, pid: u32, uid: u32) -> Result<ProcessId> {
        let find = |parent: u32| {
            let matches = |status: &Status| {
                let innermost = status.nspid.as_ref().and_then(|numbers| numbers.last().copied());
                status.ppid.cast_unsigned() == parent
                    && innermost.unwrap_or(status.pid).cast_unsigned() == pid
                    && [status.ruid, status.euid, status.suid] == [uid; 3]
            };
            // In a PID namespace of its own, the peer knows its child by another pid.
            let others = std::iter::once_with(all_processes).flatten().flatten();
            let mut candidates = [Process::new(pid.cast_signed())].into_iter().chain(others);
            Ok(candidates.find_map(|process| {
                let process = process.ok().filter(|p| p.status().is_ok_and(|s| matches(&s)))?;
                let start = process.stat().ok()?.starttime;
                Some(ProcessId { pid: process.pid.cast_unsigned(), start })
            }))
        };
        let not_theirs =
            || ErrorCode::Forbidden.with(format!("process {pid} is not a child of yours"));
        Ok(self.look_up(find)?.ok_or_else(not_theirs)?)
    }
}
