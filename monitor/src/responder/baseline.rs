//! What the guarded files should be, and the scan that finds what they are.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, mem};

use anyhow::Context as _;
use rustc_hash::FxHashMap;

use super::Setup;
use crate::files::{
    Contents, Copies as _, FileKind, FileState, Interest, NewFile, SessionFiles, Watcher, is_aside,
};
use crate::history::{Bound, Copier, Purpose, in_units};
use crate::policies::FollowedPaths;
use crate::records::Rules;
use crate::sys::budget::{Charge, OverBudget, Resource};
use crate::sys::path::beneath;
use crate::sys::{BytePath, tree_order};

/// The largest settings file that is read. A file of this size is copied whatever `max_file` says.
const MAX_TEXT_BYTES: u64 = 8 << 20;
/// The most paths that are kept for one session.
const MAX_PATHS: usize = 50_000;
/// The most paths that are named as having no copy.
const MAX_NOTES: usize = 5;

/// What is known of one path.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct BaselineEntry {
    pub node: FileState,
    /// A directory that was listed and is watched: a guarded name that it lacks here does not exist.
    pub complete: bool,
}

/// Entries by path. A directory sorts just before everything beneath it.
pub(crate) type BaselineEntries = BTreeMap<PathBuf, BaselineEntry>;

pub(crate) struct Baseline {
    pub entries: BaselineEntries,
    pub rules: Arc<Rules>,
    followed: Arc<FollowedPaths>,
    pub files: SessionFiles,
    pub watcher: Watcher,
    pub copier: Copier,
    max_file: u64,
    /// That of the entries.
    memory: Charge,
    /// A scan has left paths out for lack of it.
    is_over_budget: bool,
    /// It has said that a path has no watch.
    lacks_watches: bool,
    /// It has copied something since the copies were last pinned.
    has_spare_copies: bool,
    /// What it lacks, a sentence each, and how many of those have been taken.
    notes: (Vec<String>, usize),
    /// Hear of every change to a guarded file, even in audit mode.
    pub hears_all: bool,
    /// Keep every guarded file, and not only the settings of clients and git.
    keep_all: bool,
    /// This program, which is locked and too large to copy.
    executable: Option<PathBuf>,
}

impl Baseline {
    /// Reads the guarded files and starts to watch them.
    pub(crate) fn take(setup: &mut Setup, wake: Box<dyn Fn() + Send>) -> anyhow::Result<Self> {
        let (budget, followed) =
            (&setup.store.budget, Arc::new(FollowedPaths::of(setup.rules.clone())));
        let wanted = followed.clone();
        let watcher = Watcher::new(budget, Box::new(move |path| wanted.contains(path)), wake)
            .context("cannot use inotify: raise the sysctl fs.inotify.max_user_instances")?;
        let files = SessionFiles::new(setup.root_pid, setup.owner.clone())
            .context("cannot open the session's root directory")?;
        let mut baseline = Self {
            entries: BaselineEntries::new(),
            rules: setup.rules.clone(),
            followed,
            files,
            watcher,
            copier: Copier::new(setup.store.clone(), Purpose::Baseline),
            max_file: setup.store.limits().max_file.max(MAX_TEXT_BYTES),
            memory: budget.open(Resource::Sessions),
            is_over_budget: false,
            lacks_watches: false,
            has_spare_copies: false,
            notes: Default::default(),
            hears_all: false,
            keep_all: setup.restore,
            executable: std::env::current_exe().ok(),
        };

        let mut guarded = mem::take(&mut setup.guarded);
        guarded.extend(setup.rules.guard_starts());
        guarded.extend_from_slice(&setup.rules.git_configs);
        guarded.retain(|path| baseline.executable.as_deref() != Some(path));
        let (root, state): (&Path, _) = (&setup.rules.root, setup.instance.state_dir());
        guarded.sort();
        guarded.dedup();
        let mut tops = FxHashMap::from_iter([(root.as_os_str(), true)]);
        for path in &guarded {
            for (height, at) in path.ancestors().enumerate() {
                let is_near = tops.entry(at.as_os_str()).or_insert_with(|| at.starts_with(root));
                // Higher up, directories are known but not watched: the likes of /tmp are too busy.
                *is_near = *is_near || height <= 1 && at != state;
            }
        }
        let mut tops = Vec::from_iter(tops.into_iter().map(|(at, near)| (Path::new(at), near)));
        tops.sort_unstable_by(|a, b| tree_order(a.0, b.0));
        baseline.entries = baseline.scan(tops);
        anyhow::ensure!(!baseline.is_over_budget, OverBudget(Resource::Sessions));
        Ok(baseline)
    }

