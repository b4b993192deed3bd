//! The processes that come into a watched cgroup from outside every session.
//!
//! systemd and the container runtimes put a copy of themselves there, which mounts, and makes directories,
//! before it executes the program. That is their work and not the session's: see [`role::ENTERING`].

use monitor_common::layout::Field;
use monitor_common::maps::Process;
use monitor_common::role;

use super::awaited;
use crate::bpf::{read, word};
use crate::maps::{FACTS, PROCESSES};
use crate::task::Task;
use crate::vfs::{self, Location};

/// Takes a process that is in no session, and is now in a cgroup with the session `around`, or with none.
/// Returns whether it is still in none.
#[inline(never)]
pub fn arrive(task: Task, around: u64) -> bool {
    let is_awaited = awaited::holds(task);
    if around == 0 && !is_awaited {
        return true;
    }
    if runs_manager(task) {
        exempt(task);
        return true;
    }
    if is_awaited && task.pid() == Task::current().pid() {
        awaited::stop_current();
    } else if is_awaited {
        awaited::wake_daemon();
    }
    false
}

/// Takes the child of a process that is in no session. Returns whether the child is in none.
#[inline(always)]
pub fn on_fork(parent: Task, child: Task) -> bool {
    let cgroups = |task: Task| task.0.follow(Field::TaskCgroups).address();
    if parent.process().role == role::ENTERING {
        exempt(child);
        return true;
    }
    cgroups(parent) == cgroups(child) || arrive(child, child.session_around())
}

/// Ends the current process's exemption, and stops it if its cgroup has no session yet. From version 255
/// systemd sets a unit up in a program of its own, which keeps the exemption.
#[inline(never)]
pub fn on_exec() {
    let task = Task::current();
    if task.process().role == role::ENTERING {
        if is_executor(task) {
            return;
        }
        let _ = PROCESSES.remove(task.pid());
    }
    if awaited::holds(task) {
        awaited::stop_current();
    }
}

#[inline(always)]
fn exempt(task: Task) {
    let process = Process { key: task.key(), role: role::ENTERING, ..Process::default() };
    let _ = PROCESSES.insert(task.pid(), process, 0);
}

/// The first sixteen bytes of the name of the task's program, if that file is root's.
#[inline(always)]
fn roots_program(task: Task) -> Option<[u64; 2]> {
    let file = task.0.follow(Field::TaskMm).follow(Field::MmExe).address();
    let dentry = vfs::dentry(Location::of_file(file).dentry);
    let owner: u32 = read(dentry.inode + u64::from(FACTS.get(0)?.inode_owner));
    (owner == 0).then(|| read(dentry.name))
}

#[inline(never)]
fn is_executor(task: Task) -> bool {
    roots_program(task).is_some_and(|[start, rest]| {
        start == const { word(b"systemd-") } && rest == const { word(b"executor") }
    })
}

#[inline(never)]
fn runs_manager(task: Task) -> bool {
    let Some([start, rest]) = roots_program(task) else { return false };
    // The runtimes run from a copy in memory, where they cannot make a read-only mount of themselves.
    let runtime = if start << 16 == const { word(b"memfd:") << 16 } {
        start >> 48 | rest << 16
    } else {
        start
    };
    start == const { word(b"systemd") }
        || runtime as u32 == const { word(b"runc") as u32 }
        || runtime as u32 == const { word(b"crun") as u32 }
        || is_executor(task)
}
