//! The net effect of a session's writes on each path, and which calls contributed to it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;

use crate::records::{Op, Write};
use crate::sys::BytePath;

/// Beyond this many paths, one that was created and deleted again is forgotten, to bound memory.
const MAX_TRACKED_PATHS: usize = 100_000;

/// Who made a change: a number that the caller gives to each call.
pub(crate) type Author = u32;

/// How a path differs from before the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NetEffect {
    Created,
    Changed,
    Deleted,
    Refused,
}

impl NetEffect {
    pub(crate) const ALL: [Self; 4] = [Self::Created, Self::Changed, Self::Deleted, Self::Refused];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Deleted => "deleted",
            Self::Refused => "refused",
        }
    }
}

/// One author's part in the net change of one path.
#[derive(Debug)]
pub(crate) struct NetChange {
    pub path: BytePath,
    pub effect: NetEffect,
    pub author: Author,
    /// The path that the file had before the session, if it was moved here.
    pub from: Option<BytePath>,
    pub directory: bool,
}

#[derive(Default)]
pub(crate) struct NetChanges {
    paths: BTreeMap<BytePath, PathState>,
}

#[derive(Default)]
struct PathState {
    /// Whether the path was there before the session, once a write has told.
    existed: Option<bool>,
    now: Option<TrackedFile>,
    /// What was last removed here was a directory.
    directory: bool,
    authors: Vec<Author>,
}

#[derive(Clone, Default)]
struct TrackedFile {
    /// Its path before the session; `None` if the session made it.
    origin: Option<BytePath>,
    modified: bool,
    directory: bool,
}

impl PathState {
    fn add_author(&mut self, author: Author) {
        if !self.authors.contains(&author) {
            self.authors.push(author);
        }
    }
}

impl NetChanges {
    /// Applies a write that succeeded.
    pub(crate) fn apply(&mut self, write: &Write, author: Author) {
        let path = &write.path;
        match (write.op, &write.to) {
            (Op::Rename, Some(to)) if to == path => {}
            (Op::Rename, Some(to)) => {
                let moved = self.take_tree(path, author);
                if write.exchange {
                    let other = self.take_tree(to, author);
                    self.put_tree(path, other, author);
                }
                self.put_tree(to, moved, author);
            }
            (Op::Unlink | Op::Rmdir, _) => drop(self.remove(path, write.op == Op::Rmdir, author)),
            (Op::Mkdir | Op::Link | Op::Symlink | Op::Mknod, _) => self.create(write, author),
            _ if write.created => self.create(write, author),
            _ => {
                let state = self.present(path);
                state.now.get_or_insert_default().modified = true;
                state.add_author(author);
            }
        }
    }

    /// Notes that the last change to `path`, and to what is beneath it, was restored. Returns the
    /// author of that change.
    pub(crate) fn undo(&mut self, path: &BytePath) -> Option<Author> {
        let author = *self.paths.get(path)?.authors.last()?;
        let beneath = self.paths.range(path..).map(|(child, _)| child);
        let beneath = beneath.take_while(|child| child.as_bytes().starts_with(path.as_bytes()));
        for child in beneath.filter(|child| child.starts_with(path)).cloned().collect::<Vec<_>>() {
            let state = self.paths.get_mut(&child)?;
            state.authors.retain(|other| *other != author);
            if state.authors.is_empty() {
                self.paths.remove(&child);
            } else {
                state.now.get_or_insert_default();
            }
        }
        Some(author)
    }

    /// Notes that what was moved to `path` is at `to` again. Returns who had moved it.
    pub(crate) fn move_back(&mut self, path: &BytePath, to: &BytePath) -> Option<Author> {
        let author = *self.paths.get(path)?.authors.last()?;
        let moved = self.take_tree(path, author);
        self.paths.remove(path);
        self.put_tree(to, moved, author);
        Some(author)
    }

    /// Notes that `path` does not exist now.
    pub(crate) fn note_absent(&mut self, path: &BytePath) {
        self.paths.entry(path.clone()).or_default().existed.get_or_insert(false);
    }

    fn create(&mut self, write: &Write, author: Author) {
        let state = self.paths.entry(write.path.clone()).or_default();
        if !*state.existed.get_or_insert(false) {
            state.authors.clear();
        }
        state.now =
            Some(TrackedFile { directory: write.op == Op::Mkdir, ..TrackedFile::default() });
        state.add_author(author);
    }

    /// The state of a path that is known to be there now.
    fn present(&mut self, path: &BytePath) -> &mut PathState {
        let state = self.paths.entry(path.clone()).or_default();
        if state.now.is_none() {
            // Either it was there from the start, or someone outside the session has put it there.
            let original = state.existed.is_none();
            state.now = Some(TrackedFile {
                origin: original.then(|| path.clone()),
                ..TrackedFile::default()
            });
            state.existed = Some(true);
        }
        state
    }

    /// Takes the file at `path` away, and returns it with its authors.
    fn remove(
        &mut self,
        path: &BytePath,
        directory: bool,
        author: Author,
    ) -> (TrackedFile, Vec<Author>) {
        let state = self.present(path);
        let mut file = state.now.take().unwrap_or_default();
        file.directory |= directory;
        state.directory = file.directory;
        let authors = std::mem::replace(&mut state.authors, vec![author]);
        if state.existed == Some(false) && self.paths.len() > MAX_TRACKED_PATHS {
            self.paths.remove(path);
        }
        (file, authors)
    }

