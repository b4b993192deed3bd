//! The processes that belong to a session and are outside its cgroup.
//!
//! `sudo -i`, `su -`, `systemd-run --scope` and snaps have systemd move a process to a cgroup of its
//! own. The programs keep it and its descendants in the session, by their entries in the map of
//! processes, so only that map can list them.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use aya::maps::{Array, MapData};
use monitor_common::event::split_process_key;
use monitor_common::maps::Process;
use monitor_common::role;

use super::maps::Map;
use crate::sys::cgroup::Cgroup;
use crate::sys::pidfd::Pidfd;
use crate::sys::{ProcessId, cgroup};

/// A reader of that map, for any thread. The default knows of no process.
#[derive(Clone, Default)]
pub(crate) struct MovedProcesses(Option<Arc<Shared>>);

struct Shared {
    processes: Map<u32, Process>,
    /// How many processes have ever been outside their session's cgroup.
    moves: Option<Array<MapData, u64>>,
}

impl MovedProcesses {
    pub(super) fn new(processes: Map<u32, Process>, moves: Option<Array<MapData, u64>>) -> Self {
        Self(Some(Arc::new(Shared { processes, moves })))
    }

    /// The process with this pid, and the cgroup id of its session, wherever it is now.
    pub(crate) fn session_of(&self, pid: u32) -> Option<(ProcessId, u64)> {
        let entry = self.0.as_ref()?.processes.get(pid)?;
        Some((id_of(&entry), entry.cgroup))
    }

    /// The cgroup ids of the sessions that have processes.
    pub(crate) fn sessions(&self) -> HashSet<u64> {
        self.0.iter().flat_map(|shared| shared.processes.values()).map(|it| it.cgroup).collect()
    }

    /// The processes of `cgroup`, less those that only set it up.
    pub(crate) fn working_in(&self, cgroup: &Cgroup) -> Vec<u32> {
        let entry = |pid| self.0.as_ref()?.processes.get(pid);
        let mut pids = cgroup.processes();
        pids.retain(|&pid| entry(pid).is_none_or(|it| it.role != role::ENTERING));
        pids
    }

    /// The live ones of the sessions at and beneath the cgroup at `dir`.
    pub(crate) fn of(&self, dir: &Path) -> Vec<ProcessId> {
        self.0.as_ref().map(|shared| outside(&shared.processes, dir)).unwrap_or_default()
    }

    /// Whether those sessions certainly have none. A line of processes that each fork and exit could
    /// slip through one listing, so none may have been born meanwhile.
    pub(crate) fn has_none(&self, dir: &Path) -> bool {
        let moves = || self.0.as_ref().and_then(|shared| shared.moves.as_ref()?.get(&0, 0).ok());
        let before = moves();
        self.of(dir).is_empty() && moves() == before
    }
}

/// The live processes in `map` that are of a session at or beneath `dir`, and are not in that cgroup.
pub(super) fn outside(map: &Map<u32, Process>, dir: &Path) -> Vec<ProcessId> {
    let subtree = cgroup::subtree(dir);
    let sessions: HashSet<_> = subtree.iter().filter_map(|dir| cgroup::id(dir).ok()).collect();
    let entries = map.values().filter(|entry| sessions.contains(&entry.cgroup));
    let mut found: HashSet<_> = entries.map(|entry| id_of(&entry)).collect();
    let inside: HashSet<_> = cgroup::processes(dir).into_iter().collect();
    found.retain(|id| !inside.contains(&id.pid));
    found.into_iter().filter(|&id| Pidfd::of(id).is_some_and(|it| !it.exits_within(0))).collect()
}

fn id_of(entry: &Process) -> ProcessId {
    let (pid, start) = split_process_key(entry.key);
    ProcessId { pid, start }
}
