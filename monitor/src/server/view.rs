//! Reading a project that lies in another mount namespace, such as a container's.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::{panic, thread};

use anyhow::{Context as _, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, open, openat2, stat};
use rustix::process::{chroot, fchdir};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::owner::Owner;

fn top(pid: u32) -> Result<OwnedFd> {
    let top = open(format!("/proc/{pid}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    top.with_context(|| format!("cannot look at the files of process {pid}"))
}

/// Whether process `pid` has a directory at `root` that is not the one that the daemon sees.
pub fn is_foreign(owner: &Owner, pid: u32, root: &Path) -> Result<bool> {
    let top = top(pid)?;
    Ok(owner.with_rights(|| {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let theirs =
            openat2(top, root, flags, Mode::empty(), ResolveFlags::IN_ROOT).and_then(fstat);
        let [theirs, ours] = [theirs, stat(root)].map(|it| it.map(|it| (it.st_dev, it.st_ino)));
        theirs.is_ok() && theirs != ours
    })?)
}

/// Runs `work` with the owner's rights, among the files of process `view` or else the daemon's.
pub fn look<T: Send>(
    owner: &Owner,
    view: Option<u32>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let Some(pid) = view else { return owner.with_rights(work)? };
    let confined = || {
        let top = top(pid)?;
        // SAFETY: only the root and working directory are unshared; descriptors stay shared.
        unsafe { unshare_unsafe(UnshareFlags::FS) }
            .and_then(|()| fchdir(top))
            .and_then(|()| chroot("."))
            .context("reading a project in another mount namespace needs CAP_SYS_CHROOT")?;
        owner.with_rights(work)?
    };
    // The thread cannot get its root directory back, so it is one that ends.
    thread::scope(|scope| scope.spawn(confined).join()).unwrap_or_else(|p| panic::resume_unwind(p))
}
