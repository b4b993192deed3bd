//! The cgroups that wait for a session, and the processes that the programs have stopped in them.
//!
//! Both maps are pinned, so the programs go on stopping processes while there is no daemon. The next one
//! serves those maps beside its own.

use std::os::fd::{AsRawFd, RawFd};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use monitor_common::event::split_process_key;
use rustix::process::Signal;

use super::maps::Map;
use crate::sys::ProcessId;
use crate::sys::pidfd::Pidfd;

/// The names of the pins, with the version of their format.
pub(super) const AWAITED_PIN: &str = "awaited-v1";
pub(super) const HELD_PIN: &str = "held-v1";
/// How many milliseconds a process may take to stop.
const STOP_MILLIS: usize = 100;

/// In each list this daemon's map is the first.
pub(crate) struct Holds {
    pub(super) awaited: Vec<Map<u64, u64>>,
    pub(super) held: Vec<Map<u32, u64>>,
}

/// Readable once a process has come into an awaited cgroup.
pub(crate) struct Wakeups(pub(super) RingBuf<MapData>);

impl Wakeups {
    pub(crate) fn clear(&mut self) {
        while self.0.next().is_some() {}
    }
}

impl AsRawFd for Wakeups {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl Holds {
    /// Whether an earlier daemon had watches.
    pub(crate) fn has_earlier(&self) -> bool {
        self.held.len() > 1
    }

    /// The ids of the cgroups that wait.
    pub(crate) fn awaited(&self) -> Vec<u64> {
        self.awaited.iter().flat_map(Map::keys).collect()
    }

    pub(crate) fn start_awaiting(&mut self, cgroup: u64) -> Result<()> {
        Ok(self.awaited[0].insert(cgroup, 0)?)
    }

    pub(crate) fn stop_awaiting(&mut self, cgroup: u64) {
        self.awaited.iter_mut().for_each(|map| map.remove(cgroup));
    }

    /// The stopped processes. An earlier daemon's pass into this one's map, which outlasts their pins.
    pub(crate) fn held(&mut self) -> Vec<ProcessId> {
        let Some((own, earlier)) = self.held.split_first_mut() else { return Vec::new() };
        for map in earlier {
            for key in Vec::from_iter(map.values()) {
                let (pid, _) = split_process_key(key);
                if own.insert(pid, key).is_ok() {
                    map.remove(pid);
                }
            }
        }
        own.values().map(split_process_key).map(|(pid, start)| ProcessId { pid, start }).collect()
    }

    /// Sends a stopped process `signal`, which lets it go on or ends it.
    pub(crate) fn release(&mut self, id: ProcessId, signal: Signal) {
        let process = Pidfd::of(id);
        // Its own signal may be on its way still, and would undo an earlier one.
        let state = || {
            procfs::process::Process::new(id.pid.cast_signed())
                .and_then(|it| it.stat())
                .map(|it| it.state)
        };
        for _ in (0..STOP_MILLIS)
            .take_while(|_| process.is_some() && matches!(state(), Ok('R' | 'D' | 'S')))
        {
            thread::sleep(Duration::from_millis(1));
        }
        // First, since it may be stopped again as soon as it runs.
        self.held[0].remove(id.pid);
        process.map(|it| it.signal(signal));
    }

    /// Lets every process go, and has no cgroup wait.
    pub(crate) fn release_all(&mut self) {
        self.awaited().into_iter().for_each(|cgroup| self.stop_awaiting(cgroup));
        self.held().into_iter().for_each(|process| self.release(process, Signal::CONT));
    }
}
