//! Reports each system call that changes a file, as it returns.
//!
//! The arguments are still in the saved registers then, and the result is known. So one program on
//! `sys_exit` is enough, and unlike the `syscalls:*` tracepoints it sees 32-bit calls.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated as helper};
use monitor_common::event::{PathInfo, flag, kind, path_flag};
use monitor_common::layout::Field;
use monitor_common::maps::EnforcementMode;
use monitor_common::syscall::{last, shape};
use monitor_common::{Effect, Op, PATH_MAX, role};

use crate::bpf::{Flow, Source, Typed, member, read_user};
use crate::maps::REFUSED;
use crate::path::{absolute, walk};
use crate::processor::O_NOFOLLOW;
use crate::scratch::Scratch;
use crate::syscall::{self, CurrentSyscall};
use crate::task::{self, Task};
use crate::vfs::{self, FMODE_CREATED, Location, RENAME_EXCHANGE};
use crate::{event, verdict};

/// `O_WRONLY | O_RDWR | O_CREAT | O_TRUNC`.
const O_WRITES: u32 = 0o1103;
const O_PATH: u32 = 0o10_000_000;
const AT_SYMLINK_NOFOLLOW: u32 = 0x100;
const AT_REMOVEDIR: u32 = 0x200;
const AT_SYMLINK_FOLLOW: u32 = 0x400;
const AF_UNIX: u8 = 1;
/// The longest path in a `sockaddr_un`.
const SOCKET_PATH_MAX: usize = 108;
/// From here on an error means that the call will be made again.
const ERESTARTSYS: i64 = 512;
const SIGKILL: u32 = 9;
const SIGTERM: u32 = 15;
const EPERM: i64 = 1;
const EACCES: u16 = 13;

/// The operation that the sensor will report when the current system call returns. There is none
/// for io_uring.
#[inline(always)]
pub fn pending_op() -> Option<u8> {
    let task = Task::current();
    let call = syscall::lookup(task, task.registers()?)?;
    (call.shape != shape::MOUNT).then_some(call.op)
}

/// Reports the current system call if it is a file change in a session, unless a check has refused
/// and reported it already.
#[inline(always)]
pub fn on_syscall_exit(registers: Typed, result: i64) -> Option<()> {
    let task = Task::current();
    let call = syscall::lookup(task, registers)?;
    let mut current = CurrentSyscall::new(task, call, registers);
    // Most of these calls are opens for reading, which need no search for a session.
    if call.shape == shape::OPEN && !changes_a_file(&mut current) {
        return None;
    }
    let (_, session) = task.session()?;
    if !changes_a_file(&mut current) || result <= -ERESTARTSYS {
        return None;
    }
    if result < 0 && REFUSED.remove(bpf_get_current_pid_tgid() as u32).is_ok() {
        return None;
    }
    if call.shape == shape::MOUNT {
        // That is how Landlock refuses one.
        return (result == -EPERM).then(|| event::submit_mount(session, 0));
    }
    let reported = Scratch::with(session, |s| {
        s.syscall = current;
        event::begin(s, task, kind::WRITE);
        s.event.head.errno = (-result).max(0) as u16;
        report(s, result as u32);
    });
    if reported.is_none() {
        event::count_loss(session, kind::WRITE);
    }
    Some(())
}

/// Leaves out opens for reading, and sockets with no file. For `openat2` it also reads the flags.
#[inline(always)]
fn changes_a_file(current: &mut CurrentSyscall) -> bool {
    match current.call.shape {
        shape::PATH | shape::MOUNT => return true,
        shape::BIND => {
            let [family, _, first]: [u8; 3] = read_user(current.argument(current.call.path));
            return family == AF_UNIX && first != 0 && current.flags > 2;
        }
        shape::OPEN_HOW => current.flags = read_user(current.argument(current.call.flags)),
        // `creat` has no flags.
        _ if current.call.flags == 0 => return true,
        _ => {}
    }
    current.flags & O_WRITES != 0 && current.flags & O_PATH == 0
}

#[inline(never)]
fn report(s: &mut Scratch, result: u32) {
    let CurrentSyscall { call, flags, .. } = s.syscall;
    let is = |op: Op| call.op == op as u8;
    s.event.head.op =
        if is(Op::Unlink) && flags & AT_REMOVEDIR != 0 { Op::Rmdir as u8 } else { call.op };
    if is(Op::Open) && s.event.head.errno == 0 {
        add_opened_path(s, result);
    } else {
        let no_follow = if is(Op::Open) { O_NOFOLLOW } else { AT_SYMLINK_NOFOLLOW };
        let keeps_link = call.last == last::FOLLOW && flags & no_follow != 0;
        s.walk.last = if keeps_link { last::FILE } else { call.last }.into();
        (s.syscall.dir, s.syscall.string) = (call.dir, call.path);
        s.repeat(2, add_next_path);
        // A failed call whose path is unknown is not reported.
        if s.syscall.unreadable != 0 && s.event.head.errno != 0 {
            return;
        }
    }
    if s.event.path.flags & path_flag::PATHLESS != 0 {
        return;
    }
    if s.event.head.op == Op::Rename as u8 && flags & RENAME_EXCHANGE != 0 {
        s.event.head.flags |= flag::EXCHANGE;
    }
    if s.session.stances & EnforcementMode::Kill.bit() != 0
        && (s.event.head.errno == 0 || s.event.head.errno == EACCES && is_removal_by_git(s))
        && !matches!(s.role as u16, role::CLIENT | role::SPARED)
    {
        s.repeat(1, kill_if_forbidden);
    }
    event::submit(s);
}

