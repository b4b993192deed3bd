//! Knows which program each process runs, so that a write event need not carry it.

use std::fs;
use std::io::Read as _;

use monitor_common::event::{ARGS_MAX, Head, split_process_key};
use rustc_hash::FxHashMap;

use crate::records::{Process, ProcessEvent};
use crate::sys::{BytePath, ProcessId};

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

    /// Drops what is left of a session, whose exits may have been lost.
    pub(crate) fn forget(&mut self, session: u32) {
        self.known.retain(|_, known| known.session != session);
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

/// Each process of two readings once, oldest first. The later one counts, unless it has no arguments.
pub(crate) fn merge_readings(earlier: Vec<Process>, later: Vec<Process>) -> Vec<Process> {
    let mut all: Vec<_> = later.into_iter().chain(earlier).collect();
    all.sort_by_key(|process| (process.id.start, process.id.pid, process.args.is_empty()));
    all.dedup_by_key(|process| process.id);
    all
}

/// The arguments of a running process. This blocks while the process's memory is locked.
pub(crate) fn read_arguments(pid: u32) -> Vec<BytePath> {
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
        assert_eq!(merge_readings(earlier, later), merged);
    }
}
