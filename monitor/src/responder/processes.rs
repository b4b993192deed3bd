//! The processes of a session: stopping some, waiting for their system calls, and what they hold
//! open.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use procfs::process::{FDPermissions, FDTarget, Process, Stat, StatFlags};
use rustix::process::Signal;

use crate::bpf::MovedProcesses;
use crate::sys::pidfd::Pidfd;
use crate::sys::{ProcessId, cgroup};

/// How long a thread may stay in one system call before it is no longer waited for.
const SYSCALL_TIMEOUT: Duration = Duration::from_secs(2);
/// How many generations of a process that keeps forking are chased.
const MAX_SWEEPS: usize = 64;

/// Finds the processes of a session.
#[derive(Clone)]
pub(crate) struct Members {
    pub cgroup: PathBuf,
    pub moved: MovedProcesses,
}

impl Members {
    pub(crate) fn pids(&self) -> HashSet<u32> {
        cgroup::processes(&self.cgroup).into_iter().chain(self.moved_pids()).collect()
    }

    fn moved_pids(&self) -> impl Iterator<Item = u32> {
        self.moved.of(&self.cgroup).into_iter().map(|process| process.pid)
    }
}

/// Kills `offenders` and their descendants, but neither `clients` nor what runs beneath those.
/// Returns how many it killed.
pub(crate) fn stop(
    members: &Members,
    offenders: &[ProcessId],
    clients: &HashSet<ProcessId>,
) -> usize {
    let mut held: HashMap<u32, Pidfd> = HashMap::new();
    for _ in 0..MAX_SWEEPS {
        let inside = members.pids();
        let before = held.len();
        for &pid in &inside {
            let Some(seen) = stat(pid).filter(|_| !held.contains_key(&pid)) else { continue };
            let id = ProcessId { pid, start: seen.starttime };
            let parent = seen.ppid.cast_unsigned();
            if clients.contains(&id) || !(offenders.contains(&id) || held.contains_key(&parent)) {
                continue;
            }
            let Some(process) = Pidfd::of(id) else { continue };
            // A stopped process forks no more and keeps its children, where a dead one would hand
            // them to init. The session's command is not stopped: `run` would stop with it.
            if parent == 1 || inside.contains(&parent) {
                process.signal(Signal::STOP);
            }
            held.insert(pid, process);
        }
        if held.len() == before {
            break;
        }
        // A fork that was under way when the signal came still goes through.
        wait_for(held.keys().copied());
    }
    held.values().filter(|process| process.signal(Signal::KILL)).count()
}

/// Returns once every system call that the session is making now has its record in the ring.
///
/// inotify tells of a change from inside the call, and the record is made as the call returns. In
/// between a thread never sleeps interruptibly, and spends no time in user mode.
pub(crate) fn wait_for_syscalls(members: &Members) {
    let moved = members.moved_pids().flat_map(|pid| Process::new(pid.cast_signed())?.tasks());
    let moved = moved.flatten().flatten().map(|thread| thread.tid.cast_unsigned());
    wait_for(cgroup::threads(&members.cgroup).into_iter().chain(moved));
}

/// The files that other processes hold open for writing: those `inside` the session, or the rest.
///
/// The processes are found first and placed afterwards, so that one which has just been forked is
/// known for a member. One that has begun to exit is left out: it writes no more, and the lists of
/// members drop it while it still has its files.
pub(crate) fn open_for_writing(members: &Members, inside: bool) -> HashSet<PathBuf> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let writers: Vec<_> = processes
        .map(|process| (process.pid.cast_unsigned(), written_files(&process)))
        .filter(|(pid, files)| *pid != std::process::id() && !files.is_empty())
        .collect();
    let pids = members.pids();
    let is_chosen = |pid| pids.contains(&pid) == inside && !has_begun_to_exit(pid);
    writers.into_iter().filter(|(pid, _)| is_chosen(*pid)).flat_map(|(_, files)| files).collect()
}

fn written_files(process: &Process) -> Vec<PathBuf> {
    (process.fd().into_iter().flatten().flatten())
        .filter(|fd| fd.mode().contains(FDPermissions::WRITE))
        .filter_map(|fd| if let FDTarget::Path(path) = fd.target { Some(path) } else { None })
        .collect()
}

fn has_begun_to_exit(pid: u32) -> bool {
    stat(pid).is_none_or(|stat| stat.flags & StatFlags::PF_EXITING.bits() != 0)
}

fn wait_for(threads: impl Iterator<Item = u32>) {
    let busy = |tid| thread_stat(tid).filter(|stat| matches!(stat.state, 'R' | 'D'));
    let mut waiting: Vec<_> = threads.filter_map(|tid| Some((tid, busy(tid)?.utime))).collect();
    let deadline = Instant::now() + SYSCALL_TIMEOUT;
    while !waiting.is_empty() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
        // User time is only a share of all running time, so its first tick can fall within the call.
        waiting.retain(|&(tid, utime)| busy(tid).is_some_and(|stat| stat.utime <= utime + 1));
    }
}

fn stat(pid: u32) -> Option<Stat> {
    Process::new(pid.cast_signed()).ok()?.stat().ok()
}

fn thread_stat(tid: u32) -> Option<Stat> {
    Process::new_with_root(format!("/proc/{tid}/task/{tid}").into()).ok()?.stat().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::{BufRead as _, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn only_the_offender_and_its_children_in_the_cgroup_are_killed() {
        let script = "for i in 1 2 3; do cat <&3 >/dev/null & echo $!; done 3<&0; wait";
        let mut command = Command::new("sh");
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut shell = command.spawn().unwrap();
        let _until_the_test_ends = shell.stdin.take();
        let id = |pid| ProcessId { pid, start: stat(pid).unwrap().starttime };
        let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines();
        let [child, client, moved_out] =
            [(); 3].map(|()| id(lines.next().unwrap().unwrap().parse().unwrap()));
        let offender = id(shell.id());
        let cgroup = tempfile::tempdir().unwrap();
        let inside = format!("{}\n{}\n{}\n", offender.pid, child.pid, client.pid);
        fs::write(cgroup.path().join("cgroup.procs"), inside).unwrap();
        let clients = HashSet::from([client]);

        let members = Members { cgroup: cgroup.path().into(), moved: MovedProcesses::default() };
        let namesake = ProcessId { start: offender.start - 1, ..offender };
        assert_eq!(stop(&members, &[namesake, moved_out, client], &clients), 0);
        assert_eq!(stop(&members, &[offender], &clients), 2);
        assert_eq!(shell.wait().unwrap().code(), None);
        for spared in [client, moved_out] {
            assert!(stat(spared.pid).is_some_and(|stat| stat.state != 'Z'));
        }
    }
}
