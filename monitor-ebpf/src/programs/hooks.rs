//! The programs that refuse, each named for its LSM hook. They know which argument is which, and
//! leave the decision to `checks`.
//!
//! The daemon loads the same instructions either as BPF LSM programs, or as `fmod_ret` programs on
//! the hooks' `security_*` functions. Both types get an array of arguments.

use aya_ebpf::EbpfContext as _;
use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use monitor_common::Op;
use monitor_common::facts::DentryHook;

use crate::bpf::{Typed, read};
use crate::checks::{change, escape, file};
use crate::maps::FACTS;
use crate::path::ancestry;
use crate::scratch::Change;
use crate::task::Task;
use crate::vfs::Location;

/// Defines a program for each hook. It gives a [`Change`], or `None` to allow the call.
macro_rules! file_hooks {
    ($($(#[doc = $doc:literal])* $hook:ident($context:ident) => $change:expr;)*) => {$(
        $(#[doc = $doc])*
        #[lsm]
        pub fn $hook($context: LsmContext) -> i32 {
            file::check(|| Option::<Change>::from($change))
        }
    )*};
}

file_hooks! {
    path_mknod(c) => change::mknod(entry_at(&c, 0, 1), c.arg(2));
    path_mkdir(c) => Change::new(Op::Mkdir, entry_at(&c, 0, 1));
    path_rmdir(c) => Change::new(Op::Rmdir, entry_at(&c, 0, 1));
    path_unlink(c) => Change::new(Op::Unlink, entry_at(&c, 0, 1));
    path_symlink(c) => Change::new(Op::Symlink, entry_at(&c, 0, 1));
    path_link(c) => change::link(entry_at(&c, 1, 0), entry_at(&c, 1, 2));
    path_truncate(c) => Change::new(Op::Truncate, path_at(&c, 0));
    /// From Linux 6.2. Before, `ftruncate` goes through `path_truncate`.
    file_truncate(c) => Change::new(Op::Truncate, Location::of_file(c.arg(0)));
    path_chmod(c) => Change::new(Op::Chmod, path_at(&c, 0));
    path_chown(c) => Change::new(Op::Chown, path_at(&c, 0));
    inode_setattr(c) => {
        let [dentry, attributes] = dentry_and_next(&c, DentryHook::SetAttr);
        change::setattr(dentry, attributes)
    };
    inode_setxattr(c) => attribute(&c, DentryHook::SetXattr);
    inode_removexattr(c) => attribute(&c, DentryHook::RemoveXattr);
    /// From Linux 6.2. Before, ACLs go through the xattr hooks.
    inode_set_acl(c) => attribute(&c, DentryHook::SetAcl);
    inode_remove_acl(c) => attribute(&c, DentryHook::RemoveAcl);
    /// From Linux 6.17: `file_setattr`, and the ioctls of `chattr`.
    inode_file_setattr(c) => attribute(&c, DentryHook::FileSetAttr);
}

/// Most opens are for reading, and need no search for a session.
#[lsm]
pub fn file_open(context: LsmContext) -> i32 {
    let file = pointer_at(&context, 0);
    if change::writes(file) { file::check(|| change::open(file)) } else { 0 }
}

/// It does the work of `sys_enter` too, which under BPF LSM is not attached.
#[lsm]
pub fn path_rename(c: LsmContext) -> i32 {
    Task::current().registers().and_then(ancestry::remember);
    file::check(|| Some(change::rename(entry_at(&c, 0, 1), entry_at(&c, 2, 3), c.arg(4))))
}

#[lsm]
pub fn task_kill(context: LsmContext) -> i32 {
    escape::signal(Task(pointer_at(&context, 0)))
}

#[lsm]
pub fn ptrace_access_check(context: LsmContext) -> i32 {
    escape::ptrace(Task(pointer_at(&context, 0)), context.arg(1))
}

#[lsm]
pub fn task_alloc(context: LsmContext) -> i32 {
    escape::clone(context.arg(1))
}

#[lsm]
pub fn sb_mount(context: LsmContext) -> i32 {
    escape::mount(context.arg(2))
}

#[lsm]
pub fn fs_context_parse_param(context: LsmContext) -> i32 {
    escape::configure_mount(context.arg(0))
}

#[inline(always)]
fn pointer_at(context: &LsmContext, n: usize) -> Typed {
    Typed::new(context.arg::<*const u8>(n))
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

#[inline(always)]
fn attribute(context: &LsmContext, hook: DentryHook) -> Option<Change> {
    change::on_dentry(Op::Xattr, dentry_and_next(context, hook)[0])
}

/// The position of these arguments depends on the kernel. They are read through a helper, since a
/// direct load from the context must be at an offset that is known at compile time.
#[inline(always)]
fn dentry_and_next(context: &LsmContext, hook: DentryHook) -> [u64; 2] {
    let position = FACTS.get(0).map_or(0, |facts| facts.dentry_argument[hook as usize]);
    read(Typed::new(context.as_ptr()).address() + 8 * u64::from(position))
}
