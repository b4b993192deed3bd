//! Who a task is, and which session it runs in.

use aya_ebpf::helpers::generated as helper;
use monitor_common::event::{Head, process_key};
use monitor_common::layout::Field;
use monitor_common::maps::{Process, Session};
use monitor_common::syscall::{NUMBERS, Syscall, shape};

use crate::bpf::{Typed, member, now, offset, read, setting};
use crate::maps::{PROCESSES, SESSIONS, SYSCALLS, copy};
use crate::scratch::Scratch;

/// How far below its session's cgroup a task can be and still be found.
const CGROUP_DEPTH: usize = 32;
/// How deep the daemon's own PID namespace can lie.
const PID_NAMESPACE_DEPTH: u64 = 4;
/// The unit of start times in `/proc`.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;
/// `thread_info.status` during a 32-bit system call.
const TS_COMPAT: u32 = 2;
/// Set in the number of an x32 call, which is otherwise that of the 64-bit call.
const X32_BIT: u32 = 0x4000_0000;
/// `pt_regs.orig_ax`.
const NUMBER_REGISTER: u64 = 120;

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

    /// The number of the task's process, as the daemon sees it.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        if setting(|layout| &layout.pid_namespace) == 0 {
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

    /// What is kept about the task's process; only its key if nothing is.
    #[inline(always)]
    pub fn process(self) -> Process {
        let key = self.key();
        copy(PROCESSES.get_ptr(self.pid()))
            .filter(|process| process.key == key)
            .unwrap_or(Process { key, ..Process::default() })
    }

    /// The head of an event about this task.
    #[inline(always)]
    pub fn head(self, kind: u8, session: &Session, process: &Process) -> Head {
        Head {
            time: now(),
            process: process.key,
            branch: process.branch,
            session: session.id,
            parent: Self(self.0.follow(Field::TaskParent)).pid(),
            kind,
            op: 0,
            flags: 0,
            errno: 0,
            execs: process.execs,
        }
    }

    /// Starts an event about this task.
    #[inline(always)]
    pub fn begin(self, s: &mut Scratch, kind: u8) {
        let process = self.process();
        s.role = process.role.into();
        s.event.head = self.head(kind, &s.session, &process);
    }

    /// Whether the task is in a 32-bit system call.
    #[inline(always)]
    pub fn is_compat(self) -> bool {
        self.0.get::<u32>(Field::TaskStatus) & TS_COMPAT != 0
    }

    /// The system call that `registers` are from, if it can change a file.
    #[inline(always)]
    pub fn syscall(self, registers: Typed) -> Option<&'static Syscall> {
        let number = registers.at::<u64>(NUMBER_REGISTER) as u32 & !X32_BIT;
        if number >= NUMBERS as u32 {
            return None;
        }
        let index = number + if self.is_compat() { NUMBERS as u32 } else { 0 };
        SYSCALLS.get(index).filter(|call| call.shape != shape::NONE)
    }
}

/// The number that a `struct pid` has in the daemon's namespace, or 0.
#[inline(never)]
fn namespaced_pid(pid: u64) -> u32 {
    let levels = u64::from(member::<u32>(pid, Field::PidLevel)).min(PID_NAMESPACE_DEPTH);
    for level in 1..levels + 1 {
        // A `struct upid` is a number and a namespace.
        let [number, namespace]: [u64; 2] = read(pid + offset(Field::PidNumbers) + 16 * level);
        let inode: u32 = member(namespace, Field::PidNamespaceInode);
        if inode == setting(|layout| &layout.pid_namespace) {
            return number as u32;
        }
    }
    0
}
