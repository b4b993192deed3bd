//! Refuses forbidden changes before they happen, and reports the ones that the sensor cannot see.
//!
//! The hooks get the kernel's own dentries, so no link, mount or second thread can make a path mean
//! something else. A verdict never depends on the ring or on the daemon, and whatever goes wrong
//! here ends in a refusal.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated as helper};
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use monitor_common::event::{flag, kind, place};
use monitor_common::layout::Field;
use monitor_common::maps::Stance;
use monitor_common::{Effect, Op};

use crate::bpf::{Typed, member, read, setting, word};
use crate::maps::REFUSED;
use crate::scratch::{Scratch, count_loss};
use crate::sensor::{FMODE_CREATED, RENAME_EXCHANGE};
use crate::task::Task;
use crate::vfs::{Location, S_IFMT};
use crate::{mounts, path, process, verdict};

const EPERM: i32 = 1;
const EACCES: i32 = 13;
const EXDEV: i32 = 18;
const FMODE_WRITE: u32 = 2;
const O_TRUNC: u32 = 0o1000;
const S_IFREG: u16 = 0o100_000;
/// `ATTR_TIMES_SET | ATTR_TOUCH`: only the `utime` family sets one of them.
const ATTR_UTIME: u32 = 1 << 16 | 1 << 17;
const PF_IO_WORKER: u32 = 0x10;
const PTRACE_MODE_ATTACH: u32 = 2;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// A change that is about to happen.
#[derive(Clone, Copy)]
pub struct Change {
    op: u8,
    flags: u16,
    /// A later hook reports this change if it is allowed.
    quiet: u8,
    path: Location,
    /// A rename's new name, or a hard link's existing file.
    other: Location,
}

impl Change {
    #[inline(always)]
    fn new(op: Op, path: Location) -> Self {
        Self { op: op as u8, flags: 0, quiet: 0, path, other: Location::default() }
    }
}

/// The location in the `struct path` that is argument `n`.
#[inline(always)]
fn path_at(context: &LsmContext, n: usize) -> Location {
    Location::of_path(context.arg(n))
}

/// The dentry that is argument `dentry`, in the directory whose path is argument `directory`.
#[inline(always)]
fn entry_at(context: &LsmContext, directory: usize, dentry: usize) -> Location {
    Location { dentry: context.arg(dentry), ..path_at(context, directory) }
}

