//! All the processes of a session: those in its cgroup, and those that have been moved out of it.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tokio::{task, time};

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
    /// A listing takes as long as all users' sessions have processes, so a worker makes it.
    async fn on_worker<T: Send + 'static>(&self, work: fn(&Self) -> T) -> io::Result<T> {
        let members = self.clone();
        Ok(task::spawn_blocking(move || work(&members)).await?)
    }

    pub(crate) async fn pids(&self) -> Vec<u32> {
        let list = |Self { cgroup, moved }: &Self| {
            let moved = moved.of(&cgroup.dir).into_iter().map(|it| it.pid);
            cgroup.processes().into_iter().chain(moved).collect()
        };
        self.on_worker(list).await.unwrap_or_default()
    }

    /// Sends `signals`, in order, to each moved process. Returns how many there were.
    pub(crate) fn signal_moved(&self, signals: &[Signal]) -> usize {
        let processes = self.moved.of(&self.cgroup.dir).into_iter().filter_map(Pidfd::of);
        processes.filter(|it| signals.iter().take_while(|&&one| it.signal(one)).count() > 0).count()
    }

    pub(crate) async fn kill(&self) -> io::Result<()> {
        self.cgroup.kill()?;
        self.on_worker(|it| _ = (0..MAX_SWEEPS).find(|_| it.signal_moved(&[Signal::KILL]) == 0))
            .await
    }

    /// Waits until there are none.
    pub(crate) async fn gone(&self) -> io::Result<()> {
        loop {
            self.cgroup.emptied().await?;
            // A nested `run` moves its child back into the cgroup.
            if self
                .on_worker(|it| {
                    it.moved.has_none(&it.cgroup.dir) && it.cgroup.processes().is_empty()
                })
                .await?
            {
                return Ok(());
            }
            match self
                .on_worker(|it| it.moved.of(&it.cgroup.dir).into_iter().find_map(Pidfd::of))
                .await?
            {
                Some(process) => process.exited().await?,
                None => time::sleep(RELIST_INTERVAL).await,
            }
        }
    }
}
