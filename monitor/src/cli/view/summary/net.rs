//! The net effect of a session's writes on each path, and which calls had a hand in it.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::Path;

use crate::records::{Op, Write};
use crate::sys::BytePath;

/// With more paths than this, one that came and went is forgotten, so that a storm costs nothing.
const REMEMBERED: usize = 100_000;

/// Who made a change: a number that the caller gives to each call.
pub(crate) type Author = u32;

/// What became of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fate {
    Created,
    Changed,
    Deleted,
    Refused,
}

impl Fate {
    pub(crate) const ALL: [Self; 4] = [Self::Created, Self::Changed, Self::Deleted, Self::Refused];

    pub(crate) fn name(self) -> &'static str {
        ["created", "changed", "deleted", "refused"][self as usize]
    }
}

/// One author's part in the net change of one path.
#[derive(Debug)]
pub(crate) struct Change {
    pub path: BytePath,
    pub fate: Fate,
    pub author: Author,
    /// The name that the file had before the session, if it was moved here.
    pub from: Option<BytePath>,
    pub directory: bool,
}

#[derive(Default)]
pub(crate) struct Net {
    paths: BTreeMap<BytePath, State>,
}

#[derive(Default)]
struct State {
    /// Whether the path was there before the session, once a write has told.
    existed: Option<bool>,
    now: Option<File>,
    /// What was last removed here was a directory.
    directory: bool,
    authors: Vec<Author>,
}

#[derive(Clone, Default)]
struct File {
    /// Its name before the session; `None` if the session made it.
    origin: Option<BytePath>,
    modified: bool,
    directory: bool,
}

impl State {
    fn credit(&mut self, author: Author) {
        if !self.authors.contains(&author) {
            self.authors.push(author);
        }
    }
}

impl Net {
    /// Takes in a write that happened.
    pub(crate) fn apply(&mut self, write: &Write, author: Author) {
        let path = &write.path;
        match (write.op, &write.to) {
            (Op::Rename, Some(to)) if to == path => {}
            (Op::Rename, Some(to)) => {
                let moved = self.lift(path, author);
                if write.exchange {
                    let other = self.lift(to, author);
                    self.put(path, other, author);
                }
                self.put(to, moved, author);
            }
            (Op::Unlink | Op::Rmdir, _) => drop(self.remove(path, write.op == Op::Rmdir, author)),
            (Op::Mkdir | Op::Link | Op::Symlink | Op::Mknod, _) => self.create(write, author),
            _ if write.created => self.create(write, author),
            _ => {
                let state = self.present(path);
                state.now.get_or_insert_default().modified = true;
                state.credit(author);
            }
        }
    }

    /// Takes in that the last change to `path`, and to what is beneath it, was put back. Returns the
    /// author of that change.
    pub(crate) fn undo(&mut self, path: &BytePath) -> Option<Author> {
        let author = *self.paths.get(path)?.authors.last()?;
        let beneath = self.paths.range(path..).map(|(name, _)| name);
        let beneath = beneath.take_while(|name| name.as_bytes().starts_with(path.as_bytes()));
        for name in beneath.filter(|name| name.starts_with(path)).cloned().collect::<Vec<_>>() {
            let state = self.paths.get_mut(&name)?;
            state.authors.retain(|other| *other != author);
            if state.authors.is_empty() {
                self.paths.remove(&name);
            } else {
                state.now.get_or_insert_default();
            }
        }
        Some(author)
    }

    /// Takes in that `path` is not there now.
    pub(crate) fn note_absent(&mut self, path: &BytePath) {
        self.paths.entry(path.clone()).or_default().existed.get_or_insert(false);
    }

    fn create(&mut self, write: &Write, author: Author) {
        let state = self.paths.entry(write.path.clone()).or_default();
        if !*state.existed.get_or_insert(false) {
            state.authors.clear();
        }
        state.now = Some(File { directory: write.op == Op::Mkdir, ..File::default() });
        state.credit(author);
    }

