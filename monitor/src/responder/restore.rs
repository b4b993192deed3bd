//! Brings a path, and what is guarded beneath it, back to the baseline.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::baseline::Baseline;
use crate::files::{Contents, FileKind, FileState, is_aside};
use crate::sys::path::beneath;

/// How long before its record a file may have been born and still be taken for the session's own.
const BIRTH_SLACK: Duration = Duration::from_millis(50);

/// What the session did to a path.
pub(crate) struct Undone<'a> {
    /// When it first did.
    pub time: Timestamp,
    /// The other paths of its renames.
    pub other: &'a [PathBuf],
    /// It has put there what is there.
    pub replaced: bool,
    pub is_only_metadata: bool,
    pub is_retimed: bool,
}

/// One restore.
pub(crate) struct Restore<'a> {
    baseline: &'a Baseline,
    /// What was taken out of its place: the path it had, and where it lies now.
    pub displaced: Vec<(PathBuf, PathBuf)>,
    /// Whether anything was changed.
    pub changed: bool,
}

impl<'a> Restore<'a> {
    pub(crate) fn new(baseline: &'a Baseline) -> Self {
        Self { baseline, displaced: Vec::new(), changed: false }
    }

    pub(crate) fn undo(&mut self, path: &Path, what: &Undone) -> io::Result<()> {
        let Undone { time, other, replaced, .. } = *what;
        let Baseline { entries, files, .. } = self.baseline;
        // An offender could otherwise keep its change by closing a directory above it.
        let now = files.read(path).or_else(|_| {
            files.make_reachable(path);
            files.read(path)
        })?;
        let Some(wanted) = entries.get(path).map(|entry| &entry.node) else {
            return now.map_or(Ok(()), |node| self.remove_new(path, &node, time, replaced));
        };
        // In place, so that a person who is writing to it loses nothing.
        let is_file = |node: &FileState| node.size().is_some() && node.links == 1;
        if what.is_only_metadata && is_file(wanted) && now.as_ref().is_some_and(is_file) {
            self.changed = true;
            files.set_attributes(path, &wanted.attributes)?;
            let time = wanted.modified.filter(|_| what.is_retimed);
            return time.map_or(Ok(()), |time| files.set_modified(path, time));
        }
        if wanted.is_dir() {
            let is_it = |node: &FileState| node.is_dir() && node.inode == wanted.inode;
            let in_place = now.as_ref().is_some_and(is_it);
            if in_place && other.is_empty() && self.is_whole(path) {
                return self.put(path, wanted);
            }
            let holds_it = |at: &&PathBuf| files.read(at).ok().flatten().is_some_and(|n| is_it(&n));
            if let Some(moved_to) = other.iter().find(holds_it).filter(|_| !in_place) {
                // Moving it back also returns the files in it that are not guarded.
                if now.is_some() {
                    self.set_aside(path)?;
                }
                self.changed |= files.rename(moved_to, path).is_ok();
            }
        }
        self.rebuild(path)
    }

    /// Inode numbers are used again, so a directory with the old number may still be a new one.
    fn is_whole(&self, dir: &Path) -> bool {
        let Baseline { entries, files, .. } = self.baseline;
        beneath(entries, dir).all(|(path, _)| !matches!(files.read(path), Ok(None)))
    }

    fn remove_new(
        &mut self,
        path: &Path,
        node: &FileState,
        time: Timestamp,
        replaced: bool,
    ) -> io::Result<()> {
        let born = node.born.and_then(|born| Timestamp::try_from(born + BIRTH_SLACK).ok());
        let just_born = born.is_some_and(|born| born >= time);
        // The baseline leaves out the names that restores use, and the session has just made this one.
        let is_disguised = path.file_name().is_some_and(is_aside);
        if self.baseline.knows_absent(path)
            || just_born && self.baseline.covers(path)
            || replaced && (self.baseline.covers(path) || matches!(node.kind, FileKind::Link(_)))
            || is_disguised
        {
            self.set_aside(path)
        } else {
            Err(io::Error::other("it is not known what was there before"))
        }
    }

    /// Makes every entry beneath `top` anew, and takes away the guarded names that have none. It
    /// goes on after a failure, and returns the first.
    fn rebuild(&mut self, top: &Path) -> io::Result<()> {
        let baseline = self.baseline;
        let mut missing: Vec<_> = (top.ancestors().skip(1))
            .map_while(|dir| baseline.entries.get_key_value(dir))
            .take_while(|(dir, _)| !matches!(baseline.files.read(dir), Ok(Some(n)) if n.is_dir()))
            .collect();
        missing.reverse();
        let mut result = Ok(());
        for (path, entry) in missing.into_iter().chain(beneath(&baseline.entries, top)) {
            result = result.and(self.put(path, &entry.node));
            if entry.complete && path.starts_with(top) {
                result = result.and(self.remove_unknown(path));
            }
        }
        result
    }

    fn remove_unknown(&mut self, dir: &Path) -> io::Result<()> {
        let Baseline { entries, files, .. } = self.baseline;
        for path in files.list(dir)? {
            if !entries.contains_key(&path) && self.baseline.covers(&path) {
                self.set_aside(&path)?;
            }
        }
        Ok(())
    }

    /// A file gets a new inode even if it reads the same: the offender may hold the old one open,
    /// or have another name for it.
    fn put(&mut self, path: &Path, wanted: &FileState) -> io::Result<()> {
        let files = &self.baseline.files;
        let now = files.read(path)?;
        if matches!(wanted.kind, FileKind::Unsaved { .. })
            && now.as_ref().is_some_and(|n| n.same(wanted))
        {
            return Ok(());
        }
        if wanted.is_dir() && now.as_ref().is_some_and(FileState::is_dir) {
            if now.is_some_and(|now| now.same(wanted)) {
                return Ok(());
            }
        } else if let Some(aside) = self.baseline.replace(path, wanted)? {
            if self.holds(&aside, wanted)? {
                files.remove(&aside)?;
            } else {
                self.displaced.push((path.into(), aside));
            }
        }
        self.changed = true;
        if wanted.is_dir() { files.set_attributes(path, &wanted.attributes) } else { Ok(()) }
    }

    fn holds(&self, path: &Path, wanted: &FileState) -> io::Result<bool> {
        Ok(match self.baseline.files.read_and_open(path, |it| it.size() == wanted.size())? {
            Some((_, Some(file))) => FileKind::File(Contents::read(file)?) == wanted.kind,
            found => found.is_some_and(|(state, _)| state.kind == wanted.kind),
        })
    }

    fn set_aside(&mut self, path: &Path) -> io::Result<()> {
        self.displaced.push((path.into(), self.baseline.files.set_aside(path)?));
        self.changed = true;
        Ok(())
    }
}
