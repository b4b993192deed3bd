//! Tells the programs of a session's processes, and of their roles.

use std::time::Duration;

use anyhow::{Context as _, Result};
use monitor_common::event::process_key;
use monitor_common::maps::Process;
use monitor_common::role;

use super::processes::{self, Reading};
use super::queue::Item;
use super::{Kernel, PROCESSES_PIN, moved};
use crate::sys::ProcessId;

/// How often an earlier daemon's map is read again, for moved processes that were born meanwhile.
const MAX_IMPORT_ROUNDS: usize = 16;
/// How long the engine waits for the arguments of a process that a worker has just read too, and how long
/// if none has.
const REREAD_TIMEOUT: Duration = Duration::from_millis(100);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

impl Kernel {
    /// Takes its role from each process that has a client's name, and was not marked as one.
    pub(crate) fn dismiss_starting(&mut self) {
        for id in std::mem::take(&mut self.processes.starting) {
            if self.process_entry(id).role == role::STARTING {
                // The entry is there, so replacing it needs no room.
                let _ = self.mark(id, role::NONE, None);
            }
        }
    }

    /// Gives a process one of [`role`], and perhaps the head of its subtree.
    pub(crate) fn mark(
        &mut self,
        process: ProcessId,
        role: u16,
        head: Option<ProcessId>,
    ) -> Result<()> {
        let before = self.process_entry(process);
        // A helper with no entry has exited, and nothing would remove a new one.
        if head.is_some() && before.session == 0 {
            return Ok(());
        }
        let branch = head.map_or(before.branch, |head| process_key(head.pid, head.start));
        let entry = Process { role, branch, ..before };
        self.maps
            .processes
            .insert(process.pid, entry)
            .context("the sessions have too many processes")
    }

    /// Adds the processes outside a session's cgroup that an earlier daemon's programs kept in it.
    pub(super) fn import_moved(&mut self, id: u32) -> Result<()> {
        let session = self.sessions.get(id).context("the session has gone")?;
        let (directory, cgroup) = (session.directory.clone(), session.cgroup);
        for earlier in self.earlier_maps(PROCESSES_PIN) {
            let earlier = earlier?;
            for _ in 0..MAX_IMPORT_ROUNDS {
                let mut new = moved::outside(&earlier, &directory);
                new.retain(|&it| self.process_entry(it).cgroup != cgroup);
                if new.is_empty() {
                    break;
                }
                self.add_processes(id, new.iter().map(|it| it.pid).collect(), Vec::new())?;
            }
        }
        Ok(())
    }

    /// Adds processes that were running before the programs knew of their session. An `earlier`
    /// reading stands for one that has exited since.
    pub(super) fn add_processes(
        &mut self,
        id: u32,
        pids: Vec<u32>,
        mut earlier: Vec<Reading>,
    ) -> Result<()> {
        let session = self.sessions.get(id).context("the session has gone")?;
        let timeout = if earlier.is_empty() { READ_TIMEOUT } else { REREAD_TIMEOUT };
        let (cgroup, queue) = (session.cgroup, session.queue);
        let mut found = processes::read_all(pids, &mut session.lookups, timeout);
        // One that only sets the cgroup up joins the session with its `exec`.
        for readings in [&mut found, &mut earlier] {
            readings.retain(|(it, _)| self.process_entry(it.id).role != role::ENTERING);
        }
        for (process, _) in &found {
            let entry = Process { cgroup, session: id, ..self.process_entry(process.id) };
            self.maps.processes.insert(process.id.pid, entry)?;
        }
        for (mut process, file) in processes::merge_readings(earlier, found) {
            if let (Some(file), Some(session)) = (file, self.sessions.get(id)) {
                session.note_identity(&mut process, file.as_ref());
            }
            let execs = self.process_entry(process.id).execs;
            let seen = Item::Seen { session: id, execs, process: process.into() };
            self.ring.queues.entry(queue).and_modify(|queue| queue.push(seen));
        }
        Ok(())
    }

    /// What the programs keep about a process; only its key if they keep nothing.
    fn process_entry(&self, id: ProcessId) -> Process {
        let key = process_key(id.pid, id.start);
        let known = self.maps.processes.get(id.pid).filter(|process| process.key == key);
        known.unwrap_or(Process { key, ..Process::default() })
    }
}
