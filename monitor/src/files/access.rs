//! The session's files, reached with the owner's rights and through no symbolic link.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use rustix::fs::{AtFlags, RenameFlags, renameat, renameat_with};
use rustix::io::Errno;
use rustix::process::geteuid;

use super::new_file::NewFile;
use super::state::{self, Attributes, FileState, proc_path};
use crate::sys::{Owner, ProcessRoot};

/// How the names begin that a file has for a moment, on its way into or out of its place.
const ASIDE_PREFIX: &str = ".agentwatch-aside-";

/// The most names that are read from one directory.
const MAX_NAMES: usize = 200_000;
const MAX_LISTING_BYTES: usize = 24 << 20;

pub(crate) struct SessionFiles {
    root: ProcessRoot,
    owner: Owner,
}

impl SessionFiles {
    /// The files as process `root_pid` sees them, or else as this process does.
    pub(crate) fn new(root_pid: Option<u32>, owner: Owner) -> anyhow::Result<Self> {
        Ok(Self { root: ProcessRoot::of(root_pid)?, owner })
    }

    /// Runs `work`, with the owner's rights, on an `O_PATH` descriptor of what is at `path`.
    pub(crate) fn with<T>(
        &self,
        path: &Path,
        work: impl FnOnce(&File) -> io::Result<T>,
    ) -> io::Result<T> {
        self.owner.with_rights(|| work(&self.root.locate(path)?))?
    }

    /// What is at `path`, less any contents; `None` if it is certain that nothing is.
    pub(crate) fn read(&self, path: &Path) -> io::Result<Option<FileState>> {
        Ok(self.read_and_open(path, |_| false)?.map(|(state, _)| state))
    }

    /// The same, and the file open for reading if it is regular and `is_wanted`, and if the owner
    /// may read it or has only closed it to themselves.
    pub(crate) fn read_and_open(
        &self,
        path: &Path,
        is_wanted: impl Fn(&FileState) -> bool,
    ) -> io::Result<Option<(FileState, Option<File>)>> {
        let read = || {
            let handle = self.root.locate(path)?;
            FileState::read_and_open(&handle, &is_wanted).map(|found| (found, handle))
        };
        match self.owner.with_rights(read)? {
            Err(error) if is_absent(&error) => Ok(None),
            Ok(((state, None), handle)) if state.is_closed_by(&self.owner) && is_wanted(&state) => {
                // With this process's own rights. Root needs no change of mode.
                let file = match state.links > 1 || geteuid().is_root() {
                    true => state::reopen(&handle),
                    false => with_access(&handle, || state::reopen(&handle)),
                };
                Ok(Some((state, file.ok())))
            }
            result => result.map(|(found, _)| Some(found)),
        }
    }

