//! What is at one path.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd as _};
use std::os::unix::fs::{PermissionsExt as _, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, StatxAttributes, StatxFlags, StatxTimestamp, XattrFlags,
};
use serde::{Deserialize, Serialize};

use super::contents::Contents;
use crate::sys::{BytePath, Owner, is_in_proc};

/// The most bytes of a file's attribute names, and of their values, that are kept.
const XATTR_BYTES: usize = 4096;
/// The block size of procfs, which few other filesystems have.
const PROC_BLOCK_BYTES: u32 = 1024;

/// A file, directory or link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileState {
    pub kind: FileKind,
    pub attributes: Attributes,
    /// The device and inode numbers.
    pub inode: (u64, u64),
    pub links: u64,
    pub modified: Option<SystemTime>,
    pub born: Option<SystemTime>,
    /// When anything about the inode last changed.
    #[serde(skip)]
    pub changed: Option<SystemTime>,
    #[serde(skip)]
    pub is_mount_point: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FileKind {
    File(Contents),
    Link(BytePath),
    Directory,
    /// A file whose contents were not read, or a special file. It cannot be made again.
    Unsaved {
        size: u64,
        regular: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attributes {
    pub mode: u32,
    uid: u32,
    gid: u32,
    /// Names and values. Like paths, they are any bytes.
    pub xattrs: Vec<(BytePath, BytePath)>,
}

/// A path that leads to exactly the inode that `fd` holds, for calls that refuse `O_PATH`.
pub(crate) fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

impl FileState {
    /// Reads all but the contents of what the `O_PATH` descriptor `handle` holds.
    pub(crate) fn read(handle: &File) -> io::Result<Self> {
        Ok(Self::read_and_open(handle, |_| false)?.0)
    }

    /// The same, and the file open for reading if it is regular, readable and `is_wanted`. That is
    /// asked before the extended attributes are read.
    pub(super) fn read_and_open(
        handle: &File,
        is_wanted: impl FnOnce(&Self) -> bool,
    ) -> io::Result<(Self, Option<File>)> {
        let mut state = Self::stat(handle)?;
        let file = (state.size().is_some() && is_wanted(&state)).then(|| reopen(handle).ok());
        let file = file.flatten();
        // With a descriptor, the kernel has no path to follow.
        let has_none = |file: &File| rustix::fs::flistxattr(file, &mut [0][..]) == Ok(0);
        if !matches!(state.kind, FileKind::Link(_)) && !file.as_ref().is_some_and(has_none) {
            state.attributes.xattrs = xattrs(&proc_path(handle));
        }
        Ok((state, file))
    }

    fn stat(handle: &File) -> io::Result<Self> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME;
        let stat = rustix::fs::statx(handle, "", AtFlags::EMPTY_PATH, wanted)?;
        if stat.stx_blksize == PROC_BLOCK_BYTES && is_in_proc(handle) {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let kind = match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::Directory => FileKind::Directory,
            FileType::Symlink => {
                FileKind::Link(rustix::fs::readlinkat(handle, "", Vec::new())?.as_bytes().into())
            }
            other => FileKind::Unsaved { size: stat.stx_size, regular: other.is_file() },
        };
        let (mode, xattrs) = (u32::from(stat.stx_mode) & 0o7777, Vec::new());
        Ok(Self {
            kind,
            attributes: Attributes { mode, uid: stat.stx_uid, gid: stat.stx_gid, xattrs },
            inode: (rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino),
            links: stat.stx_nlink.into(),
            modified: time(stat.stx_mtime),
            born: time(stat.stx_btime).filter(|_| stat.stx_mask & StatxFlags::BTIME.bits() != 0),
            changed: time(stat.stx_ctime),
            is_mount_point: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        })
    }

    /// Its inode as text. History tells by this two containers' directories that have one path.
    pub(crate) fn place(&self) -> String {
        format!("{}:{}", self.inode.0, self.inode.1)
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// Whether it is a regular file of `owner`, whose mode keeps them from reading it.
    pub(super) fn is_closed_by(&self, owner: &Owner) -> bool {
        let Attributes { mode, uid, .. } = self.attributes;
        self.size().is_some() && uid == owner.uid && mode & 0o400 == 0
    }

    /// Its size, if it is a regular file.
    pub(crate) fn size(&self) -> Option<u64> {
        match self.kind {
            FileKind::File(Contents { size, .. }) | FileKind::Unsaved { size, regular: true } => {
                Some(size)
            }
            _ => None,
        }
    }

    /// Whether the two read the same, whatever their inodes.
    pub(crate) fn same(&self, other: &Self) -> bool {
        let unsaved = matches!(self.kind, FileKind::Unsaved { .. });
        self.kind == other.kind
            && self.attributes == other.attributes
            && (!unsaved || self.modified == other.modified)
    }
}

impl Attributes {
    /// Gives them to a file or directory. Owner and extended attributes go as far as the thread's
    /// rights do.
    pub(crate) fn apply(&self, handle: &File) -> io::Result<()> {
        let path = proc_path(handle);
        let _ = chown(&path, Some(self.uid), Some(self.gid));
        let present = xattrs(&path);
        for (name, _) in present.iter().filter(|pair| !self.xattrs.contains(pair)) {
            let _ = rustix::fs::removexattr(&path, name.as_bytes());
        }
        for (name, value) in self.xattrs.iter().filter(|pair| !present.contains(pair)) {
            let _ =
                rustix::fs::setxattr(&path, name.as_bytes(), value.as_bytes(), XattrFlags::empty());
        }
        fs::set_permissions(&path, Permissions::from_mode(self.mode))
    }
}

/// Opens a regular file for reading, without waiting for the holder of a lease.
pub(super) fn reopen(handle: &File) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(proc_path(handle), flags, Mode::empty())?.into())
}

/// None for a time before 1970, which cannot be saved.
fn time(time: StatxTimestamp) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec))
}

fn xattrs(path: &Path) -> Vec<(BytePath, BytePath)> {
    let (mut names, mut value) = ([0; XATTR_BYTES], [0; XATTR_BYTES]);
    let length = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
    let mut names: Vec<_> = (names[..length].split(|&byte| byte == 0))
        .filter(|name| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl"))
        .collect();
    names.sort();
    let mut room = XATTR_BYTES;
    let read = |name: &[u8]| {
        let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
        room = room.checked_sub(length)?;
        Some((name.into(), value[..length].into()))
    };
    names.into_iter().filter_map(read).collect()
}