/// Defines a program for each hook. It gives a [`Change`], or `None` to let the call pass.
macro_rules! file_hooks {
    ($($(#[doc = $doc:literal])* $hook:ident($context:ident) => $change:expr;)*) => {$(
        $(#[doc = $doc])*
        #[lsm]
        pub fn $hook($context: LsmContext) -> i32 {
            check(|| Option::<Change>::from($change))
        }
    )*};
}

file_hooks! {
    file_open(c) => opening(Typed::new(c.arg::<*const u8>(0)));
    path_mknod(c) => creating(entry_at(&c, 0, 1), c.arg(2));
    path_mkdir(c) => Change::new(Op::Mkdir, entry_at(&c, 0, 1));
    path_rmdir(c) => Change::new(Op::Rmdir, entry_at(&c, 0, 1));
    path_unlink(c) => Change::new(Op::Unlink, entry_at(&c, 0, 1));
    path_symlink(c) => Change::new(Op::Symlink, entry_at(&c, 0, 1));
    path_link(c) => Change { other: entry_at(&c, 1, 0), ..Change::new(Op::Link, entry_at(&c, 1, 2)) };
    path_rename(c) => renaming(entry_at(&c, 0, 1), entry_at(&c, 2, 3), c.arg(4));
    path_truncate(c) => Change::new(Op::Truncate, path_at(&c, 0));
    /// From Linux 6.2. Before, `ftruncate` goes through `path_truncate`.
    file_truncate(c) => Change::new(Op::Truncate, Location::of_file(c.arg(0)));
    path_chmod(c) => Change::new(Op::Chmod, path_at(&c, 0));
    path_chown(c) => Change::new(Op::Chown, path_at(&c, 0));
    inode_setattr(c) => setting_times(&c);
    inode_setxattr(c) => on_dentry(Op::Xattr, c.arg(1));
    inode_removexattr(c) => on_dentry(Op::Xattr, c.arg(1));
    /// From Linux 6.2. Before, ACLs go through the xattr hooks.
    inode_set_acl(c) => on_dentry(Op::Xattr, c.arg(1));
    inode_remove_acl(c) => on_dentry(Op::Xattr, c.arg(1));
}

#[inline(always)]
fn opening(file: Typed) -> Option<Change> {
    let mode: u32 = file.get(Field::FileMode);
    if mode & FMODE_WRITE == 0 && file.get::<u32>(Field::FileFlags) & O_TRUNC == 0 {
        return None;
    }
    let at = Location::of_file(file.address());
    let flags = if mode & FMODE_CREATED != 0 { flag::CREATED } else { 0 };
    (!mounts::is_internal(at.mount)).then_some(Change { flags, ..Change::new(Op::Open, at) })
}

/// `O_CREAT` comes here first: by `file_open` the empty file would already exist.
#[inline(always)]
fn creating(at: Location, mode: u16) -> Change {
    if mode & S_IFMT == S_IFREG && sensed_op() != Some(Op::Mknod as u8) {
        Change { quiet: 1, ..Change::new(Op::Open, at) }
    } else {
        Change::new(Op::Mknod, at)
    }
}

/// An exchange comes here twice, once each way round; only the second has the flag.
#[inline(always)]
fn renaming(from: Location, to: Location, flags: u32) -> Change {
    let flags = if flags & RENAME_EXCHANGE != 0 { flag::EXCHANGE } else { 0 };
    Change { other: to, flags, ..Change::new(Op::Rename, from) }
}

/// Times have no path hook. The other attributes have been through theirs.
#[inline(always)]
fn setting_times(context: &LsmContext) -> Option<Change> {
    // A direct load would have to be at an offset that is known when this is compiled.
    let arguments = Typed::new(aya_ebpf::EbpfContext::as_ptr(context));
    let first = 8 * u64::from(setting(|layout| &layout.setattr_has_idmap));
    let [dentry, attributes]: [u64; 2] = read(arguments.address() + first);
    if member::<u32>(attributes, Field::AttrValid) & ATTR_UTIME == 0 {
        return None;
    }
    on_dentry(Op::Utime, dentry)
}

/// A change for which the hook names no mount. overlayfs repeats such a change on the layer beneath
/// under its mounter's credentials, and that has been judged already.
#[inline(always)]
fn on_dentry(op: Op, dentry: u64) -> Option<Change> {
    let task = Task::current().0.address();
    let own = member::<u64>(task, Field::TaskCred) == member::<u64>(task, Field::TaskRealCred);
    own.then_some(Change::new(op, Location { mount: 0, dentry }))
}

/// The operation that the sensor will report when the current system call returns. There is none
/// for io_uring.
#[inline(always)]
fn sensed_op() -> Option<u8> {
    let task = Task::current();
    if task.0.get::<u32>(Field::TaskFlags) & PF_IO_WORKER != 0 {
        return None;
    }
    // SAFETY: the helper gets the pointer that another helper gave.
    let registers = unsafe { helper::bpf_task_pt_regs(task.0.address() as _) };
    task.syscall(Typed::new(registers as *const u8)).map(|call| call.op)
}

/// The hook's answer.
#[inline(always)]
fn check(describe: impl FnOnce() -> Option<Change>) -> i32 {
    let Some((_, session)) = Task::current().session() else { return 0 };
    let Some(change) = describe() else { return 0 };
    let refuses = session.stances & Stance::Refuse.bit() != 0;
    let sensed = sensed_op().is_some();
    if sensed && !refuses {
        return 0;
    }
    let errno = Scratch::with(session, |s| {
        s.change = change;
        s.change.quiet |= u8::from(sensed) << 1;
        judge(s);
        s.event.head.errno.into()
    });
    if errno.is_none() && !sensed {
        count_loss(session, kind::WRITE);
    }
    match errno {
        Some(0) => 0,
        None if !refuses => 0,
        Some(EXDEV) => -EXDEV,
        _ => -EACCES,
    }
}

/// Leaves the error number in the event, and reports what the sensor will not.
#[inline(never)]
fn judge(s: &mut Scratch) {
    Task::current().begin(s, kind::WRITE);
    (s.event.head.op, s.event.head.flags) = (s.change.op, s.change.flags);
    s.event.path = path::of_file(s, s.change.path);
    if s.change.other.dentry != 0 {
        s.event.other = path::of_file(s, s.change.other);
    }
    if s.session.stances & Stance::Refuse.bit() != 0 {
        s.event.head.errno = refusal(s) as u16;
    }
    if s.event.head.errno != 0 {
        s.event.head.flags |= flag::DENIED;
        if s.change.quiet & 2 != 0 {
            let _ = REFUSED.insert(bpf_get_current_pid_tgid() as u32, 0, 0);
        }
    } else if s.change.quiet == 0 {
        s.event.head.flags |= flag::PERMITTED;
    } else {
        return;
    }
    s.submit();
}

/// A hard link to a forbidden file gets `EXDEV`, on which tools fall back to copying.
#[inline(always)]
fn refusal(s: &mut Scratch) -> i32 {
    if (s.event.path.flags | s.event.other.flags) & place::DOUBTFUL != 0
        || verdict::forbids(s, Stance::Refuse, false, verdict::effect_of(s.change.op))
    {
        return EACCES;
    }
    let is_link = s.change.op == Op::Link as u8;
    let effect = if is_link { Effect::Content } else { Effect::Entry };
    if s.change.other.dentry == 0 || !verdict::forbids(s, Stance::Refuse, true, effect as u32) {
        0
    } else if s.change.op == Op::Link as u8 {
        EXDEV
    } else {
        EACCES
    }
}

/// Refuses a step out of a refusing session, which `escapes` tells from the session's cgroup.
#[inline(always)]
fn confine(escapes: impl FnOnce(u64) -> bool) -> i32 {
    match Task::current().session() {
        Some((cgroup, session))
            if session.stances & Stance::Refuse.bit() != 0 && escapes(cgroup) =>
        {
            -EPERM
        }
        _ => 0,
    }
}

#[lsm]
pub fn task_kill(context: LsmContext) -> i32 {
    let target = Task(Typed::new(context.arg::<*const u8>(0)));
    confine(|_| target.key() == setting(|layout| &layout.daemon))
}

/// A traced process outside the session would write on its behalf.
#[lsm]
pub fn ptrace_access_check(context: LsmContext) -> i32 {
    if context.arg::<u32>(1) & PTRACE_MODE_ATTACH == 0 {
        return 0;
    }
    let target = Task(Typed::new(context.arg::<*const u8>(0)));
    confine(|own| !target.session().is_some_and(|(cgroup, _)| process::lies_within(cgroup, own)))
}

/// Writing to `cgroup.procs` is refused like any other write outside; this way needs no write.
#[lsm]
pub fn task_alloc(context: LsmContext) -> i32 {
    if context.arg::<u64>(1) & CLONE_INTO_CGROUP == 0 { 0 } else { confine(|_| true) }
}

/// Mounting an overlay changes its work directory, with no path hook on the way.
#[inline(always)]
fn refuse_overlay(filesystem_name: u64) -> i32 {
    confine(|_| read::<u64>(filesystem_name) == const { word(b"overlay") })
}

#[lsm]
pub fn sb_mount(context: LsmContext) -> i32 {
    refuse_overlay(context.arg(2))
}

#[lsm]
pub fn fs_context_parse_param(context: LsmContext) -> i32 {
    refuse_overlay(member(member(context.arg(0), Field::FsContextType), Field::FsTypeName))
}
