//! Knows which program each process runs, so that a write event need not carry it.

use std::fs;
use std::io::Read as _;
use std::time::Duration;

use monitor_common::event::{ARGS_MAX, Head, split_process_key};
use rustc_hash::FxHashMap;

use super::lookup_thread::LookupThread;
use crate::clients::identity::{Claim, ClientFile};
use crate::records::{Process, ProcessEvent};
use crate::sys::{BytePath, ProcessId, ProcessRoot};

/// Fewer processes are never searched for dead ones.
const MIN_SWEPT: usize = 8192;

struct KnownProcess {
    id: ProcessId,
    execs: u16,
    exe: BytePath,
    session: u32,
}

/// The live processes of all sessions.
#[derive(Default)]
pub(crate) struct ProcessCache {
    known: FxHashMap<u32, KnownProcess>,
    /// Those that the programs have taken for clients by their names, since the last look.
    pub starting: Vec<ProcessId>,
    /// How many were left by the last sweep.
    swept: usize,
}

impl ProcessCache {
    /// The executable of an event's process, unless the record of its fork or exec is missing.
    pub(crate) fn exe(&self, head: &Head) -> Option<&BytePath> {
        let id = id(head.process);
        let known =
            self.known.get(&id.pid).filter(|known| (known.id, known.execs) == (id, head.execs));
        known.map(|known| &known.exe)
    }

    pub(crate) fn insert(&mut self, id: ProcessId, execs: u16, exe: BytePath, session: u32) {
        self.known.insert(id.pid, KnownProcess { id, execs, exe, session });
    }

    /// A child runs its parent's program.
    pub(crate) fn fork(&mut self, head: &Head) {
        if let Some(parent) =
            self.known.get(&head.parent).filter(|parent| parent.execs == head.execs)
        {
            self.insert(id(head.process), head.execs, parent.exe.clone(), head.session);
        }
    }

    pub(crate) fn exit(&mut self, head: &Head) {
        self.known.remove(&id(head.process).pid);
    }

    /// Drops what is left of a session, and returns their pids.
    pub(crate) fn forget(&mut self, session: u32) -> Vec<u32> {
        self.known.extract_if(|_, known| known.session == session).map(|(pid, _)| pid).collect()
    }

    /// Drops the processes whose exits were lost, each time that their number has doubled.
    pub(crate) fn sweep(&mut self, is_live: impl Fn(u32) -> bool) {
        if self.known.len() > 2 * self.swept + MIN_SWEPT {
            self.known.retain(|&pid, _| is_live(pid));
            self.swept = self.known.len();
        }
    }
}

fn id(key: u64) -> ProcessId {
    let (pid, start) = split_process_key(key);
    ProcessId { pid, start }
}

/// The process record for an event.
pub(crate) fn record(event: ProcessEvent, head: &Head) -> Process {
    let subtree = (head.branch != 0).then(|| id(head.branch));
    Process { subtree, ..new_record(event, id(head.process), head.parent) }
}

fn new_record(event: ProcessEvent, id: ProcessId, ppid: u32) -> Process {
    Process {
        event,
        id,
        ppid,
        subtree: None,
        exe: None,
        command: None,
        call: None,
        cut: false,
        args: Vec::new(),
        impostor: false,
        packages: None,
        only_failed: false,
    }
}

/// The `seen` record of a running process, without its arguments.
pub(crate) fn read_from_proc(pid: u32) -> Option<Process> {
    let stat = procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?;
    let id = ProcessId { pid, start: stat.starttime };
    let exe = fs::read_link(format!("/proc/{pid}/exe")).ok().map(BytePath::from);
    Some(Process { exe, ..new_record(ProcessEvent::Seen, id, stat.ppid.cast_unsigned()) })
}

/// If `process` has a client's name, the lookup that finds whether it has a client's file.
pub(crate) fn confirm_client(
    process: &Process,
) -> Option<impl FnOnce(&ProcessRoot) -> Option<ClientFile> + use<>> {
    let (claim, pid) = (Claim::of(process.exe.as_ref()?, &process.args)?, process.id.pid);
    Some(move |root: &ProcessRoot| claim.confirm(root, pid))
}

/// A process that is running, and its file if it has a client's name.
pub(crate) type Reading = (Process, Option<Option<ClientFile>>);

/// Reads those of `pids` that are still there, and waits up to `timeout` for each one's memory and files.
pub(crate) fn read_all(
    pids: Vec<u32>,
    lookups: &mut LookupThread,
    timeout: Duration,
) -> Vec<Reading> {
    let read = |mut process: Process| {
        let pid = process.id.pid;
        process.args = lookups.run(timeout, move |_| read_arguments(pid)).unwrap_or_default();
        let file = confirm_client(&process).map(|confirm| lookups.run(timeout, confirm).flatten());
        (process, file)
    };
    pids.into_iter().filter_map(read_from_proc).map(read).collect()
}

/// Each process of two readings once, oldest first. The later one counts, unless it has found less.
pub(crate) fn merge_readings(earlier: Vec<Reading>, later: Vec<Reading>) -> Vec<Reading> {
    let mut all: Vec<_> = later.into_iter().chain(earlier).collect();
    all.sort_by_key(|(Process { id, args, .. }, _)| (id.start, id.pid, args.is_empty()));
    all.dedup_by(|(earlier, file), (later, kept)| {
        if (earlier.id, &earlier.exe, &earlier.args) == (later.id, &later.exe, &later.args) {
            *kept = file.take().filter(Option::is_some).or(kept.take());
        }
        earlier.id == later.id
    });
    all
}

/// The arguments of a running process. This blocks while the process's memory is locked.
fn read_arguments(pid: u32) -> Vec<BytePath> {
    let mut bytes = Vec::new();
    let file = fs::File::open(format!("/proc/{pid}/cmdline"));
    let _ = file.and_then(|file| file.take(ARGS_MAX as u64).read_to_end(&mut bytes));
    split_arguments(&bytes)
}

/// Arguments that each end in a NUL, but for the last if they were cut.
pub(crate) fn split_arguments(bytes: &[u8]) -> Vec<BytePath> {
    let arguments = bytes.split_inclusive(|&byte| byte == 0);
    arguments.map(|argument| argument.strip_suffix(b"\0").unwrap_or(argument).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_reading_stands_only_for_a_process_that_has_exited() {
        let seen = |pid: u32, args: &str| Process {
            args: split_arguments(args.as_bytes()),
            ..new_record(ProcessEvent::Seen, ProcessId { pid, start: 9 - u64::from(pid) }, 0)
        };
        let earlier = vec![seen(1, "gone"), seen(2, "exiting"), seen(3, "sh")];
        let later = vec![seen(2, ""), seen(3, "git"), seen(4, "new")];
        let merged = [seen(4, "new"), seen(3, "git"), seen(2, "exiting"), seen(1, "gone")];
        let [earlier, later] =
            [earlier, later].map(|it| it.into_iter().map(|it| (it, None)).collect());
        assert_eq!(
            Vec::from_iter(merge_readings(earlier, later).into_iter().map(|it| it.0)),
            merged
        );
    }
}
