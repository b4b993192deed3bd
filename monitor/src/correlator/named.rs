//! Whether a write falls on a path that a call named.

use crate::records::{Op, Write};
use crate::sys::{BytePath, is_beneath, is_temporary};

/// How many neighbours are searched for the file that a temporary one stands for.
const NEIGHBOURS: usize = 64;

/// The paths that a call named, sorted so that a lookup is quick and allocates nothing.
#[derive(Debug)]
pub(crate) struct Named(Vec<BytePath>);

impl Named {
    pub(crate) fn new(paths: &[BytePath]) -> Self {
        let mut paths = paths.to_vec();
        paths.sort_unstable();
        Self(paths)
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|path| other.exactly(path.as_bytes()).is_some())
    }

    /// Whether `write` changes a named path itself.
    pub(crate) fn changed_by(&self, write: &Write) -> bool {
        names(write).any(|path| self.exactly(path.as_bytes()).is_some())
    }

    /// Whether `write` changes a named path, or a temporary sibling that bears its name.
    pub(crate) fn spelt_by(&self, write: &Write) -> bool {
        let path = write.path.as_bytes();
        self.changed_by(write) || self.saved_through(path).is_some_and(|named| extends(path, named))
    }

    /// Whether `write` is part of changing a named path: the change itself, its temporary sibling,
    /// a new directory above it, or the removal of what lies beneath it.
    pub(crate) fn cover(&self, write: &Write) -> bool {
        let path = write.path.as_bytes();
        !self.0.is_empty()
            && (self.changed_by(write)
                || self.saved_through(path).is_some()
                || (write.op == Op::Mkdir && self.lie_beneath(path))
                || (sweeps(write.op) && self.lie_above(path)))
    }

    /// Whether `path` is a named one, its temporary sibling, or above or beneath one.
    pub(crate) fn touch(&self, path: &[u8]) -> bool {
        self.exactly(path).or_else(|| self.saved_through(path)).is_some()
            || self.lie_above(path)
            || self.lie_beneath(path)
    }

    /// The named file whose temporary sibling `path` is.
    pub(crate) fn saved_through(&self, path: &[u8]) -> Option<&BytePath> {
        let (directory, _) = split(path);
        if !is_temporary(path) || self.exactly(path).is_some() {
            return None;
        }
        let mut siblings = self
            .starting_with(directory)
            .take(NEIGHBOURS)
            .filter(|named| split(named.as_bytes()).0 == directory);
        let by_name = siblings.clone().filter(|named| extends(path, named)).last();
        by_name.or_else(|| siblings.next())
    }

    fn exactly(&self, path: &[u8]) -> Option<&BytePath> {
        self.0.binary_search_by(|named| named.as_bytes().cmp(path)).ok().map(|at| &self.0[at])
    }

    fn starting_with<'a>(&'a self, prefix: &[u8]) -> impl Iterator<Item = &'a BytePath> + Clone {
        let first = self.0.partition_point(|named| named.as_bytes() < prefix);
        self.0[first..].iter().take_while(move |named| named.as_bytes().starts_with(prefix))
    }

    fn lie_beneath(&self, path: &[u8]) -> bool {
        self.starting_with(path).any(|named| is_beneath(named.as_bytes(), path))
    }

    fn lie_above(&self, path: &[u8]) -> bool {
        (1..path.len()).any(|end| path[end] == b'/' && self.exactly(&path[..end]).is_some())
    }
}

/// Whether `path` is `named` with more extensions.
fn extends(path: &[u8], named: &BytePath) -> bool {
    path.strip_prefix(named.as_bytes()).is_some_and(|rest| rest.starts_with(b"."))
}

/// The names that a write changes: both for a rename.
pub(crate) fn names(write: &Write) -> impl Iterator<Item = &BytePath> {
    std::iter::once(&write.path).chain(&write.to)
}

/// Whether tools do this to every file of a tree, as `rm -r` and `chmod -R` do.
pub(crate) fn sweeps(op: Op) -> bool {
    matches!(op, Op::Unlink | Op::Rmdir | Op::Chmod | Op::Chown)
}

pub(crate) fn contains(path: &[u8], part: &str) -> bool {
    path.windows(part.len()).any(|window| window == part.as_bytes())
}

/// The directory with its closing slash, and the last component.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}
