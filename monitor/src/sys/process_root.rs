//! Looking at files as a session does: from the root directory of one of its processes, which may
//! be a container's, and with its owner's rights.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{io, panic, thread};

use anyhow::{Context as _, Result};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fstat, open, openat2, stat};
use rustix::process::{chroot, fchdir};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::owner::Owner;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// The root directory of a process. It stays usable after that process has exited.
pub(crate) struct ProcessRoot {
    dir: OwnedFd,
    is_own: bool,
}

impl ProcessRoot {
    /// That of process `pid`, or else this process's own.
    pub(crate) fn of(pid: Option<u32>) -> Result<Self> {
        let path = pid.map_or_else(|| "/".into(), |pid| format!("/proc/{pid}/root"));
        let dir = open(&path, HANDLE, Mode::empty())
            .with_context(|| format!("cannot look at the files in {path}"))?;
        Ok(Self { dir, is_own: pid.is_none() })
    }

    /// Whether two processes have the same one.
    pub(crate) fn is_same(pid: u32, other: u32) -> bool {
        let root = |pid| stat(format!("/proc/{pid}/root")).ok().map(|it| (it.st_dev, it.st_ino));
        root(pid).is_some_and(|theirs| root(other) == Some(theirs))
    }

    /// A path that leads another process of root's to the directory. `None` if it is this process's own root.
    pub(crate) fn foreign_path(&self) -> Option<String> {
        (!self.is_own).then(|| format!("/proc/{}/fd/{}", std::process::id(), self.dir.as_raw_fd()))
    }

    /// An `O_PATH` descriptor of the file or link at the canonical `path`. No link is followed, so
    /// a link that the session has put on the way cannot redirect the caller.
    pub(crate) fn locate(&self, path: &Path) -> io::Result<File> {
        Ok(locate_in(self.as_fd(), path)?.into())
    }

    /// An `O_PATH` descriptor of what `path` leads to, through any links.
    pub(crate) fn follow(&self, path: &Path) -> rustix::io::Result<File> {
        openat2(self, path, HANDLE, Mode::empty(), ResolveFlags::IN_ROOT).map(File::from)
    }

    /// Whether `path` leads to a directory.
    pub(crate) fn has_dir(&self, path: &Path) -> bool {
        self.stat(path).is_ok_and(|found| FileType::from_raw_mode(found.st_mode).is_dir())
    }

    /// Whether `path` leads `owner` to a file, and not to the one that this process sees there.
    pub(crate) fn differs_at(&self, owner: &Owner, path: &Path) -> io::Result<bool> {
        owner.with_rights(|| {
            let [theirs, ours] =
                [self.stat(path), stat(path)].map(|it| it.map(|it| (it.st_dev, it.st_ino)));
            theirs.is_ok() && theirs != ours
        })
    }

    /// Runs `work` as `owner`, with every absolute path starting at this root.
    pub(crate) fn enter<T: Send>(
        &self,
        owner: &Owner,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        if self.is_own {
            return owner.with_rights(work)?;
        }
        let confined = || {
            // SAFETY: only the root and working directory are unshared; descriptors stay shared.
            unsafe { unshare_unsafe(UnshareFlags::FS) }
                .and_then(|()| fchdir(self))
                .and_then(|()| chroot("."))
                .context("reading a project in another mount namespace needs CAP_SYS_CHROOT")?;
            owner.with_rights(work)?
        };
        // A thread cannot get its root directory back, so this runs on one that then ends.
        thread::scope(|scope| scope.spawn(confined).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn stat(&self, path: &Path) -> rustix::io::Result<Stat> {
        self.follow(path).and_then(fstat)
    }
}

/// [`ProcessRoot::locate`], with any directory as the root.
pub(crate) fn locate_in(root: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> {
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    openat2(root, path, HANDLE | OFlags::NOFOLLOW, Mode::empty(), resolve)
}

/// Whether `file` is one of procfs's, wherever that is mounted. Those of the daemon's own process are open
/// to its threads under any ids.
pub(crate) fn is_in_proc(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type == rustix::fs::PROC_SUPER_MAGIC)
}

impl AsFd for ProcessRoot {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.dir.as_fd()
    }
}
