//! Finishes the paths that the kernel programs could follow only in part.
//!
//! That happens at a symbolic link whose text is not in its inode (a long one, or any on btrfs and
//! overlayfs) and at a name that is not in the dentry cache. By now the tree may have changed, so
//! the result is certain only if the link is still the same file and the rest is still there.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use monitor_common::event::{FileId, PathInfo, path_flag};
use rustc_hash::FxHashMap;
use rustix::fs::{FileType, fstat, readlinkat};

use crate::sys::{BytePath, ProcessRoot, is_in_proc};

/// The kernel's own limit on the links in one lookup.
const MAX_LINKS: usize = 40;
const MAX_REMEMBERED_LINKS: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 256 << 10;

/// Resolves paths for one session.
#[derive(Default)]
pub(crate) struct PathResolver {
    /// The links that the session made, which it may remove before they can be read.
    created_links: FxHashMap<FileId, BytePath>,
    /// The length of their texts.
    bytes: usize,
}

impl PathResolver {
    /// Notes a symbolic link that the session has made.
    pub(crate) fn remember(&mut self, link: FileId, text: &BytePath) {
        if self.created_links.len() >= MAX_REMEMBERED_LINKS || self.bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        self.bytes += text.as_bytes().len();
        self.created_links.insert(link, text.clone());
    }

    /// The path as far as the programs have followed it, and the walk that remains, if any.
    pub(crate) fn path(&self, info: &PathInfo, bytes: &[u8]) -> (BytePath, Option<PathWalk>) {
        if info.flags & path_flag::PARTIAL == 0 {
            let is_root = bytes.is_empty() && info.flags & path_flag::DOUBTFUL == 0;
            return (if is_root { "/".into() } else { bytes.into() }, None);
        }
        let (known, rest) = bytes.split_at(usize::from(info.resolved).min(bytes.len()));
        let mut walk = PathWalk {
            at: Path::new("/").join(OsStr::from_bytes(known)),
            components: Vec::new(),
            follow: info.flags & path_flag::FOLLOW != 0,
            link: (info.flags & path_flag::AT_LINK != 0).then_some(info.file.inode),
            missing: false,
            changed: false,
        };
        walk.push(rest);
        if walk.link.is_some()
            && let Some(text) = self.created_links.get(&info.file)
        {
            walk.components.pop();
            walk.link = None;
            walk.follow_link(text.as_bytes());
        }
        (bytes.into(), Some(walk))
    }
}

/// A lookup, one path component at a time.
pub(crate) struct PathWalk {
    at: PathBuf,
    /// The components that are left, the last first.
    components: Vec<Vec<u8>>,
    follow: bool,
    /// The inode of the symlink that the kernel found at the next component.
    link: Option<u64>,
    /// A component that had to be looked up does not exist.
    missing: bool,
    /// The tree is not as the kernel saw it.
    changed: bool,
}

impl PathWalk {
    fn push(&mut self, text: &[u8]) {
        let components =
            text.rsplit(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        self.components.extend(components.map(Vec::from));
    }

    fn follow_link(&mut self, text: &[u8]) {
        if text.starts_with(b"/") {
            self.at = "/".into();
        }
        self.push(text);
    }

    /// The whole path, and whether it is in doubt. A call that `failed` may well have named something that is
    /// not there.
    pub(crate) fn finish(mut self, root: &ProcessRoot, failed: bool) -> (BytePath, bool) {
        let mut links = 0;
        while let Some(name) = self.components.pop() {
            if name == b".." {
                self.at.pop();
                continue;
            }
            self.at.push(OsStr::from_bytes(&name));
            if self.missing || self.components.is_empty() && !self.follow {
                continue;
            }
            let found = root.locate(&self.at).and_then(|file| Ok((fstat(&file)?, file))).ok();
            self.missing = found.is_none();
            let link = found.filter(|(stat, _)| FileType::from_raw_mode(stat.st_mode).is_symlink());
            if let Some(expected) = self.link.take() {
                self.changed |= link.as_ref().is_none_or(|(stat, _)| stat.st_ino != expected);
            }
            let Some((_, link)) = link else { continue };
            links += 1;
            // The links of /proc would lead to the daemon's files, not the session's.
            match readlinkat(&link, "", Vec::new()) {
                Ok(text) if links <= MAX_LINKS && !is_in_proc(&link) => {
                    self.at.pop();
                    self.follow_link(text.as_bytes());
                }
                _ => self.missing = true,
            }
        }
        (self.at.into(), self.changed || self.missing && !failed)
    }
}
