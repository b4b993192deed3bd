//! Reads one path of the project, copies its contents, and finds what lies beneath it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::hash::BuildHasher as _;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::inbox::Mailbox;
use super::short_lived::ShortLived;
use super::work::{Before, Queue, Work};
use crate::files::{FileKind, FileState, Interest, SessionFiles, Watcher, is_aside};
use crate::history::change::{Inode, Version};
use crate::history::left_out;
use crate::history::limits::Bound;
use crate::history::store::{Copier, Index, Project, Row, Store};
use crate::sys::budget::{Charge, OverBudget, Resource};
use crate::sys::{BytePath, lock};

/// A file that changed this lately could change again and keep its times.
const TIME_RESOLUTION: Duration = Duration::from_millis(100);
/// A file is left alone between calls for a second after each so many of its bytes were read.
const REST_BYTES_PER_SECOND: f64 = 20e6;
const MIN_RESTING_BYTES: u64 = 1 << 20;
/// The most files that are named as too large, and directories as unread.
const MAX_NAMED: usize = 5;

/// One path, as the index has it and as it was found.
pub(super) struct Reading {
    pub path: PathBuf,
    pub work: Work,
    pub old: Option<Row>,
    pub new: Option<Row>,
    pub was_listed: bool,
}

pub(super) struct Tree {
    pub store: Arc<Store>,
    pub project: Project,
    pub watcher: Watcher,
    files: SessionFiles,
    mailbox: Arc<Mailbox>,
    /// agentwatch's own directory, which may lie in the project.
    state_dir: PathBuf,
    /// The root's device.
    device: u64,
    /// About that of the paths that are listed and not read yet.
    memory: Charge,
    /// The directories that are left out, under whatever name they are given later.
    left_out: HashSet<Inode>,
    /// The directories that could not be listed or watched.
    unlisted: HashSet<PathBuf>,
    /// The directories beneath which paths lack a row, since a bound was far exceeded.
    pub unindexed: HashSet<PathBuf>,
    /// Large files, and until when each is left alone.
    pub resting: HashMap<PathBuf, Instant>,
    /// What every session should be told, a sentence each.
    pub notes: Vec<String>,
    named: usize,
}

impl Reading {
    pub(super) fn has_changed(&self) -> bool {
        let [old, new] = [&self.old, &self.new].map(|row| row.as_ref().map(|row| &row.version));
        old != new
    }
}

impl Tree {
    pub(super) fn new(
        store: Arc<Store>,
        project: Project,
        files: SessionFiles,
        mailbox: Arc<Mailbox>,
        state_dir: PathBuf,
    ) -> io::Result<Self> {
        let woken = mailbox.clone();
        let wake = move || {
            lock(&woken.inbox).has_events = true;
            woken.wake.notify_one();
        };
        let (left_out, unlisted, unindexed, resting, notes) = Default::default();
        Ok(Self {
            watcher: Watcher::new(&store.budget, Box::new(|_| true), Box::new(wake))?,
            memory: store.budget.open(Resource::Sessions),
            device: 0,
            named: 0,
            store,
            project,
            files,
            mailbox,
            state_dir,
            left_out,
            unlisted,
            unindexed,
            resting,
            notes,
        })
    }

    pub(super) fn index<T>(&self, work: impl FnOnce(Index) -> Result<T>) -> Result<T> {
        self.store.with(|db| work(Index { db, project: &self.project }))
    }