    /// Takes away `path` and the files known beneath it.
    fn take_tree(&mut self, path: &BytePath, author: Author) -> MovedTree {
        let prefix = BytePath::from(path.join(""));
        let beneath: Vec<_> = (self.paths.range((Bound::Excluded(&prefix), Bound::Unbounded)))
            .take_while(|(child, _)| child.as_bytes().starts_with(prefix.as_bytes()))
            .filter(|(_, state)| state.now.is_some())
            .map(|(child, _)| child.clone())
            .collect();
        let (file, authors) = self.remove(path, !beneath.is_empty(), author);
        let beneath = beneath.into_iter().filter_map(|child| {
            Some((child.strip_prefix(path).ok()?.into(), self.paths.remove(&child)?))
        });
        MovedTree { file, authors, beneath: beneath.collect() }
    }

    fn put_tree(&mut self, path: &BytePath, tree: MovedTree, author: Author) {
        let MovedTree { file, authors, beneath } = tree;
        // A rename's record does not say whether it replaced anything. A new file renamed to an
        // unseen path in an old directory is how editors save, so that path is taken to have
        // existed. Any other counts as new.
        let new = file.origin.is_some() || file.directory || self.is_new(path.parent());
        let state = self.paths.entry(path.clone()).or_default();
        if !*state.existed.get_or_insert(!new) && state.now.is_none() {
            state.authors.clear();
        }
        state.now = Some(file);
        authors.into_iter().chain([author]).for_each(|author| state.add_author(author));
        for (rest, mut moved) in beneath {
            let child = BytePath::from(path.join(rest));
            if let Some(earlier) = self.paths.get(&child) {
                moved.existed = earlier.existed;
            }
            self.paths.insert(child, moved);
        }
    }

    /// Whether the session made this directory where there was none.
    fn is_new(&self, directory: Option<&Path>) -> bool {
        directory.and_then(|directory| self.paths.get(&directory.into())).is_some_and(|state| {
            state.existed == Some(false)
                && state.now.as_ref().is_some_and(|now| now.origin.is_none())
        })
    }

    /// What is different now, in the order of the paths.
    pub(crate) fn changes(self) -> Vec<NetChange> {
        let mut changes = Vec::new();
        for (path, PathState { existed, now, directory, authors }) in self.paths {
            let first = match (existed == Some(true), &now) {
                (false, None) => continue,
                (true, None) => NetEffect::Deleted,
                (false, Some(_)) => NetEffect::Created,
                (true, Some(file)) if file.origin.as_ref() == Some(&path) && !file.modified => {
                    continue;
                }
                (true, Some(_)) => NetEffect::Changed,
            };
            let TrackedFile { origin, directory, .. } =
                now.unwrap_or(TrackedFile { directory, ..TrackedFile::default() });
            let from = origin.filter(|origin| *origin != path);
            let effects = std::iter::once(first).chain(std::iter::repeat(NetEffect::Changed));
            changes.extend(authors.into_iter().zip(effects).map(|(author, effect)| NetChange {
                path: path.clone(),
                effect,
                author,
                from: from.clone(),
                directory,
            }));
        }
        changes
    }
}

/// A file or directory in the middle of a rename.
struct MovedTree {
    file: TrackedFile,
    authors: Vec<Author>,
    /// What is beneath it, by relative path.
    beneath: Vec<(BytePath, PathState)>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::view::{script, words};

    fn net(text: &str) -> String {
        let mut net = NetChanges::default();
        for write in script(text) {
            net.apply(&write, write.call.as_ref().map_or(0, |call| call.parse().unwrap()));
        }
        let changes =
            net.changes().into_iter().map(|NetChange { path, effect, author, .. }| {
                format!("{author} {} {}", effect.name(), words::path(&path, "/p".as_ref()))
            });
        changes.collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn only_the_net_effect_counts() {
        for (script, expected) in [
            ("1: create a; 2: open a", "1 created a; 2 changed a"),
            ("1: create a; 2: unlink a", ""),
            ("1: open a; 2: unlink a", "2 deleted a"),
            ("1: unlink a; 2: create a", "1 changed a; 2 changed a"),
            ("1: create a; 1: unlink a; 2: create a", "2 created a"),
            ("create t; chmod t; rename t a", "0 changed a"),
            ("mkdir d; create d/t; rename d/t d/a", "0 created d; 0 created d/a"),
            ("1: create a; 2: create t; 2: rename t a", "1 created a; 2 changed a"),
            ("rename a b", "0 deleted a; 0 created b"),
            ("rename a b; rename b a", ""),
            ("rename a a~; create a; unlink a~", "0 changed a"),
            ("swap a b", "0 changed a; 0 changed b"),
            ("mkdir t; create t/x; rename t d", "0 created d; 0 created d/x"),
            (
                "1: open d/x; 1: unlink d/y; 1: open d.txt; 2: rename d e",
                "2 deleted d; 1 changed d.txt; 1 deleted d/y; 2 created e; 1 changed e/x",
            ),
            ("unlink d/x; rmdir d; mkdir t; create t/x; rename t d", "0 changed d; 0 changed d/x"),
        ] {
            assert_eq!(net(script), expected, "{script}");
        }
    }
}
