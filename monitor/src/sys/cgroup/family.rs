//! A running process with its descendants, and moving them into a cgroup beneath their own.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};

use super::hierarchy::{move_process, of_process};
use crate::sys::{BytePath, ProcessDir, ProcessId};

/// How often the cgroup is searched again for processes that were forked during a move.
const MAX_ROUNDS: usize = 100;

/// A process, and those of its descendants that are of its user and directly in its cgroup.
#[derive(Clone)]
pub(crate) struct Family {
    pub head: ProcessId,
    pub uid: u32,
    /// Where the hierarchy is mounted.
    pub mount: PathBuf,
    /// The directory of the cgroup that they are in.
    pub cgroup: PathBuf,
    /// Descendants that do not belong, nor do theirs.
    pub except: Vec<ProcessId>,
}

impl Family {
    /// Its processes that are in its cgroup now, oldest first.
    pub(crate) fn members(&self) -> Result<Vec<ProcessId>> {
        let list = fs::read_to_string(self.cgroup.join("cgroup.procs"))
            .with_context(|| format!("cannot list {}", BytePath::from(&*self.cgroup)))?;
        let pids = list.lines().filter_map(|pid| pid.parse().ok());
        let mut members: Vec<_> = pids.filter_map(|pid| self.member(pid)).collect();
        members.sort_by_key(|id| (id.start, *id != self.head));
        Ok(members)
    }

    /// Moves them all into the cgroup at `dir`. After a failure some may be there.
    ///
    /// A process that has moved has its later children there, so each round finds fewer.
    pub(crate) fn move_to(&self, dir: &Path) -> Result<()> {
        // The kernel goes on listing a process that is exiting, and does not move it.
        let mut tried = HashSet::new();
        for _ in 0..MAX_ROUNDS {
            let mut left = self.members()?;
            left.retain(|id| tried.insert(*id));
            if left.is_empty() {
                ensure!(self.is_in(self.head, dir), "it has exited, or has left its cgroup");
                return Ok(());
            }
            left.into_iter().try_for_each(|id| self.move_one(id, dir))?;
        }
        bail!("its processes fork faster than they can be moved")
    }

    /// The kernel moves a process only by its pid. So it is identified just before, and just after.
    fn move_one(&self, id: ProcessId, dir: &Path) -> Result<()> {
        let process = ProcessDir::open(id.pid).ok().filter(|it| it.id == id);
        let Some(process) = process.filter(|_| self.is_in(id, &self.cgroup)) else { return Ok(()) };
        match move_process(id.pid, dir) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(()),
            moved => moved.with_context(|| format!("cannot move process {}", id.pid))?,
        }
        let is_reused =
            !process.exists() && of_process(&self.mount, id.pid).is_ok_and(|it| it == dir);
        ensure!(!is_reused, "pid {} was reused during the move", id.pid);
        Ok(())
    }

    fn member(&self, pid: u32) -> Option<ProcessId> {
        let process = ProcessDir::open(pid).ok()?;
        let id = process.id;
        if id.start < self.head.start || !process.is_wholly(self.uid) {
            return None;
        }
        let above = process.upwards().map(|it| it.id);
        let mut above =
            above.take_while(|it| it.start >= self.head.start && !self.except.contains(it));
        above.any(|it| it == self.head).then_some(id)
    }

    fn is_in(&self, id: ProcessId, dir: &Path) -> bool {
        of_process(&self.mount, id.pid).is_ok_and(|it| it == dir)
            && ProcessDir::open(id.pid).is_ok_and(|it| it.id == id)
    }
}
