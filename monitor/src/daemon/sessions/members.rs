//! All the processes of a session: those in its cgroup, and those that have been moved out of it.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time;

use crate::bpf::MovedProcesses;
use crate::sys::cgroup::Cgroup;
use crate::sys::pidfd::Pidfd;

/// How soon the moved processes are listed again, if one was born during the last listing.
const RELIST_INTERVAL: Duration = Duration::from_millis(5);
/// How many generations of a moved process that keeps forking are chased.
const MAX_SWEEPS: usize = 64;

#[derive(Clone)]
pub(crate) struct Members {
    pub cgroup: Cgroup,
    pub moved: MovedProcesses,
}

impl Members {
    pub(crate) fn pids(&self) -> Vec<u32> {
        let moved = self.moved.of(&self.cgroup.dir).into_iter().map(|it| it.pid);
        self.cgroup.processes().into_iter().chain(moved).collect()
    }

    /// Sends `signals`, in order, to each moved process. Returns how many there were.
    pub(crate) fn signal_moved(&self, signals: &[Signal]) -> usize {
        let processes = self.moved.of(&self.cgroup.dir).into_iter().filter_map(Pidfd::of);
        processes.filter(|it| signals.iter().take_while(|&&one| it.signal(one)).count() > 0).count()
    }

    pub(crate) fn kill(&self) -> io::Result<()> {
        self.cgroup.kill()?;
        for _ in 0..MAX_SWEEPS {
            if self.signal_moved(&[Signal::KILL]) == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Waits until there are none.
    pub(crate) async fn gone(&self) -> io::Result<()> {
        loop {
            self.cgroup.emptied().await?;
            // A nested `run` moves its child back into the cgroup.
            if self.moved.has_none(&self.cgroup.dir) && self.cgroup.processes().is_empty() {
                return Ok(());
            }
            match self.moved.of(&self.cgroup.dir).into_iter().find_map(Pidfd::of) {
                Some(process) => process.exited().await?,
                None => time::sleep(RELIST_INTERVAL).await,
            }
        }
    }
}