    /// Reads `path`, and adds to `queue` what must be read beneath it.
    pub(super) fn visit(
        &mut self,
        path: &Path,
        work: &Work,
        queue: &mut Queue,
        copier: &mut Copier,
        short_lived: &mut ShortLived,
    ) -> Result<Reading> {
        self.memory.force(queue.len() * (size_of::<(PathBuf, Work)>() + path.as_os_str().len()));
        let old = self.index(|index| index.get(path))?;
        let mut work = Work { before: work.before.max(self.before(path)), ..work.clone() };
        let new = match self.is_inside_left_out(path, &work) {
            true => {
                work.before = Before::Indexed;
                None
            }
            false
                if old.is_none()
                    && work.may_be_short_lived()
                    && short_lived.is_gone(path, &self.files) =>
            {
                None
            }
            false => self.read(path, &work, old.as_ref(), copier),
        };
        let [was, is] = [&old, &new]
            .map(|row| row.as_ref().filter(|it| it.version.is_dir()).map(|it| it.inode));
        let was_unlisted = self.unlisted.remove(path);
        let children = match is {
            Some(_) if work.deep || was != is || was_unlisted => self.list(path),
            Some(_) => None,
            // A directory may have been here between two readings, and been renamed away again.
            None => (was.is_some() || work.renamed).then(Vec::new),
        };
        let before = match () {
            () if was_unlisted || work.before == Before::Unknown => Before::Unknown,
            // It has come from outside, with files that the sessions may have changed since.
            () if is.is_some() && was != is && !work.is_recorded() => Before::IndexedIfThere,
            () => work.before,
        };
        // An earlier reading may have come before its record, and taken it for such a directory.
        if before == Before::Indexed && work.is_recorded() && (was.is_none() || was != is) {
            let unsure = queue.beneath_mut(path).map(|beneath| &mut beneath.before);
            unsure.filter(|it| **it == Before::IndexedIfThere).for_each(|it| *it = before);
        }
        let Work { renamed, moved_in, is_first, .. } = work;
        let authors = if renamed { work.authors.clone() } else { Default::default() };
        let inherited =
            Work { authors, before, renamed, moved_in, is_first, deep: true, ..Work::default() };
        let was_listed = children.is_some();
        if let Some(children) = children {
            let known = was.map(|_| self.index(|index| index.children(path))).transpose()?;
            for child in children.into_iter().chain(known.into_iter().flatten()) {
                queue.at(child);
            }
            queue.beneath_mut(path).for_each(|beneath| beneath.add_earlier(inherited.clone()));
        }
        Ok(Reading { path: path.into(), work, old, new, was_listed })
    }

    fn before(&self, path: &Path) -> Before {
        let is_beneath = |dirs: &HashSet<PathBuf>| {
            !dirs.is_empty() && path.ancestors().skip(1).any(|dir| dirs.contains(dir))
        };
        match () {
            () if is_beneath(&self.unlisted) => Before::Unknown,
            () if is_beneath(&self.unindexed) => Before::IndexedIfThere,
            () => Before::Indexed,
        }
    }

    fn is_inside_left_out(&self, path: &Path, work: &Work) -> bool {
        let mut inbox = lock(&self.mailbox.inbox);
        let dir = inbox.left_out_above(path, &self.project.root);
        dir.inspect(|dir| inbox.note_left_out(dir, &self.project.root, &work.authors)).is_some()
    }

    fn read(
        &mut self,
        path: &Path,
        work: &Work,
        old: Option<&Row>,
        copier: &mut Copier,
    ) -> Option<Row> {
        let max_file = self.store.limits().max_file;
        let is_as_known = |state: &FileState| {
            !work.forced && old.and_then(|old| old.stamp).is_some_and(|it| Some(it) == stamp(state))
        };
        let found =
            self.files.read_and_open(path, |it| !is_as_known(it) && it.size() <= Some(max_file));
        let row = match found {
            Ok(None) => None,
            Ok(Some((state, None))) if is_as_known(&state) => old.cloned(),
            Ok(Some((state, _))) if state.is_dir() => {
                let version = match self.is_left_out(path, &state, work, old) {
                    true => Version::LeftOut((&state).into()),
                    false => (&state).into(),
                };
                Some(Row { version, stamp: None, inode: state.inode.1, is_linked: false })
            }
            Ok(Some((state, file))) => Some(self.copy(path, state, file, copier)),
            Err(_) => {
                let known = old
                    .map(|old| old.version.clone())
                    .filter(|it| matches!(it, Version::Unknown(_)));
                Some(Row {
                    version: known.unwrap_or_else(Version::unknown),
                    stamp: None,
                    inode: 0,
                    is_linked: false,
                })
            }
        };
        let [was, is] =
            [old, row.as_ref()].map(|row| row.is_some_and(|it| it.version.is_left_out()));
        match (was, is) {
            (_, true) => drop(lock(&self.mailbox.inbox).left_out.insert(path.into(), ())),
            (true, false) => drop(lock(&self.mailbox.inbox).left_out.remove(path)),
            (false, false) => {}
        }
        row
    }

