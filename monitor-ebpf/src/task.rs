//! A task's pid, its process's entry, and the session that it runs in.

use aya_ebpf::helpers::{bpf_get_current_comm, generated as helper};
use monitor_common::event::process_key;
use monitor_common::layout::Field;
use monitor_common::maps::{MAX_NESTING, Process, Session};
use monitor_common::role;

use crate::bpf::{Flow, Typed, member, read, repeat, word};
use crate::globals::{layout, offset};
use crate::maps::{PROCESSES, SESSIONS, copy};
use crate::vfs::{self, Location};

/// How many cgroups above a task are read by the fast way.
pub const USUAL_CGROUP_DEPTH: usize = 16;
/// The most that `bpf_loop` allows. Each cgroup lists its ancestors, so no memory holds that many.
pub const MAX_CGROUP_DEPTH: u32 = 1 << 23;
const PF_IO_WORKER: u32 = 0x10;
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

    /// The task's innermost session, with the id of that session's cgroup.
    #[inline(always)]
    pub fn session(self) -> Option<(u64, &'static Session)> {
        let id = session_of(self);
        // SAFETY: a map value stays readable until the program ends, and any bits are valid.
        (id != 0).then(|| unsafe { SESSIONS.get(id) })?.map(|session| (id, session))
    }

    /// The id of the innermost cgroup around the task that is a session's, or 0.
    #[inline(never)]
    pub fn session_around(self) -> u64 {
        let mut cgroup = self.0.follow(Field::TaskCgroups).follow(Field::CssSetCgroup);
        for _ in 0..USUAL_CGROUP_DEPTH {
            let id = cgroup.follow(Field::CgroupNode).get(Field::NodeId);
            if SESSIONS.get_ptr(id).is_some() {
                return id;
            }
            let parent = cgroup.follow(Field::CgroupParent);
            if parent.address() == 0 {
                return 0;
            }
            cgroup = parent.follow(Field::CssCgroup);
        }
        session_at_or_above(cgroup.address())
    }

    /// Whether it is one of io_uring's threads.
    #[inline(always)]
    pub fn is_io_worker(self) -> bool {
        self.0.get::<u32>(Field::TaskFlags) & PF_IO_WORKER != 0
    }

    /// The registers that its system call began with. io_uring's threads make none.
    #[inline(always)]
    pub fn registers(self) -> Option<Typed> {
        // SAFETY: the helper gets a task whose type the verifier knows.
        let find = || unsafe { helper::bpf_task_pt_regs(self.0.address() as _) };
        (!self.is_io_worker()).then(|| Typed::new(find() as *const u8))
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

/// The id of the cgroup of the task's session, or 0. A process that is moved out of that cgroup, as
/// by `sudo -i` or `systemd-run --scope`, stays in the session that its entry names.
#[inline(never)]
fn session_of(task: Task) -> u64 {
    let around = task.session_around();
    // SAFETY: a map value stays readable until the program ends, and any bits are valid.
    match unsafe { PROCESSES.get(task.pid()) } {
        Some(entry) if entry.role == role::ENTERING && entry.key == task.key() => 0,
        Some(entry) if is_moved(entry, around) && entry.key == task.key() => entry.cgroup,
        _ => around,
    }
}

/// Whether a process is in a running session, and the session of cgroup `around` is not within that.
#[inline(always)]
pub fn is_moved(process: &Process, around: u64) -> bool {
    process.cgroup != around
        && copy(SESSIONS.get_ptr(process.cgroup)).is_some_and(|it| it.id == process.session)
        && !is_within(around, process.cgroup)
}

#[inline(never)]
fn session_at_or_above(cgroup: u64) -> u64 {
    let mut state = [cgroup, 0];
    repeat(MAX_CGROUP_DEPTH, || {
        let [cgroup, found] = &mut state;
        let id: u64 = member(member(*cgroup, Field::CgroupNode), Field::NodeId);
        if SESSIONS.get_ptr(id).is_some() {
            *found = id;
            return Flow::Stop;
        }
        *cgroup = member(member(*cgroup, Field::CgroupParent), Field::CssCgroup);
        if *cgroup == 0 { Flow::Stop } else { Flow::Continue }
    });
    state[1]
}

/// Whether the file that the current task runs is named `git`, or `git-` and more.
#[inline(never)]
pub fn runs_git() -> bool {
    let file = Task::current().0.follow(Field::TaskMm).follow(Field::MmExe).address();
    let name: u32 = read(vfs::dentry(Location::of_file(file).dentry).name);
    u64::from(name) == const { word(b"git") } || u64::from(name) == const { word(b"git-") }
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
