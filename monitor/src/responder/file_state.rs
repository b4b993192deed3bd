//! What is at one path: read from a directory, and made again.

use std::ffi::OsStr;
use std::fs::{self, File, FileTimes, Metadata, Permissions};
use std::io::{self, Read as _, Write as _};
use std::os::fd::{AsFd, AsRawFd as _, BorrowedFd};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags, XattrFlags};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::sys::{BytePath, escape};

/// The most bytes of attribute names, and of one value, that are kept.
const XATTR_BYTES: usize = 4096;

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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum FileKind {
    File(Contents),
    Link(BytePath),
    Directory,
    /// A file that is too large or unreadable, or a special file. It cannot be made again.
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
    xattrs: Vec<(Contents, Contents)>,
}

/// The bytes of a file or of an extended attribute, cheap to clone. In JSON they are escaped as a
/// path's are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Contents(Arc<[u8]>);

impl Contents {
    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<&[u8]> for Contents {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }
}

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&escape::encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Contents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(escape::decode(&String::deserialize(deserializer)?).into()))
    }
}

/// A path that leads to exactly the inode that `fd` holds, for calls that refuse `O_PATH`.
pub(crate) fn proc_path(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

impl FileState {
    /// Reads what the `O_PATH` descriptor `handle` holds. A file of more than `limit` bytes is
    /// left unsaved.
    pub(crate) fn read(handle: &File, limit: u64) -> io::Result<Self> {
        let meta = handle.metadata()?;
        let kind = if meta.is_dir() {
            FileKind::Directory
        } else if meta.is_symlink() {
            FileKind::Link(rustix::fs::readlinkat(handle, "", Vec::new())?.as_bytes().into())
        } else {
            let unsaved = FileKind::Unsaved { size: meta.len(), regular: meta.is_file() };
            contents(handle, &meta, limit).map_or(unsaved, FileKind::File)
        };
        let xattrs = if meta.is_symlink() { Vec::new() } else { xattrs(&proc_path(handle)) };
        let mode = meta.mode() & 0o7777;
        Ok(Self {
            kind,
            attributes: Attributes { mode, uid: meta.uid(), gid: meta.gid(), xattrs },
            inode: (meta.dev(), meta.ino()),
            links: meta.nlink(),
            modified: meta.modified().ok(),
            born: meta.created().ok(),
        })
    }

    pub(crate) fn is_dir(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// The bytes of contents that it holds in memory.
    pub(crate) fn content_bytes(&self) -> u64 {
        match &self.kind {
            FileKind::File(bytes) => bytes.as_bytes().len() as u64,
            _ => 0,
        }
    }

    /// Whether the two read the same, whatever their inodes.
    pub(crate) fn same(&self, other: &Self) -> bool {
        let unsaved = matches!(self.kind, FileKind::Unsaved { .. });
        self.kind == other.kind
            && self.attributes == other.attributes
            && (!unsaved || self.modified == other.modified)
    }

    /// Makes it as `name` in `dir`. A directory is left open to its owner, to be filled.
    pub(crate) fn create(&self, dir: BorrowedFd<'_>, name: &OsStr) -> io::Result<()> {
        match &self.kind {
            FileKind::Directory => Ok(rustix::fs::mkdirat(dir, name, Mode::RWXU)?),
            FileKind::Link(text) => Ok(rustix::fs::symlinkat(&**text, dir, name)?),
            FileKind::File(bytes) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let private = Mode::RUSR | Mode::WUSR;
                let mut file = File::from(rustix::fs::openat(dir, name, flags, private)?);
                file.write_all(bytes.as_bytes())?;
                if let Some(time) = self.modified {
                    file.set_times(FileTimes::new().set_modified(time))?;
                }
                self.attributes.apply(&file)?;
                file.sync_data()
            }
            FileKind::Unsaved { .. } => Err(io::Error::other("no copy of it was kept")),
        }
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
pub(crate) fn reopen(handle: &File) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::open(proc_path(handle), flags, Mode::empty())?.into())
}

fn contents(handle: &File, meta: &Metadata, limit: u64) -> Option<Contents> {
    if !meta.is_file() || meta.len() > limit {
        return None;
    }
    let mut bytes = Vec::with_capacity(usize::try_from(meta.len()).ok()? + 1);
    let read = reopen(handle).ok()?.take(limit + 1).read_to_end(&mut bytes).ok()?;
    (read as u64 <= limit).then(|| bytes[..].into())
}

fn xattrs(path: &Path) -> Vec<(Contents, Contents)> {
    let (mut names, mut value) = ([0; XATTR_BYTES], [0; XATTR_BYTES]);
    let length = rustix::fs::listxattr(path, &mut names[..]).unwrap_or(0);
    let mut pairs: Vec<(Contents, Contents)> = names[..length]
        .split(|&byte| byte == 0)
        .filter(|name| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl"))
        .filter_map(|name| {
            let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
            Some((name.into(), value[..length].into()))
        })
        .collect();
    pairs.sort();
    pairs
}