    /// The paths of a directory's entries.
    pub(crate) fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        self.list_at_most(dir, MAX_NAMES)
    }

    /// The same, failing if there are more than `max_names`.
    pub(crate) fn list_at_most(&self, dir: &Path, max_names: usize) -> io::Result<Vec<PathBuf>> {
        self.with(dir, |handle| {
            let (mut paths, mut bytes) = (Vec::new(), 0);
            for entry in fs::read_dir(proc_path(handle))? {
                bytes += paths.push_mut(dir.join(entry?.file_name())).as_os_str().len();
                if paths.len() > max_names || bytes > MAX_LISTING_BYTES {
                    return Err(io::Error::other("the directory has too many entries"));
                }
            }
            Ok(paths)
        })
    }

    /// Opens a regular file for reading, whatever mode its owner gave it.
    pub(crate) fn open(&self, path: &Path) -> io::Result<File> {
        self.with(path, |handle| {
            if !handle.metadata()?.is_file() {
                return Err(io::Error::other("it is no longer a regular file"));
            }
            with_access(handle, || state::reopen(handle))
        })
    }

    /// Gives the owner back the right to enter each directory above `path`.
    pub(crate) fn make_reachable(&self, path: &Path) {
        let above: Vec<_> = path.ancestors().skip(1).collect();
        for dir in above.into_iter().rev() {
            let _ = self.with(dir, |handle| match handle.metadata()? {
                meta if meta.is_dir() && meta.mode() & 0o500 != 0o500 => {
                    set_mode(handle, meta.mode() | 0o500)
                }
                _ => Ok(()),
            });
        }
    }

    /// Lets the owner read and empty a directory.
    pub(crate) fn make_writable(&self, dir: &Path) -> io::Result<()> {
        self.with(dir, |handle| set_mode(handle, 0o700))
    }

    pub(crate) fn set_attributes(&self, path: &Path, attributes: &Attributes) -> io::Result<()> {
        self.with(path, |handle| attributes.apply(handle))
    }

    pub(crate) fn set_modified(&self, path: &Path, time: SystemTime) -> io::Result<()> {
        self.with(path, |handle| match handle.metadata()?.is_file() {
            true => state::reopen(handle)?.set_modified(time),
            false => Ok(()),
        })
    }

    /// Puts a new inode at `path` in one step. Returns where that left what was there.
    pub(crate) fn replace(&self, path: &Path, new: &NewFile) -> io::Result<Option<PathBuf>> {
        self.in_parent(path, |dir, name| {
            let fresh = aside_name();
            let placed = new.create(dir, &fresh).and_then(|()| swap(dir, &fresh, name));
            if placed.is_err() {
                let _ = remove_in(dir, &fresh);
            }
            Ok(placed?.map(|aside| path.with_file_name(aside)))
        })
    }

    /// Takes what is at `path` out of its place, and returns where it is now.
    pub(crate) fn set_aside(&self, path: &Path) -> io::Result<PathBuf> {
        let aside = aside_name();
        self.in_parent(path, |dir, name| Ok(renameat(dir, name, dir, &aside)?))?;
        Ok(path.with_file_name(aside))
    }

    /// Moves a file or directory, in place of any file at `to`.
    pub(crate) fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.rename_with(from, to, RenameFlags::empty())
    }

    pub(crate) fn rename_to_free(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.rename_with(from, to, RenameFlags::NOREPLACE)
    }

    pub(crate) fn exchange(&self, a: &Path, b: &Path) -> io::Result<()> {
        self.rename_with(a, b, RenameFlags::EXCHANGE)
    }

    fn rename_with(&self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        self.in_parent(to, |to_dir, to_name| {
            let (from_dir, from_name) = self.parent(from)?;
            with_access(&from_dir, || {
                Ok(renameat_with(&from_dir, from_name, to_dir, to_name, flags)?)
            })
        })
    }

    /// Removes a file or an empty directory.
    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        self.in_parent(path, remove_in)
    }

    /// Runs `work`, with the owner's rights, on the directory and the name of `path`.
    pub(crate) fn in_parent<T>(
        &self,
        path: &Path,
        work: impl Fn(&File, &OsStr) -> io::Result<T>,
    ) -> io::Result<T> {
        self.owner.with_rights(|| {
            let (dir, name) = self.parent(path)?;
            with_access(&dir, || work(&dir, name))
        })?
    }

    fn parent<'a>(&self, path: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (dir, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.root.locate(dir)?, name))
    }
}

/// A link above a path counts: paths here are canonical, so what lies behind it has another name.
fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// Whether `name` is one that a restore uses.
pub(crate) fn is_aside(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(ASIDE_PREFIX.as_bytes())
}

fn aside_name() -> OsString {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (now, serial) = (jiff::Timestamp::now(), NEXT.fetch_add(1, Ordering::Relaxed));
    format!("{ASIDE_PREFIX}{:x}-{serial}", now.as_nanosecond()).into()
}

/// Gives `fresh` the name `name`, and returns the new name of what had it.
fn swap(dir: &File, fresh: &OsStr, name: &OsStr) -> io::Result<Option<OsString>> {
    match renameat_with(dir, fresh, dir, name, RenameFlags::EXCHANGE) {
        Ok(()) => return Ok(Some(fresh.into())),
        // Nothing is there, or the file system cannot exchange.
        Err(Errno::NOENT | Errno::INVAL | Errno::XDEV) => {}
        Err(error) => return Err(error.into()),
    }
    let aside = aside_name();
    let displaced = match renameat(dir, name, dir, &aside) {
        Ok(()) => Some(aside),
        Err(Errno::NOENT) => None,
        Err(error) => return Err(error.into()),
    };
    renameat(dir, fresh, dir, name)?;
    Ok(displaced)
}

/// Removes a file or an empty directory.
pub(crate) fn remove_in(dir: &File, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(dir, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(rustix::fs::unlinkat(dir, name, AtFlags::REMOVEDIR)?),
        result => Ok(result?),
    }
}

/// Runs `work`; if that is refused, once more with `handle` open to its owner for the while. An
/// offender could otherwise keep its change by making the directory read-only.
fn with_access<T>(handle: &File, work: impl Fn() -> io::Result<T>) -> io::Result<T> {
    match work() {
        Err(refusal) if refusal.kind() == ErrorKind::PermissionDenied => {
            let mode = handle.metadata()?.mode();
            set_mode(handle, mode | 0o700).map_err(|_| refusal)?;
            let result = work();
            set_mode(handle, mode)?;
            result
        }
        result => result,
    }
}

fn set_mode(handle: &File, mode: u32) -> io::Result<()> {
    fs::set_permissions(proc_path(handle), Permissions::from_mode(mode & 0o7777))
}
