//! What some changes come to, path by path.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::history::change::{Change, Doubt, Side, Version};
use crate::sys::BytePath;

/// A run of changes to one path, each of which goes on from the one before.
pub(crate) struct NetChange {
    pub path: BytePath,
    pub before: Side,
    pub after: Side,
    /// A file with the same contents went from this path.
    pub renamed_from: Option<BytePath>,
    pub doubt: Option<Doubt>,
    /// Someone else changed the path since the run before this one.
    pub follows_edit: bool,
}

/// `changes` are oldest first. A path that someone else changed in between comes more than once.
pub(crate) fn net_changes<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Vec<NetChange> {
    let mut by_path = BTreeMap::<&Path, Vec<NetChange>>::new();
    for Change { path, did, .. } in changes {
        let runs = by_path.entry(path).or_default();
        // An undo in between has taken the last run back.
        runs.pop_if(|run| {
            run.after.version != did.before.version && run.before.version == did.before.version
        });
        match runs.last_mut() {
            Some(run) if run.after.version == did.before.version => {
                (run.after, run.doubt) = (did.after.clone(), run.doubt.or(did.doubt));
            }
            earlier => {
                let (follows_edit, before, after) =
                    (earlier.is_some(), did.before.clone(), did.after.clone());
                runs.push(NetChange {
                    path: path.clone(),
                    before,
                    after,
                    renamed_from: None,
                    doubt: did.doubt,
                    follows_edit,
                });
            }
        }
    }
    let mut runs: Vec<_> = by_path.into_values().flatten().collect();
    runs.retain(|run| run.before.version != run.after.version);
    find_renames(runs)
}

fn find_renames(mut runs: Vec<NetChange>) -> Vec<NetChange> {
    let key = |side: &Side| {
        let contents = side.version.contents().filter(|it| it.size > 0);
        contents.copied().zip(side.version.attributes().map(|it| it.mode))
    };
    let is_alone = |runs: &[NetChange], at: usize| {
        !runs[at].follows_edit && !runs.get(at + 1).is_some_and(|next| next.follows_edit)
    };
    let mut gone = HashMap::<_, Vec<usize>>::new();
    for at in (0..runs.len())
        .rev()
        .filter(|&at| runs[at].after.version.is_absent() && is_alone(&runs, at))
    {
        key(&runs[at].before).into_iter().for_each(|key| gone.entry(key).or_default().push(at));
    }
    for at in 0..runs.len() {
        let key = key(&runs[at].after)
            .filter(|_| runs[at].before.version.is_absent() && is_alone(&runs, at));
        if let Some(from) = key.and_then(|key| gone.get_mut(&key)?.pop()) {
            runs[at].renamed_from = Some(runs[from].path.clone());
            runs[from].before.version = Version::Absent;
        }
    }
    runs.retain(|run| run.before.version != run.after.version);
    runs
}

impl NetChange {
    /// Whether all that a patch would need of it is there.
    pub(super) fn is_shown(&self) -> bool {
        [&self.before, &self.after].iter().all(|side| side.has_copy() || side.version.is_left_out())
    }

    /// What it did that a patch does not show.
    pub(crate) fn beyond_git(&self) -> Option<String> {
        let (before, after) = (&self.before.version, &self.after.version);
        let modes = before.attributes().zip(after.attributes()).map(|(a, b)| (a.mode, b.mode));
        let is_gits = |mode| !after.is_dir() && matches!(mode, 0o644 | 0o664 | 0o755 | 0o775);
        Some(match modes {
            _ if self.renamed_from.is_some() => return None,
            _ if before.is_left_out() || after.is_left_out() => "history leaves it out".into(),
            _ if !self.before.has_copy() => "there is no copy of what was there before".into(),
            _ if !self.after.has_copy() => "there is no copy of its new contents".into(),
            _ if before.is_dir() != after.is_dir() => "a directory".into(),
            Some((old, new))
                if old != new && !(is_gits(old) && is_gits(new) && (old ^ new) & 0o100 != 0) =>
            {
                format!("mode {old:o} to {new:o}")
            }
            Some((old, new)) if old == new && before.holds_the_same(after) => {
                "extended attributes".into()
            }
            _ => return None,
        })
    }

    /// Whether a directory came or went, and no more.
    pub(crate) fn is_plain_directory(&self) -> bool {
        let (before, after) = (&self.before.version, &self.after.version);
        before.is_dir() && after.is_absent() || before.is_absent() && after.is_dir()
    }

    /// Its path, as a person is shown it.
    pub(crate) fn name(&self) -> String {
        match &self.renamed_from {
            Some(from) => format!("{from} → {}", self.path),
            None if self.path.as_bytes().is_empty() => ".".into(),
            None => self.path.to_string(),
        }
    }

    /// `created`, `deleted`, `renamed` or `changed`.
    pub(crate) fn verb(&self) -> &'static str {
        match (&self.before.version, &self.after.version) {
            _ if self.renamed_from.is_some() => "renamed",
            (Version::Absent, _) => "created",
            (_, Version::Absent) => "deleted",
            _ => "changed",
        }
    }
}