    /// Reads each top as it is now and, if its flag is set, all that is guarded or known beneath
    /// it. A path that cannot be read keeps the entry it has.
    pub(crate) fn scan<'a>(
        &mut self,
        tops: impl IntoIterator<Item = (&'a Path, bool)>,
    ) -> BaselineEntries {
        let mut pending: BTreeMap<PathBuf, bool> = BTreeMap::new();
        let mut listed: Option<&Path> = None;
        for (top, deep) in tops {
            *pending.entry(top.into()).or_default() |= deep;
            // What lies beneath an earlier top has been listed with that.
            if deep && listed.is_none_or(|listed| !top.starts_with(listed)) {
                listed = Some(top);
                for (path, entry) in beneath(&self.entries, top) {
                    *pending.entry(path.clone()).or_default() |=
                        entry.complete || !entry.node.is_dir();
                }
            }
        }
        let mut paths =
            self.entries.len() - pending.keys().filter(|it| self.entries.contains_key(*it)).count();

        let mut found = BaselineEntries::new();
        while let Some((path, deep)) = pending.pop_first() {
            let mut read = self.read(&path);
            if let Ok(Some(node)) = &read
                && weight(&path, node)
                    .saturating_sub(self.entries.get(&path).map_or(0, |it| weight(&path, &it.node)))
                    > 0
                && self.memory.add(weight(&path, node)).is_err()
            {
                self.leave_out(&path, &mut found);
                read = Err(io::ErrorKind::OutOfMemory.into());
            }
            let entry = match read {
                Ok(None) => continue,
                Ok(Some(node)) if node.is_dir() && deep => {
                    let children =
                        self.children(&path).inspect_err(|it| self.note_unwatched(&path, it)).ok();
                    let room = MAX_PATHS.saturating_sub(paths + pending.len());
                    if children.as_ref().is_some_and(|children| children.len() > room) {
                        self.note(&path, &format!("there are more than {MAX_PATHS} guarded paths"));
                    }
                    let fits = |children: &Vec<PathBuf>| {
                        let bytes: usize = children.iter().map(|it| it.as_os_str().len()).sum();
                        children.len() <= room && bytes <= self.memory.room()
                    };
                    let children = children.filter(fits);
                    let complete = children.is_some();
                    pending.extend(children.into_iter().flatten().map(|child| (child, true)));
                    BaselineEntry { node, complete }
                }
                Ok(Some(node)) => {
                    let parent =
                        path.parent().and_then(|dir| found.get(dir).or(self.entries.get(dir)));
                    let heard = node.links == 1 && parent.is_some_and(|dir| dir.complete);
                    if !heard && matches!(node.kind, FileKind::File(_)) {
                        let _ = self
                            .watch(&path, Interest::File)
                            .inspect_err(|it| self.note_unwatched(&path, it));
                    }
                    BaselineEntry {
                        complete: node.is_dir()
                            && self.entries.get(&path).is_some_and(|it| it.complete),
                        node,
                    }
                }
                Err(_) => match self.entries.get(&path) {
                    Some(entry) => entry.clone(),
                    None => continue,
                },
            };
            paths += 1;
            found.insert(path, entry);
        }
        found
    }

    /// There is no memory for `path`, so its directory no longer shows what does not exist.
    fn leave_out(&mut self, path: &Path, found: &mut BaselineEntries) {
        self.is_over_budget = true;
        self.note(path, &OverBudget(Resource::Sessions).to_string());
        for entries in [&mut self.entries, found] {
            path.parent()
                .and_then(|dir| entries.get_mut(dir))
                .into_iter()
                .for_each(|it| it.complete = false);
        }
    }

    /// What is at `path`, with a copy of its contents if the baseline is to have one.
    pub(crate) fn read(&mut self, path: &Path) -> io::Result<Option<FileState>> {
        let is_wanted = self.keep_all
            || self.rules.is_client_settings(path)
            || self.rules.git_configs.iter().any(|it| **it == *path);
        match is_wanted && self.executable.as_deref() != Some(path) {
            true => self.read_any(path),
            false => self.files.read(path),
        }
    }

    pub(crate) fn read_any(&mut self, path: &Path) -> io::Result<Option<FileState>> {
        let max_file = self.max_file;
        let found = self.files.read_and_open(path, |it| it.size() <= Some(max_file))?;
        let Some((mut state, file)) = found else { return Ok(None) };
        let size = state.size().unwrap_or(0);
        self.has_spare_copies |= file.is_some();
        match file.map(|file| self.copier.copy(&file, size)) {
            Some(Ok((contents, None))) => state.kind = FileKind::File(contents),
            Some(Ok((_, Some(Bound::Disk)))) => {
                self.note(path, "the store of copies cannot be written")
            }
            Some(Ok(_)) => self.note(path, "your copies have gone past max_user"),
            None if size > max_file => {
                self.note(path, &format!("it is larger than {}", in_units(max_file)))
            }
            _ => {}
        }
        Ok(Some(state))
    }

