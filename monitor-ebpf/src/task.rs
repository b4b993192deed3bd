//! A task's pid, its process's entry, and the session that it runs in.

use aya_ebpf::helpers::{bpf_get_current_comm, generated as helper};
use monitor_common::event::process_key;
use monitor_common::layout::Field;
use monitor_common::maps::{MAX_NESTING, Process, Session};

use crate::bpf::{Typed, member, read, word};
use crate::globals::{layout, offset};
use crate::maps::{PROCESSES, SESSIONS, copy};

/// How far below its session's cgroup a task can be and still be found.
const CGROUP_DEPTH: usize = 32;
/// How deep the daemon's own PID namespace can lie.
const PID_NAMESPACE_DEPTH: u64 = 4;
/// The unit of start times in `/proc`.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

/// A thread.
#[derive(Clone, Copy)]
pub struct Task(pub Typed);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes no arguments.
        Self(Typed::new(unsafe { helper::bpf_get_current_task_btf() }))
    }

    /// The innermost session around the task, with the id of its cgroup.
    #[inline(always)]
    pub fn session(self) -> Option<(u64, &'static Session)> {
        let mut cgroup = self.0.follow(Field::TaskCgroups).follow(Field::CssSetCgroup);
        for _ in 0..CGROUP_DEPTH {
            let id = cgroup.follow(Field::CgroupNode).get(Field::NodeId);
            // SAFETY: a map value stays readable until the program ends, and any bits are valid.
            if let Some(session) = unsafe { SESSIONS.get(id) } {
                return Some((id, session));
            }
            let parent = cgroup.follow(Field::CgroupParent);
            if parent.address() == 0 {
                break;
            }
            cgroup = parent.follow(Field::CssCgroup);
        }
        None
    }

    /// The pid of the task's process, in the daemon's PID namespace.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        if layout(|layout| &layout.pid_namespace) == 0 {
            self.0.get(Field::TaskTgid)
        } else {
            namespaced_pid(self.0.follow(Field::TaskLeader).follow(Field::TaskPid).address())
        }
    }

    /// The task's process, as a key that later processes do not share.
    #[inline(always)]
    pub fn key(self) -> u64 {
        let start: u64 = self.0.follow(Field::TaskLeader).get(Field::TaskStart);
        process_key(self.pid(), start / NANOSECONDS_PER_TICK)
    }

    /// The entry of the task's process. If there is none, or only that of an earlier process with
    /// the same pid, all but the key is zero.
    #[inline(always)]
    pub fn process(self) -> Process {
        let key = self.key();
        copy(PROCESSES.get_ptr(self.pid()))
            .filter(|process| process.key == key)
            .unwrap_or(Process { key, ..Process::default() })
    }
}

/// The first seven bytes of the current program's name.
#[inline(always)]
pub fn short_name() -> u64 {
    let name = bpf_get_current_comm().unwrap_or_default();
    u64::from_le_bytes([name[0], name[1], name[2], name[3], name[4], name[5], name[6], 0])
}

/// Whether the current program's name is short and ends in `sh`.
#[inline(always)]
pub fn is_shell() -> bool {
    let name = short_name();
    (0..3).any(|skipped| name >> (8 * skipped) == const { word(b"sh") })
}

/// Whether the session of cgroup `inner` is that of `outer`, or is nested in it.
#[inline(never)]
pub fn is_within(mut inner: u64, outer: u64) -> bool {
    for _ in 0..MAX_NESTING {
        if inner == outer {
            return true;
        }
        inner = copy(SESSIONS.get_ptr(inner)).map_or(0, |session| session.outer);
    }
    false
}

/// The pid that a `struct pid` has in the daemon's PID namespace, or 0.
#[inline(never)]
fn namespaced_pid(pid: u64) -> u32 {
    let levels = u64::from(member::<u32>(pid, Field::PidLevel)).min(PID_NAMESPACE_DEPTH);
    for level in 1..levels + 1 {
        // A `struct upid` is a pid and a namespace.
        let [local_pid, namespace]: [u64; 2] = read(pid + offset(Field::PidNumbers) + 16 * level);
        let inode: u32 = member(namespace, Field::PidNamespaceInode);
        if inode == layout(|layout| &layout.pid_namespace) {
            return local_pid as u32;
        }
    }
    0
}
