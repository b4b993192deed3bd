//! What the guarded files should be, and the scan that finds what they are.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;

use super::Setup;
use super::file_state::{FileKind, FileState};
use super::files::{SessionFiles, is_aside};
use super::notify::{Interest, Watcher};
use crate::records::Rules;

/// The largest file that is kept.
pub(crate) const MAX_FILE_BYTES: u64 = 8 << 20;
/// The most contents that are kept for one session.
const MAX_TOTAL_BYTES: u64 = 32 << 20;
/// The most paths that are kept for one session.
const MAX_PATHS: usize = 50_000;

/// What is known of one path.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct BaselineEntry {
    pub node: FileState,
    /// A directory that was listed and is watched: a guarded name that it lacks here does not exist.
    pub complete: bool,
}

/// Entries by path. A directory sorts just before everything beneath it.
pub(crate) type BaselineEntries = BTreeMap<PathBuf, BaselineEntry>;

/// The items of `map` at `top` and beneath it.
pub(crate) fn beneath<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    top: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    map.range::<Path, _>((Bound::Included(top), Bound::Unbounded))
        .take_while(move |(path, _)| path.starts_with(top))
}

pub(crate) struct Baseline {
    pub entries: BaselineEntries,
    pub rules: Arc<Rules>,
    pub files: SessionFiles,
    pub watcher: Watcher,
    /// Keep every guarded file, and not only the settings of clients and git.
    keep_all: bool,
    /// This program, which is locked and too large to copy.
    executable: Option<PathBuf>,
}

impl Baseline {
    /// Reads the guarded files and starts to watch them.
    pub(crate) fn take(setup: &Setup, wake: Box<dyn Fn() + Send>) -> anyhow::Result<Self> {
        let rules = setup.rules.clone();
        let watcher = Watcher::new(Box::new(move |path| rules.is_followed(path)), wake)
            .context("cannot use inotify: raise the sysctl fs.inotify.max_user_instances")?;
        let files = SessionFiles::new(setup.root_pid, setup.owner.clone())
            .context("cannot open the session's root directory")?;
        let mut baseline = Self {
            entries: BaselineEntries::new(),
            rules: setup.rules.clone(),
            files,
            watcher,
            keep_all: setup.restore,
            executable: std::env::current_exe().ok(),
        };

        let mut guarded = setup.owner.with_rights(|| setup.rules.guarded_files())??;
        guarded.extend(setup.rules.guard_starts());
        guarded.extend_from_slice(&setup.rules.git_configs);
        guarded.retain(|path| baseline.executable.as_deref() != Some(path));
        let (root, state): (&Path, _) = (&setup.rules.root, setup.instance.state_dir());
        let mut tops = BTreeMap::from([(root, true)]);
        for path in &guarded {
            for (height, at) in path.ancestors().enumerate() {
                // Higher up, directories are known but not watched: the likes of /tmp are too busy.
                let near = height <= 1 && at != state || at.starts_with(root);
                *tops.entry(at).or_default() |= near;
            }
        }
        baseline.entries = baseline.scan(tops);
        Ok(baseline)
    }

    /// Reads each top as it is now and, if its flag is set, all that is guarded or known beneath
    /// it. A path that cannot be read keeps the entry it has.
    pub(crate) fn scan<'a>(
        &self,
        tops: impl IntoIterator<Item = (&'a Path, bool)>,
    ) -> BaselineEntries {
        let mut pending: BTreeMap<PathBuf, bool> = BTreeMap::new();
        for (top, deep) in tops {
            *pending.entry(top.into()).or_default() |= deep;
            if deep {
                for (path, entry) in beneath(&self.entries, top) {
                    *pending.entry(path.clone()).or_default() |=
                        entry.complete || !entry.node.is_dir();
                }
            }
        }
        let content_bytes = |entry: &BaselineEntry| entry.node.content_bytes();
        let kept = self.entries.iter().filter(|(path, _)| !pending.contains_key(*path));
        let (mut paths, mut bytes) = kept
            .fold((0, 0), |(paths, bytes), (_, entry)| (paths + 1, bytes + content_bytes(entry)));

        let mut found = BaselineEntries::new();
        while let Some((path, deep)) = pending.pop_first() {
            let known = self.entries.get(&path);
            let limit = self.limit(&path).min(MAX_TOTAL_BYTES.saturating_sub(bytes));
            let entry = match self.files.read(&path, limit) {
                Ok(None) => continue,
                Ok(Some(node)) if node.is_dir() && deep => {
                    let children = self.children(&path).ok();
                    let room = MAX_PATHS.saturating_sub(paths + pending.len());
                    let children = children.filter(|children| children.len() <= room);
                    let complete = children.is_some();
                    pending.extend(children.into_iter().flatten().map(|child| (child, true)));
                    BaselineEntry { node, complete }
                }
                Ok(Some(node)) => {
                    let parent =
                        path.parent().and_then(|dir| found.get(dir).or(self.entries.get(dir)));
                    let heard = node.links == 1 && parent.is_some_and(|dir| dir.complete);
                    if !heard && matches!(node.kind, FileKind::File(_)) {
                        let _ = self.watch(&path, Interest::File);
                    }
                    BaselineEntry {
                        complete: node.is_dir() && known.is_some_and(|it| it.complete),
                        node,
                    }
                }
                Err(_) => match known {
                    Some(entry) => entry.clone(),
                    None => continue,
                },
            };
            (paths, bytes) = (paths + 1, bytes + content_bytes(&entry));
            found.insert(path, entry);
        }
        found
    }

    /// The paths that differ between the baseline and `found`, which is a scan of `top`.
    pub(crate) fn differences(
        &self,
        top: &Path,
        deep: bool,
        found: &BaselineEntries,
    ) -> BTreeSet<PathBuf> {
        let paths = beneath(&self.entries, top).filter(|(path, _)| deep || *path == top);
        let paths = paths.chain(beneath(found, top)).map(|(path, _)| path);
        paths
            .filter(|path| match (self.entries.get(*path), found.get(*path)) {
                (Some(old), Some(new)) => !old.node.same(&new.node),
                _ => true,
            })
            .cloned()
            .collect()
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
        self.rules.is_followed(path) && !path.file_name().is_some_and(is_aside)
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
        let names_suffice = !self.keep_all && *dir == *self.rules.root;
        self.watch(dir, if names_suffice { Interest::Names } else { Interest::Entries })?;
        let mut children = self.files.list(dir)?;
        children.retain(|child| self.covers(child));
        Ok(children)
    }

    fn watch(&self, path: &Path, interest: Interest) -> io::Result<()> {
        self.files.with(path, |handle| self.watcher.watch(path, handle, interest))
    }

    fn limit(&self, path: &Path) -> u64 {
        let wanted = self.keep_all
            || self.rules.is_client_settings(path)
            || self.rules.git_configs.iter().any(|it| **it == *path);
        if wanted && self.executable.as_deref() != Some(path) { MAX_FILE_BYTES } else { 0 }
    }
}