    pub(crate) fn copy_bytes(&mut self, bytes: &[u8]) -> io::Result<Contents> {
        match self.copier.copy_bytes(bytes.into())? {
            (contents, None) => Ok(contents),
            _ => Err(io::Error::other("there is no room for its copy")),
        }
    }

    /// The contents of a settings file.
    pub(crate) fn text(&self, node: &FileState) -> Option<Vec<u8>> {
        match &node.kind {
            FileKind::File(contents) if contents.size <= MAX_TEXT_BYTES => {
                self.copier.bytes(contents).ok()
            }
            _ => None,
        }
    }

    /// Makes `node` anew at `path`, in one step. Returns where that left what was there.
    pub(crate) fn replace(&self, path: &Path, node: &FileState) -> io::Result<Option<PathBuf>> {
        let FileState { kind, attributes, modified, .. } = node;
        let new = NewFile {
            kind,
            attributes,
            modified: *modified,
            is_synced: true,
            copies: &self.copier,
        };
        self.files.replace(path, &new)
    }

    pub(crate) fn has_spare_copies(&self) -> bool {
        self.has_spare_copies
    }

    /// Has the store keep the copies of the entries, and no others.
    pub(crate) fn pin(&mut self, setup: &Setup) -> anyhow::Result<()> {
        self.has_spare_copies = false;
        self.memory.force(self.entries.iter().map(|(path, it)| weight(path, &it.node)).sum());
        let hashes = self.entries.values().filter_map(|entry| match &entry.node.kind {
            FileKind::File(contents) => Some(contents.hash),
            _ => None,
        });
        self.copier.pin(&setup.session, &setup.cgroup, &hashes.collect())
    }

    fn note(&mut self, path: &Path, why: &str) {
        if self.keep_all {
            let path = BytePath::from(path);
            self.add_note(format!(
                "the baseline has no copy of {path}, so a change to it cannot be put back: {why}"
            ));
        }
    }

    /// Any other `error` is the file's own, such as a directory that its owner cannot read.
    fn note_unwatched(&mut self, path: &Path, error: &io::Error) {
        if error.kind() == io::ErrorKind::StorageFull
            && !mem::replace(&mut self.lacks_watches, true)
        {
            let path = BytePath::from(path);
            self.add_note(format!("{path} and perhaps more is not followed, so a change there may be neither compared nor put back: {error}"));
        }
    }

    fn add_note(&mut self, text: String) {
        let (notes, _) = &mut self.notes;
        let text =
            if notes.len() < MAX_NOTES { text } else { "the baseline lacks further paths".into() };
        if !notes.contains(&text) {
            notes.push(text);
        }
    }

    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        let (notes, taken) = &mut self.notes;
        notes[mem::replace(taken, notes.len())..].to_vec()
    }

    /// Makes what `found` says of `path` the baseline.
    pub(crate) fn adopt(&mut self, path: &Path, found: &BaselineEntries) {
        match found.get(path) {
            Some(entry) => self.entries.insert(path.into(), entry.clone()),
            None => self.entries.remove(path),
        };
    }

    /// Whether `path` belongs in the baseline.
    pub(crate) fn covers(&self, path: &Path) -> bool {
        self.followed.contains(path) && !path.file_name().is_some_and(is_aside)
    }

    /// Whether `path`, which has no entry, would have one if it had existed.
    pub(crate) fn knows_absent(&self, path: &Path) -> bool {
        for step in path.ancestors() {
            if !self.covers(step) {
                return false;
            }
            if let Some(above) = step.parent().and_then(|parent| self.entries.get(parent)) {
                return above.complete || !above.node.is_dir();
            }
        }
        false
    }

    /// Watches first, so that a name is either listed or heard of.
    fn children(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        // No client keeps its settings in the root itself, where much else is written.
        let names_suffice = !self.keep_all && !self.hears_all && *dir == *self.rules.root;
        self.watch(dir, if names_suffice { Interest::Names } else { Interest::Entries })?;
        let mut children = self.files.list(dir)?;
        children.retain(|child| self.covers(child));
        Ok(children)
    }

    fn watch(&self, path: &Path, interest: Interest) -> io::Result<()> {
        self.files.with(path, |handle| self.watcher.watch(path, handle, interest))
    }
}

/// About how much memory an entry takes, with what a round keeps about its path.
fn weight(path: &Path, node: &FileState) -> usize {
    let xattrs = node.attributes.xattrs.iter();
    let xattrs: usize =
        xattrs.map(|(name, value)| 64 + name.as_bytes().len() + value.as_bytes().len()).sum();
    let link = if let FileKind::Link(text) = &node.kind { text.as_bytes().len() } else { 0 };
    2 * (size_of::<BaselineEntry>() + path.as_os_str().len() + xattrs + link)
}
