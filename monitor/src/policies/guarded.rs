//! Queries on the guards alone, for the baseline of the guarded files.

use std::path::Path;
use std::sync::Arc;

use super::glob;
use super::pattern::{Pattern, Reach, matches};
use crate::records::{AncestorProtection, Glob, Rules};
use crate::sys::BytePath;

impl Rules {
    /// Whether `path` is locked or protected, or is a directory above such a path that must not
    /// move. Grants do not count, nor does agentwatch's own state.
    pub(crate) fn is_guarded(&self, path: &Path) -> bool {
        self.guards.iter().any(|guard| {
            let covered = || any(&guard.globs, Reach::Covered, path);
            let above = || any(&guard.globs, Reach::Above, path);
            let reached = match guard.ancestors {
                AncestorProtection::Fixed => {
                    covered()
                        || above()
                        || any(&guard.anchors, Reach::Above, path)
                        || any(&guard.fixed, Reach::Exact, path)
                }
                AncestorProtection::Free => covered(),
                AncestorProtection::State | AncestorProtection::Metadata => false,
            };
            reached && !any(&guard.except, Reach::Covered, path)
        })
    }

    /// Whether `path` is a settings file that a client may save, or its temporary sibling.
    pub(crate) fn is_client_settings(&self, path: &Path) -> bool {
        any(&self.settings, Reach::Covered, path)
    }

    /// The part of each guard's globs that comes before a wildcard. It may not exist.
    pub(crate) fn guard_starts(&self) -> impl Iterator<Item = BytePath> {
        let guards =
            self.guards.iter().filter(|guard| guard.ancestors == AncestorProtection::Fixed);
        let globs = guards.flat_map(|guard| &guard.globs);
        let plain = globs.flat_map(|glob| glob::alternatives(glob.as_bytes())).flatten();
        plain.map(|glob| glob::split(&glob).0)
    }
}

/// The paths that belong in the baseline: those that are guarded, or lead to one of git's configuration
/// files. It is asked about every change in a watched directory, so most are ruled out by their start.
pub(crate) struct FollowedPaths {
    rules: Arc<Rules>,
    /// The plain text with which the globs start, sorted. None starts with another.
    starts: Vec<Vec<u8>>,
}

impl FollowedPaths {
    pub(crate) fn of(rules: Arc<Rules>) -> Self {
        let globs =
            rules.guards.iter().flat_map(|it| [&it.globs, &it.anchors, &it.fixed]).flatten();
        let start = |glob: Glob| {
            let plain =
                glob.as_bytes().split(|&byte| glob::is_special(byte)).next().unwrap_or_default();
            // The slash before `**` is optional, and `Path` overlooks a doubled one or a `.`.
            let is_odd = |at: &usize| {
                matches!(
                    plain[*at..],
                    [b'/'] | [b'/', b'/', ..] | [b'/', b'.'] | [b'/', b'.', b'/', ..]
                )
            };
            plain[..(0..plain.len()).find(is_odd).unwrap_or(plain.len())].to_vec()
        };
        let configs = rules.git_configs.iter().map(|it| glob::escape(it));
        let mut starts = Vec::from_iter(globs.flat_map(glob::expand).chain(configs).map(start));
        starts.sort();
        starts.dedup_by(|longer, kept| longer.starts_with(kept));
        Self { rules, starts }
    }

    pub(crate) fn contains(&self, path: &Path) -> bool {
        let (rules, bytes) = (&self.rules, path.as_os_str().as_encoded_bytes());
        let (before, after) = self.starts.split_at(self.starts.partition_point(|it| **it < *bytes));
        (before.last().is_some_and(|start| bytes.starts_with(start))
            || after.first().is_some_and(|start| start.starts_with(bytes)))
            && (rules.git_configs.iter().any(|file| file.starts_with(path))
                || rules.is_guarded(path))
    }
}

/// The globs of the guards that have a wildcard for a directory, as `**/AGENTS.md` has. A directory
/// that is moved can bring a match of one with it, and no rule for its own path shows that.
pub(crate) struct WildcardGuards(Vec<Pattern>);

impl WildcardGuards {
    pub(crate) fn of(rules: &Rules) -> Self {
        let guards = rules.guards.iter();
        let guards =
            guards.filter(|it| it.ancestors == AncestorProtection::Fixed && !it.open_to_git);
        let mut globs: Vec<_> =
            guards.flat_map(|guard| &guard.globs).flat_map(glob::expand).collect();
        globs.retain(|glob| {
            let rest = glob::split(glob.as_bytes()).1;
            rest.strip_suffix(b"/**").unwrap_or(rest).contains(&b'/')
        });
        Self(globs.iter().flat_map(|glob| Pattern::all(glob.as_bytes(), Reach::Exact)).collect())
    }

    /// Whether one of them could match beneath `dir`.
    pub(crate) fn reach_beneath(&self, dir: &BytePath) -> bool {
        self.0.iter().any(|pattern| pattern.reaches_beneath(dir.as_bytes()))
    }
}

fn any(globs: &[Glob], reach: Reach, path: &Path) -> bool {
    globs.iter().any(|glob| matches(glob.as_bytes(), reach, path.as_os_str().as_encoded_bytes()))
}
