//! The processes that write files: what they hold open, and waiting for their system calls.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use procfs::process::{Process, Stat, StatFlags};

use crate::bpf::MovedProcesses;
use crate::sys::{ProcessId, cgroup};

/// How long a thread may stay in one system call before it is no longer waited for.
const SYSCALL_TIMEOUT: Duration = Duration::from_secs(2);
/// A descriptor that is moved to another number, or handed to a new child, can slip past one look at
/// `/proc`. In a shell that does nothing but redirect, one look in ten misses it.
pub(crate) const LOOKS: usize = 4;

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

    pub(crate) fn threads(&self) -> impl Iterator<Item = u32> {
        let moved = self.moved_pids().flat_map(|pid| Process::new(pid.cast_signed())?.tasks());
        let moved = moved.flatten().flatten().map(|thread| thread.tid.cast_unsigned());
        cgroup::threads(&self.cgroup).into_iter().chain(moved)
    }

    /// The files that they can write with no further record: those open for writing, and those
    /// mapped for it.
    pub(crate) fn held_files(&self) -> HashSet<PathBuf> {
        held_by(&[self], |_| LOOKS)
    }

    fn moved_pids(&self) -> impl Iterator<Item = u32> {
        self.moved.of(&self.cgroup).into_iter().map(|process| process.pid)
    }
}

/// The [`Members::held_files`] of all `sessions`. `looks` says how many are needed, by what is found so far.
pub(crate) fn held_by(
    sessions: &[&Members],
    looks: impl Fn(&HashSet<PathBuf>) -> usize,
) -> HashSet<PathBuf> {
    let pids = || sessions.iter().flat_map(|it| it.pids());
    let first = pids().flat_map(|pid| [open_files(pid), mapped_files(pid)]);
    let (mut files, mut taken) = (first.flatten().collect(), 1);
    while taken < looks(&files) {
        files.extend(pids().flat_map(open_files));
        taken += 1;
    }
    files
}

/// The files that any other process holds open for writing. One that has begun to exit is left out,
/// since it writes no more.
pub(crate) fn open_for_writing() -> HashSet<PathBuf> {
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let is_alive =
        |pid| process_stat(pid).is_some_and(|it| it.flags & StatFlags::PF_EXITING.bits() == 0);
    (processes.map(|process| process.pid.cast_unsigned()))
        .filter(|&pid| pid != std::process::id() && is_alive(pid))
        .flat_map(open_files)
        .collect()
}

fn open_files(pid: u32) -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    // The link's mode shows how the file was opened.
    let written = links.filter(|link| link.metadata().is_ok_and(|meta| meta.mode() & 0o200 != 0));
    written.filter_map(|link| fs::read_link(link.path()).ok()).collect()
}

fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let path = |line: &[u8]| {
        let rights = line.split(|&byte| byte == b' ').nth(1)?;
        let start = line.iter().position(|&byte| byte == b'/');
        let start = start.filter(|_| matches!(rights, [_, b'w', _, b's']))?;
        Some(OsStr::from_bytes(&line[start..]).into())
    };
    maps.split(|&byte| byte == b'\n').filter_map(path).collect()
}

/// Returns once every system call that `threads` are making now has its record in the ring.
///
/// A change shows from inside the call, and the record is made as the call returns. In between a
/// thread never sleeps interruptibly, and spends no time in user mode.
pub(crate) fn wait_for_threads(threads: impl Iterator<Item = u32>) {
    let busy = |tid| thread_stat(tid).filter(is_at_work);
    let mut waiting: Vec<_> = threads.filter_map(|tid| Some((tid, busy(tid)?.utime))).collect();
    let deadline = Instant::now() + SYSCALL_TIMEOUT;
    while !waiting.is_empty() && Instant::now() < deadline {
        thread::sleep(Duration::from_micros(500));
        // User time is only a share of all running time, so its first tick can fall within the call.
        waiting.retain(|&(tid, utime)| busy(tid).is_some_and(|stat| stat.utime <= utime + 1));
    }
}

/// Whether `process` runs or waits for the disk. `None` if it has exited.
pub(crate) fn is_busy(process: ProcessId) -> Option<bool> {
    let stat = process_stat(process.pid)?;
    (stat.starttime == process.start && stat.state != 'Z').then(|| is_at_work(&stat))
}

fn is_at_work(stat: &Stat) -> bool {
    matches!(stat.state, 'R' | 'D')
}

pub(crate) fn process_stat(pid: u32) -> Option<Stat> {
    Process::new(pid.cast_signed()).ok()?.stat().ok()
}

fn thread_stat(tid: u32) -> Option<Stat> {
    Process::new_with_root(format!("/proc/{tid}/task/{tid}").into()).ok()?.stat().ok()
}