    fn copy(
        &mut self,
        path: &Path,
        mut state: FileState,
        file: Option<File>,
        copier: &mut Copier,
    ) -> Row {
        let mut stamp = stamp(&state).filter(|_| state.size().is_none());
        let size = state.size().unwrap_or(0);
        match file.map(|file| copier.copy(&file, size)) {
            Some(Ok((contents, bound))) => {
                // With no stamp, the next start tries again.
                stamp = self::stamp(&state).filter(|_| bound.is_none());
                state.kind = FileKind::File(contents);
                bound.inspect(|bound| self.note(bound.reached(&self.store.limits())));
                if size >= MIN_RESTING_BYTES {
                    let rest = Duration::from_secs_f64(size as f64 / REST_BYTES_PER_SECOND);
                    self.resting.insert(path.into(), Instant::now() + rest);
                }
            }
            None if size > self.store.limits().max_file => {
                self.note_path(path, &Bound::File.reached(&self.store.limits()));
            }
            _ => {}
        }
        Row { version: (&state).into(), stamp, inode: state.inode.1, is_linked: state.links > 1 }
    }

    /// While sessions run, a directory stays what it was first found to be.
    fn is_left_out(
        &mut self,
        path: &Path,
        state: &FileState,
        work: &Work,
        old: Option<&Row>,
    ) -> bool {
        if path == &*self.project.root {
            self.device = state.inode.0;
            return false;
        }
        let (inode, old) =
            (Inode::from(state), old.map(|old| &old.version).filter(|_| !work.is_first));
        let exists = |path: &Path| matches!(self.files.read(path), Ok(Some(_)));
        let is_left_out = state.is_mount_point
            || state.inode.0 != self.device
            || path == self.state_dir
            || old == Some(&Version::LeftOut(inode))
            || work.renamed && self.left_out.contains(&inode)
            || !old.is_some_and(Version::is_dir) && left_out::is_left_out(path, exists);
        self.left_out.extend(is_left_out.then_some(inode));
        is_left_out
    }

    /// Watches first, so that a name is either listed or heard of.
    fn list(&mut self, dir: &Path) -> Option<Vec<PathBuf>> {
        let too_many = || io::Error::other("raise the sysctl fs.inotify.max_user_watches");
        let watch = |handle: &File| match self.watcher.has_spare_watches() {
            true if self.memory.room() == 0 => {
                Err(io::Error::other(OverBudget(Resource::Sessions)))
            }
            true => self.watcher.watch(dir, handle, Interest::Entries),
            false => Err(too_many()),
        };
        match self.files.with(dir, watch).and_then(|()| self.files.list(dir)) {
            Ok(mut children) => {
                children.retain(|child| !child.file_name().is_some_and(is_aside));
                Some(children)
            }
            // It has gone since it was read, and inotify tells of that.
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::ENOENT | libc::ENOTDIR | libc::ELOOP)
                ) =>
            {
                Some(Vec::new())
            }
            Err(error) => {
                let error =
                    if error.kind() == io::ErrorKind::StorageFull { too_many() } else { error };
                self.unlisted.insert(dir.into());
                self.note_path(dir, &format!("the directory cannot be followed: {error}"));
                None
            }
        }
    }

    fn note_path(&mut self, path: &Path, why: &str) {
        let name = BytePath::from(path.strip_prefix(&self.project.root).unwrap_or(path));
        let text = format!("no copy of {name}: {why}");
        if !self.notes.contains(&text) {
            self.named += 1;
            let more = "more paths have no copy: `diff` and `undo` name any that was changed";
            self.note(if self.named <= MAX_NAMED { text } else { more.into() });
        }
    }

    pub(super) fn note(&mut self, text: String) {
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }
}

fn stamp(state: &FileState) -> Option<i64> {
    let age = SystemTime::now().duration_since(state.changed?).ok()?;
    let metadata = (state.inode.1, state.size(), state.modified, state.changed);
    (age > TIME_RESOLUTION).then(|| rustc_hash::FxBuildHasher.hash_one(metadata).cast_signed())
}
