//! Snapshots of a directory tree, to see what really changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

/// The state of a directory and everything beneath it, by absolute path.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree(pub BTreeMap<PathBuf, Entry>);

/// The state of one path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The type and permissions.
    pub mode: u32,
    pub owner: (u32, u32),
    /// A file's bytes, or a symbolic link's text.
    pub content: Vec<u8>,
    /// The extended attributes, by name.
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The modification time in seconds and nanoseconds; none for a directory, whose time follows
    /// its entries.
    pub modified: Option<(i64, i64)>,
}

impl Tree {
    /// Takes a snapshot, following no links.
    pub fn of(dir: impl AsRef<Path>) -> Self {
        let mut tree = Self::default();
        let mut pending = vec![dir.as_ref().to_owned()];
        while let Some(path) = pending.pop() {
            let Ok(metadata) = fs::symlink_metadata(&path) else { continue };
            if metadata.is_dir() {
                pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
            }
            let entry = Entry::of(&path, &metadata);
            tree.0.insert(path, entry);
        }
        tree
    }

    /// The paths that were made, removed or changed on the way to `later`, times aside.
    pub fn diff(&self, later: &Self) -> Vec<PathBuf> {
        let timeless = |entry: &Entry| Entry { modified: None, ..entry.clone() };
        self.differing(later, |a, b| timeless(a) == timeless(b))
    }

    /// The same, counting a file's modification time too.
    pub fn diff_with_times(&self, later: &Self) -> Vec<PathBuf> {
        self.differing(later, Entry::eq)
    }

    fn differing(&self, later: &Self, same: impl Fn(&Entry, &Entry) -> bool) -> Vec<PathBuf> {
        let paths: BTreeSet<_> = self.0.keys().chain(later.0.keys()).collect();
        let kept = |path| self.0.get(path).zip(later.0.get(path)).is_some_and(|(a, b)| same(a, b));
        paths.into_iter().filter(|path| !kept(*path)).cloned().collect()
    }
}

impl Entry {
    fn of(path: &Path, metadata: &fs::Metadata) -> Self {
        let content = if metadata.is_file() {
            fs::read(path).unwrap()
        } else {
            fs::read_link(path).unwrap_or_default().into_os_string().into_vec()
        };
        Self {
            mode: metadata.mode(),
            owner: (metadata.uid(), metadata.gid()),
            content,
            xattrs: xattrs(path),
            modified: (!metadata.is_dir()).then(|| (metadata.mtime(), metadata.mtime_nsec())),
        }
    }
}

fn xattrs(path: &Path) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let (mut names, mut value) = ([0; 4096], [0; 4096]);
    let length = rustix::fs::llistxattr(path, &mut names).unwrap_or(0);
    let names = names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty());
    let read = |name: &[u8]| {
        let length = rustix::fs::lgetxattr(path, name, &mut value).unwrap();
        (name.to_vec(), value[..length].to_vec())
    };
    names.map(read).collect()
}