/// Adds the path of a new descriptor to the event.
#[inline(always)]
fn add_opened_path(s: &mut Scratch, fd: u32) {
    let file = vfs::open_file(Task::current().0.address(), fd);
    if member::<u32>(file, Field::FileMode) & FMODE_CREATED != 0 {
        s.event.head.flags |= flag::CREATED;
    }
    s.event.path = absolute::of_file(s, Location::of_file(file));
}

/// Adds the call's first path to the event, then its second.
fn add_next_path(s: &mut Scratch) -> Flow {
    let is_second = s.syscall.string == s.syscall.call.other && s.syscall.string != 0;
    s.path_info = PathInfo::default();
    if is_second && s.syscall.call.op == Op::Symlink as u8 {
        let text = Source::User(s.syscall.argument(s.syscall.string));
        s.path_info.length = s.data.copy_string(s.used, text, PATH_MAX).unwrap_or(0) as u16;
        s.used += usize::from(s.path_info.length);
    } else {
        load_path(s);
        walk::append(s);
    }
    let CurrentSyscall { call, flags, .. } = s.syscall;
    if s.syscall.string == call.other && call.other != 0 {
        s.event.other = s.path_info;
        return Flow::Stop;
    }
    s.event.path = s.path_info;
    (s.syscall.dir, s.syscall.string) = (call.other_dir, call.other);
    s.walk.last = match (call.op == Op::Link as u8, flags & AT_SYMLINK_FOLLOW != 0) {
        (false, _) => last::NAME,
        (true, false) => last::FILE,
        (true, true) => last::FOLLOW,
    }
    .into();
    if call.other == 0 { Flow::Stop } else { Flow::Continue }
}

/// Sets the walk up with a path's base and string. A call with no string acts on the base itself.
#[inline(always)]
fn load_path(s: &mut Scratch) {
    let current = &s.syscall;
    s.walk.at = current.base(current.dir);
    let (string, size) = match (current.call.shape, current.argument(current.string)) {
        (shape::BIND, address) => {
            (address + 2, (current.flags as usize - 2).min(SOCKET_PATH_MAX) + 1)
        }
        (_, string) => (string, PATH_MAX),
    };
    let length = s.walk.text.copy_string(walk::ORIGIN, Source::User(string), size);
    s.walk.length = walk::ORIGIN + length.unwrap_or(0);
    s.walk.text.set(s.walk.length, 0);
    let unreadable = length.is_none() && (string != 0 || current.call.op == Op::Open as u8);
    if unreadable || s.walk.at.dentry == 0 && s.walk.text.byte(walk::ORIGIN) != b'/' {
        s.path_info.flags |= path_flag::DOUBTFUL;
        s.syscall.unreadable = 1;
    }
}

/// Kills the process if the change was certainly forbidden, and cannot be restored. That cannot undo
/// the call, but the process never returns from it to make another. If Landlock has refused it, this does
/// as [`end_refused_git`].
///
/// The existing file of a hard link is left to the daemon: tools link out of their caches.
fn kill_if_forbidden(s: &mut Scratch) -> Flow {
    let op = s.event.head.op;
    if (s.event.path.flags | s.event.other.flags) & (path_flag::DOUBTFUL | path_flag::PARTIAL) != 0
    {
        return Flow::Stop;
    }
    // This may be a client that the daemon has not marked yet. If it is none, the daemon stops it.
    if s.role == role::STARTING.into() {
        s.role = role::CLIENT.into();
    }
    let forbidden = verdict::forbids(s, EnforcementMode::Kill, false, verdict::effect_of(op))
        || op == Op::Rename as u8
            && verdict::forbids(s, EnforcementMode::Kill, true, Effect::Entry as u32);
    if forbidden {
        stop(s, if s.event.head.errno == 0 { SIGKILL } else { SIGTERM });
    }
    Flow::Stop
}

/// Ends git if it has been refused the removal of a file that cannot be restored. It would go on with the
/// rest: `worktree remove`, for one, would still forget the worktree. On this signal it removes its locks.
#[inline(always)]
pub fn end_refused_git(s: &mut Scratch) {
    if is_removal_by_git(s) && !verdict::is_restorable(s, s.verdict.verdict) {
        stop(s, SIGTERM);
    }
}

#[inline(always)]
fn is_removal_by_git(s: &Scratch) -> bool {
    (s.event.head.op == Op::Unlink as u8 || s.event.head.op == Op::Rmdir as u8) && task::runs_git()
}

#[inline(always)]
fn stop(s: &mut Scratch, signal: u32) {
    // SAFETY: the helper takes a plain number, and acts on the current process.
    if unsafe { helper::bpf_send_signal(signal) } == 0 {
        s.event.head.flags |= flag::KILLED;
    }
}
