//! Turns the names that tools are given into changes, and keeps the tree in step.

use std::path::{Path, PathBuf};

use super::Shell;
use crate::shell::tree::{Kind, Node};
use crate::shell::{Change, Effect, UNKNOWN, is_among, is_known};

/// The kernel refuses longer paths.
const PATH_MAX: usize = libc::PATH_MAX as usize;

impl Shell<'_> {
    /// Puts the changes that follow down to `tool`.
    pub(crate) fn blame(&mut self, tool: &str) {
        tool.clone_into(&mut self.by);
    }

    /// The canonical path of `name`, if it is known. A trailing `/` or `/.` always follows a link.
    pub(crate) fn locate(&self, name: &str, follow: bool) -> Option<PathBuf> {
        if name.is_empty() || name.len() >= PATH_MAX || !is_known(name) {
            return None;
        }
        let follow = follow || name.ends_with('/') || name.ends_with("/.");
        let path = Path::new(name);
        let path = path.strip_prefix("/proc/self/cwd").unwrap_or(path);
        if path.is_absolute() {
            return self.tree.resolve(path, follow);
        }
        self.tree.resolve(&self.scope.cwd.as_ref()?.join(path), follow)
    }

    /// The same for a name that is about to be changed: not knowing it makes the analysis opaque.
    pub(crate) fn aim(&mut self, name: &str, follow: bool) -> Option<PathBuf> {
        self.spend(1);
        let path = self.locate(name, follow);
        if path.is_none() && !name.is_empty() {
            self.note_directory(name);
            self.opaque();
        }
        path
    }

    /// Notes where a name lies that is known only as far as a directory.
    fn note_directory(&mut self, name: &str) -> Option<()> {
        let (known, _) = name.split_once(UNKNOWN).filter(|(_, rest)| !rest.contains(".."))?;
        let path = self.locate(&known[..=known.rfind('/')?], true)?.join("*");
        let (effect, by) = (Effect::Content, self.by.clone());
        if self.seen.insert((path.clone(), effect, true, false)) {
            self.found.partly_known.push(Change {
                path,
                effect,
                recursive: false,
                by,
                git: false,
                sweep: false,
            });
        }
        Some(())
    }

    /// What `name` leads to, if that is known.
    pub(crate) fn kind(&self, name: &str) -> Option<Kind> {
        self.locate(name, true).map(|path| self.tree.kind(&path))
    }

    /// Whether the tree still shows all that the command has done.
    pub(crate) fn is_sure(&self) -> bool {
        !self.unsure
    }

    /// Whether nothing can be at `path`.
    pub(crate) fn is_absent(&self, path: &Path) -> bool {
        self.is_sure() && self.tree.kind(path) == Kind::Missing
    }

    pub(crate) fn record(&mut self, path: &Path, effect: Effect, recursive: bool) {
        let git = self.by.starts_with("git ");
        if self.seen.insert((path.to_owned(), effect, recursive, git)) {
            let by = self.by.clone();
            let sweep = matches!(&*by, "git clean" | "git stash");
            self.found.changes.push(Change {
                path: path.to_owned(),
                effect,
                recursive,
                by,
                git,
                sweep,
            });
            // What git puts there is not followed.
            self.unsure |= git;
        }
    }

    /// Opens `name` for writing, and gives its path if that is a file.
    pub(crate) fn write(&mut self, name: &str) -> Option<PathBuf> {
        let streams = "/dev/null /dev/stdout /dev/stderr /dev/stdin /dev/tty /dev/zero /dev/full";
        let prefixes = ["/dev/fd", "/proc/self/fd/", "/dev/tcp/", "/dev/udp/"];
        if is_among(name, streams) || prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            return None;
        }
        let path = self.aim(name, true)?;
        self.write_at(&path).then_some(path)
    }

    /// Writes unknown text at `path` itself. A directory cannot be written.
    pub(crate) fn write_at(&mut self, path: &Path) -> bool {
        let is_file = self.tree.kind(path) != Kind::Directory;
        if is_file {
            self.record(path, Effect::Content, false);
            self.tree.set(path, Node::File(UNKNOWN.into()));
        }
        is_file
    }

    /// What appending to `name` would keep.
    pub(crate) fn text_to_extend(&self, name: &str) -> String {
        match self.locate(name, true) {
            Some(path) if self.is_absent(&path) => String::new(),
            Some(path) => self.tree.written(&path).unwrap_or(UNKNOWN).to_owned(),
            None => UNKNOWN.into(),
        }
    }

    /// Removes `path`, and with `recursive` all beneath it.
    pub(crate) fn remove_at(&mut self, path: &Path, recursive: bool) {
        let is_tree = recursive && matches!(self.tree.kind(path), Kind::Directory | Kind::Missing);
        self.record(path, Effect::Entry, is_tree);
        self.tree.set(path, Node::Gone);
    }

    /// Makes the directory `path` and those above it, where they are missing.
    pub(crate) fn make_directories(&mut self, path: &Path) {
        let missing = path.ancestors().take_while(|path| self.tree.kind(path) == Kind::Missing);
        for path in missing.collect::<Vec<_>>().into_iter().rev() {
            self.record(path, Effect::EmptyDirectory, false);
            self.tree.set(path, Node::Directory);
        }
    }
}