    /// The state of a path that is known to be there now.
    fn present(&mut self, path: &BytePath) -> &mut State {
        let state = self.paths.entry(path.clone()).or_default();
        if state.now.is_none() {
            // Either it was there from the start, or someone outside the session has put it there.
            let original = state.existed.is_none();
            state.now = Some(File { origin: original.then(|| path.clone()), ..File::default() });
            state.existed = Some(true);
        }
        state
    }

    /// Takes the file at `path` away, and returns it with its authors.
    fn remove(&mut self, path: &BytePath, directory: bool, author: Author) -> (File, Vec<Author>) {
        let state = self.present(path);
        let mut file = state.now.take().unwrap_or_default();
        file.directory |= directory;
        state.directory = file.directory;
        let authors = std::mem::replace(&mut state.authors, vec![author]);
        if state.existed == Some(false) && self.paths.len() > REMEMBERED {
            self.paths.remove(path);
        }
        (file, authors)
    }

    /// Takes away `path` and the files known beneath it.
    fn lift(&mut self, path: &BytePath, author: Author) -> Lifted {
        let prefix = BytePath::from(path.join(""));
        let beneath: Vec<_> = (self.paths.range((Bound::Excluded(&prefix), Bound::Unbounded)))
            .take_while(|(name, _)| name.as_bytes().starts_with(prefix.as_bytes()))
            .filter(|(_, state)| state.now.is_some())
            .map(|(name, _)| name.clone())
            .collect();
        let (file, authors) = self.remove(path, !beneath.is_empty(), author);
        let beneath = beneath.into_iter().filter_map(|name| {
            Some((name.strip_prefix(path).ok()?.into(), self.paths.remove(&name)?))
        });
        Lifted { file, authors, beneath: beneath.collect() }
    }

    fn put(&mut self, path: &BytePath, Lifted { file, authors, beneath }: Lifted, author: Author) {
        // A rename does not tell whether it replaced anything. A fresh file on an unseen name in an
        // old directory is how editors save; anything else counts as a new name.
        let new = file.origin.is_some() || file.directory || self.is_new(path.parent());
        let state = self.paths.entry(path.clone()).or_default();
        if !*state.existed.get_or_insert(!new) && state.now.is_none() {
            state.authors.clear();
        }
        state.now = Some(file);
        authors.into_iter().chain([author]).for_each(|author| state.credit(author));
        for (rest, mut moved) in beneath {
            let name = BytePath::from(path.join(rest));
            if let Some(earlier) = self.paths.get(&name) {
                moved.existed = earlier.existed;
            }
            self.paths.insert(name, moved);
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
    pub(crate) fn changes(self) -> Vec<Change> {
        let mut changes = Vec::new();
        for (path, State { existed, now, directory, authors }) in self.paths {
            let first = match (existed == Some(true), &now) {
                (false, None) => continue,
                (true, None) => Fate::Deleted,
                (false, Some(_)) => Fate::Created,
                (true, Some(file)) if file.origin.as_ref() == Some(&path) && !file.modified => {
                    continue;
                }
                (true, Some(_)) => Fate::Changed,
            };
            let File { origin, directory, .. } =
                now.unwrap_or(File { directory, ..File::default() });
            let from = origin.filter(|origin| *origin != path);
            let fates = std::iter::once(first).chain(std::iter::repeat(Fate::Changed));
            changes.extend(authors.into_iter().zip(fates).map(|(author, fate)| Change {
                path: path.clone(),
                fate,
                author,
                from: from.clone(),
                directory,
            }));
        }
        changes
    }
}

/// A file or directory between its two names.
struct Lifted {
    file: File,
    authors: Vec<Author>,
    /// By their paths from it.
    beneath: Vec<(BytePath, State)>,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::view::{script, words};

    fn net(text: &str) -> String {
        let mut net = Net::default();
        for write in script(text) {
            net.apply(&write, write.call.as_ref().map_or(0, |call| call.parse().unwrap()));
        }
        let changes = net.changes().into_iter().map(|Change { path, fate, author, .. }| {
            format!("{author} {} {}", fate.name(), words::path(&path, "/p".as_ref()))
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
