//! The file tree as the command has left it so far: the changes found, overlaid on the disk.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::Read as _;
use std::ops::Bound;
use std::os::unix::fs::OpenOptionsExt as _;
use std::path::{Component, Path, PathBuf};

use super::text::UNKNOWN;

/// How many directory entries one analysis may list.
const MAX_ENTRIES: usize = 50_000;
/// How many bytes of files one analysis may read.
const MAX_READ: usize = 16 << 20;
/// The kernel's limit on links in one path.
const MAX_LINKS: usize = 40;

/// What the command has put at a path.
#[derive(Clone, Debug)]
pub(crate) enum PathContent {
    Gone,
    /// A new directory, which holds only what is put there later.
    Directory,
    File(String),
    Link(PathBuf),
    /// What is on the disk at this other path.
    Disk(PathBuf),
}

/// What is at a path, without following a link there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PathKind {
    Missing,
    Directory,
    File,
    Link,
    Special,
}

/// The overlay. Paths given to it must be canonical, except those given to [`FileTree::resolve`].
#[derive(Debug, Default)]
pub(crate) struct FileTree {
    nodes: BTreeMap<PathBuf, PathContent>,
    listed: Cell<usize>,
    read: Cell<usize>,
}

impl FileTree {
    /// What is at `path`, as decided by the nearest overlay entry at or above it.
    fn node(&self, path: &Path) -> PathContent {
        let nearest = path.ancestors().find_map(|above| self.nodes.get_key_value(above));
        match nearest {
            None => PathContent::Disk(path.to_owned()),
            Some((at, node)) if at == path => node.clone(),
            Some((at, PathContent::Disk(source))) => PathContent::Disk(rebase(path, at, source)),
            Some(_) => PathContent::Gone,
        }
    }

    fn beneath<'a>(
        &'a self,
        path: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a PathContent)> {
        let after = self.nodes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        after.take_while(move |(other, _)| other.starts_with(path))
    }

    /// Puts `node` in place of whatever is at and beneath `path`.
    pub(crate) fn set(&mut self, path: &Path, node: PathContent) {
        let old: Vec<_> = self.beneath(path).map(|(path, _)| path.clone()).collect();
        for path in old {
            self.nodes.remove(&path);
        }
        self.nodes.insert(path.to_owned(), node);
    }

    /// Makes `to` look as `from` does.
    pub(crate) fn duplicate(&mut self, from: &Path, to: &Path) {
        let copies = self.beneath(from).map(|(path, node)| (rebase(path, from, to), node.clone()));
        let copies: Vec<_> = copies.take_while(|_| self.spend_entry()).collect();
        self.set(to, self.node(from));
        self.nodes.extend(copies);
    }

    /// Counts one directory entry, and returns whether that is within [`MAX_ENTRIES`].
    fn spend_entry(&self) -> bool {
        self.listed.replace(self.listed.get() + 1) < MAX_ENTRIES
    }

    pub(crate) fn kind(&self, path: &Path) -> PathKind {
        match self.node(path) {
            PathContent::Gone => PathKind::Missing,
            PathContent::Directory => PathKind::Directory,
            PathContent::File(_) => PathKind::File,
            PathContent::Link(_) => PathKind::Link,
            PathContent::Disk(path) => match fs::symlink_metadata(path) {
                Ok(found) if found.is_dir() => PathKind::Directory,
                Ok(found) if found.is_file() => PathKind::File,
                Ok(found) if found.is_symlink() => PathKind::Link,
                Ok(_) => PathKind::Special,
                Err(_) => PathKind::Missing,
            },
        }
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        match self.node(path) {
            PathContent::Link(target) => Some(target),
            PathContent::Disk(path) => fs::read_link(path).ok(),
            _ => None,
        }
    }

    /// The canonical form of the absolute `path`, which need not exist. `None` for a loop of links,
    /// and for a path through `/proc/self`, which would be this process and not the command.
    pub(crate) fn resolve(&self, path: &Path, follow_last: bool) -> Option<PathBuf> {
        let parts = |path: &Path| -> Vec<OsString> {
            let parts = path.components().filter(|part| *part != Component::CurDir);
            parts.rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let mut waiting = parts(path);
        let mut resolved = PathBuf::new();
        let mut links = 0;
        while let Some(part) = waiting.pop() {
            if part == ".." {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if resolved == Path::new("/proc/self") || resolved == Path::new("/proc/thread-self") {
                waiting.pop().filter(|next| next == "root")?;
                resolved.push("/");
            } else if (follow_last || !waiting.is_empty())
                && let Some(target) = self.link_target(&resolved)
            {
                links += 1;
                if links > MAX_LINKS {
                    return None;
                }
                resolved.pop();
                waiting.extend(parts(&target));
            }
        }
        Some(resolved)
    }

    /// The sorted names in a directory, or `None` once too many have been listed. A name that is
    /// not UTF-8 holds [`UNKNOWN`].
    pub(crate) fn list(&self, directory: &Path) -> Option<Vec<String>> {
        let mut names = Vec::new();
        if let PathContent::Disk(path) = self.node(directory) {
            for entry in fs::read_dir(path).into_iter().flatten().flatten() {
                self.spend_entry().then(|| names.push(entry.file_name()))?;
            }
        }
        for (path, _) in self.beneath(directory) {
            self.spend_entry().then_some(())?;
            if path.parent() == Some(directory) {
                names.extend(path.file_name().map(ToOwned::to_owned));
            }
        }
        names.sort();
        names.dedup();
        names.retain(|name| {
            !matches!(self.nodes.get(&directory.join(name)), Some(PathContent::Gone))
        });
        let text = |name: OsString| name.to_string_lossy().replace('\u{fffd}', UNKNOWN);
        Some(names.into_iter().map(text).collect())
    }

    /// What the command itself wrote to a file.
    pub(crate) fn written(&self, path: &Path) -> Option<&str> {
        match self.nodes.get(path)? {
            PathContent::File(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a regular file.
    pub(crate) fn read(&self, path: &Path) -> Option<String> {
        let left = MAX_READ.checked_sub(self.read.get())?;
        let text = match self.node(path) {
            PathContent::File(text) => text,
            PathContent::Disk(source) if self.kind(path) == PathKind::File => {
                let file =
                    fs::File::options().read(true).custom_flags(libc::O_NONBLOCK).open(source);
                let file =
                    file.ok().filter(|it| it.metadata().is_ok_and(|it| it.len() < left as u64));
                let mut bytes = Vec::new();
                file?.take(left as u64).read_to_end(&mut bytes).ok()?;
                String::from_utf8_lossy(&bytes).into_owned()
            }
            _ => return None,
        };
        self.read.set(self.read.get() + text.len());
        Some(text)
    }
}

/// `path`, which is beneath `from`, at the same place beneath `to`.
fn rebase(path: &Path, from: &Path, to: &Path) -> PathBuf {
    to.join(path.strip_prefix(from).unwrap_or(path))
}
