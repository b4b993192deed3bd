//! Describes the operations that take more than [`Change::new`], for `file::check`. `None` is an
//! operation that needs no check.

use monitor_common::Op;
use monitor_common::event::flag;
use monitor_common::layout::Field;

use crate::bpf::{Typed, member, read};
use crate::maps::FACTS;
use crate::scratch::Change;
use crate::sensor;
use crate::task::Task;
use crate::vfs::{self, FMODE_CREATED, Location, RENAME_EXCHANGE, S_IFMT};

const FMODE_WRITE: u32 = 2;
const O_TRUNC: u32 = 0o1000;
const S_IFREG: u16 = 0o100_000;
/// `ATTR_TIMES_SET | ATTR_TOUCH`: only the `utime` family sets one of them.
const ATTR_UTIME: u32 = 1 << 16 | 1 << 17;

/// Whether a `struct file` is being opened to write or truncate it.
#[inline(always)]
pub fn writes(file: Typed) -> bool {
    file.get::<u32>(Field::FileMode) & FMODE_WRITE | file.get::<u32>(Field::FileFlags) & O_TRUNC
        != 0
}

/// Such an open.
#[inline(always)]
pub fn open(file: Typed) -> Option<Change> {
    let mode: u32 = file.get(Field::FileMode);
    let at = Location::of_file(file.address());
    let flags = if mode & FMODE_CREATED != 0 { flag::CREATED } else { 0 };
    (!vfs::is_internal_mount(at.mount)).then_some(Change { flags, ..Change::new(Op::Open, at) })
}

/// A new file of any type. `O_CREAT` must be refused here: by `file_open` the empty file would
/// already exist.
#[inline(always)]
pub fn mknod(at: Location, mode: u16) -> Change {
    if mode & S_IFMT == S_IFREG && sensor::pending_op() != Some(Op::Mknod as u8) {
        Change { reported: Change::BY_LATER_HOOK, ..Change::new(Op::Open, at) }
    } else {
        Change::new(Op::Mknod, at)
    }
}

#[inline(always)]
pub fn link(existing: Location, new: Location) -> Change {
    Change { other: existing, ..Change::new(Op::Link, new) }
}

/// The LSM hook gets an exchange twice, once each way round; only the second has the flag. Its
/// `security_*` function gets it once.
#[inline(always)]
pub fn rename(from: Location, to: Location, flags: u32) -> Change {
    let flags = if flags & RENAME_EXCHANGE != 0 { flag::EXCHANGE } else { 0 };
    Change { other: to, flags, ..Change::new(Op::Rename, from) }
}

/// A `struct iattr` applied to a dentry, if it sets the times. They have no path hook; the other
/// attributes have been checked at theirs.
#[inline(always)]
pub fn setattr(dentry: u64, attributes: u64) -> Option<Change> {
    if member::<u32>(attributes, Field::AttrValid) & ATTR_UTIME == 0 {
        return None;
    }
    on_dentry(Op::Utime, dentry)
}

/// A change for which the hook names no mount. overlayfs repeats such a change on the layer beneath
/// under its mounter's credentials, and that has been checked already.
#[inline(always)]
pub fn on_dentry(op: Op, dentry: u64) -> Option<Change> {
    has_own_credentials().then_some(Change::new(op, Location { mount: 0, dentry }))
}

/// Whether the current task acts as itself, or with the credentials that its io_uring request asks
/// for. If those cannot be read, all that io_uring's threads do counts as their own.
#[inline(always)]
fn has_own_credentials() -> bool {
    let task = Task::current();
    let current: u64 = member(task.0.address(), Field::TaskCred);
    if current == member(task.0.address(), Field::TaskRealCred) {
        return true;
    }
    task.is_io_worker()
        && FACTS.get(0).filter(|facts| facts.task_worker != 0).is_none_or(|facts| {
            let worker: u64 = read(task.0.address() + u64::from(facts.task_worker));
            let work: u64 = read(worker + u64::from(facts.worker_work));
            let request = work.wrapping_sub(facts.request_work.into());
            work == 0 || current == read(request + u64::from(facts.request_credentials))
        })
}
