//! Finding the guarded paths that exist: for links and wildcards, baselines and recursive changes.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, FileType};
use std::io::ErrorKind::PermissionDenied;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use jiff::Timestamp;
use monitor_common::Effect;

use super::pattern::{Pattern, Reach};
use super::{Ruling, glob};
use crate::records::{AncestorProtection, Class, Glob, Grant, Guard, Rules};
use crate::sys::BytePath;
use crate::sys::path::{exists_with_no_link, is_shared, resolve_in};

/// The most existing paths that are listed.
const MAX_FILES: usize = 100_000;
/// The most directories and links that are added to one guard.
const MAX_ADDED: usize = 1024;
/// How many links in a row are followed to guard what they lead to.
const MAX_LINK_DEPTH: usize = 4;

/// Trying a name on this many patterns takes about as long as listing it.
const PATTERNS_PER_UNIT: usize = 64;

/// How much searching is left, in names listed.
pub(crate) struct SearchBudget {
    remaining: usize,
    /// Search the whole project for a glob such as `**/AGENTS.md`, not just its top.
    whole_project: bool,
    /// A directory could not be listed.
    met_unreadable: bool,
}

impl SearchBudget {
    /// For what happens once: under a second.
    pub(crate) const THOROUGH: Self =
        Self { remaining: 500_000, whole_project: true, met_unreadable: false };
    /// For what every hook call does.
    pub(crate) const QUICK: Self =
        Self { remaining: 2_000, whole_project: false, met_unreadable: false };

    pub(crate) fn is_spent(&self) -> bool {
        self.remaining == 0
    }
}

impl Guard {
    fn is_searched(&self) -> bool {
        matches!(self.ancestors, AncestorProtection::Fixed | AncestorProtection::Free)
    }
}

/// The globs of a guard that start at one path.
struct GlobGroup {
    start: BytePath,
    patterns: Vec<Pattern>,
}

fn patterns(globs: &[Glob]) -> Vec<Pattern> {
    globs.iter().flat_map(|glob| Pattern::all(glob.as_bytes(), Reach::Covered)).collect()
}

/// The groups whose start `is_wanted`.
fn group_by_start(globs: &[Glob], is_wanted: impl Fn(&BytePath) -> bool) -> Vec<GlobGroup> {
    let mut by_start = BTreeMap::<BytePath, Vec<Glob>>::new();
    for one in globs.iter().flat_map(glob::expand) {
        by_start.entry(glob::split(one.as_bytes()).0).or_default().push(one);
    }
    let wanted = by_start.into_iter().filter(|(start, _)| is_wanted(start));
    wanted.map(|(start, globs)| GlobGroup { start, patterns: patterns(&globs) }).collect()
}

impl GlobGroup {
    /// Reads each `**` as no directory at all.
    fn keep_to_top(&mut self) {
        for Pattern(tokens) in &mut self.patterns {
            tokens.retain(|token| *token != glob::Token::Deep);
        }
    }

    /// Visits the existing paths at or beneath `from` that match, breadth first. It follows no
    /// symlink.
    fn visit<B>(
        &self,
        from: &Path,
        except: &[Pattern],
        budget: &mut SearchBudget,
        mut visit: impl FnMut(&BytePath, FileType) -> ControlFlow<B>,
    ) -> Option<B> {
        let mut pending =
            VecDeque::from([(BytePath::from(from), from.symlink_metadata().ok()?.file_type())]);
        while let Some((path, kind)) = pending.pop_front() {
            let any = |patterns: &[Pattern]| patterns.iter().any(|p| p.matches(path.as_bytes()));
            let is_in = any(&self.patterns) && !any(except);
            if is_in && let ControlFlow::Break(found) = visit(&path, kind) {
                return Some(found);
            }
            let may_hold_more =
                kind.is_dir() && self.patterns.iter().any(|it| it.reaches_beneath(path.as_bytes()));
            if !may_hold_more || budget.is_spent() || path.ends_with(".git") && *path != *from {
                continue;
            }
            let entries = fs::read_dir(&path);
            budget.met_unreadable |=
                entries.as_ref().is_err_and(|it| it.kind() == PermissionDenied);
            for entry in entries.into_iter().flatten().flatten() {
                budget.remaining = budget
                    .remaining
                    .saturating_sub(self.patterns.len().div_ceil(PATTERNS_PER_UNIT));
                if budget.is_spent() {
                    break;
                }
                pending.extend(entry.file_type().map(|kind| (entry.path().into(), kind)));
            }
        }
        None
    }
}

/// Extends the guards of one project to the targets of their symlinks.
pub(crate) struct GuardExpander<'a> {
    pub root: &'a Path,
    pub home: Option<PathBuf>,
    pub budget: SearchBudget,
}

impl GuardExpander<'_> {
    /// Adds the canonical form of each glob, the targets of links among its matches, and anchors
    /// for those links and for the directories above the matches of a wildcard.
    pub(crate) fn expand(&mut self, guard: &mut Guard) {
        if !guard.is_searched() || guard.class == Class::Outside {
            return;
        }
        let mut anchors = BTreeSet::new();
        self.add_canonical(&mut guard.except, &mut BTreeSet::new());
        let absent = self.add_canonical(&mut guard.globs, &mut anchors);
        let except = LazyCell::new(|| patterns(&guard.except));
        // Each round searches only the globs that the round before added for symlinks.
        let mut searched = 0;
        for _ in 0..MAX_LINK_DEPTH {
            let fresh = group_by_start(&guard.globs[searched..], |start| !absent.contains(start));
            searched = guard.globs.len();
            for mut group in fresh {
                let start = group.start.clone();
                if !self.budget.whole_project && *start == *self.root {
                    group.keep_to_top();
                }
                let mut links = Vec::new();
                let spelled_out = |dir: &Path| start.starts_with(dir);
                group.visit::<()>(&start, &except, &mut self.budget, |path, kind| {
                    if kind.is_symlink() && *path != start {
                        links.push(glob::escape(path));
                    }
                    let parent =
                        path.parent().filter(|parent| !spelled_out(parent)).map(BytePath::from);
                    if let Some(parent) = parent
                        && anchors.len() < MAX_ADDED
                        && !group.patterns.iter().any(|pattern| pattern.matches(parent.as_bytes()))
                    {
                        anchors.insert(parent.to_path_buf());
                    }
                    ControlFlow::Continue(())
                });
                links.truncate(MAX_ADDED);
                let known = links.len();
                self.add_canonical(&mut links, &mut anchors);
                for target in links.split_off(known) {
                    if !guard.globs.contains(&target) {
                        guard.globs.push(target);
                    }
                }
            }
        }
        guard.anchors.extend(anchors.iter().map(|dir| glob::join(dir, "*")));
    }

    /// Adds the canonical form of each glob that starts through a link, and collects the links.
    /// Returns the starts at which there is nothing.
    pub(crate) fn add_canonical(
        &self,
        globs: &mut Vec<Glob>,
        anchors: &mut BTreeSet<PathBuf>,
    ) -> BTreeSet<BytePath> {
        let (mut added, mut absent) = (Vec::new(), BTreeSet::new());
        for one in globs.iter().flat_map(glob::expand) {
            let (start, rest) = glob::split(one.as_bytes());
            let mut links = Vec::new();
            if let Some(exists) = exists_with_no_link(&start) {
                absent.extend((!exists).then_some(start));
                continue;
            }
            let real = match start.strip_prefix(self.root) {
                Ok(relative) => resolve_in(self.root, relative, &mut links),
                Err(_) => resolve_in(Path::new("/"), &start, &mut links),
            };
            if !links.is_empty() && self.can_be_guarded(&real) {
                added.push(glob::join(&real, rest));
                anchors.extend(links);
            }
        }
        globs.append(&mut added);
        absent
    }

    /// A link to `/dev/null`, to `/tmp` or back up the tree must not stop all work there.
    fn can_be_guarded(&self, target: &Path) -> bool {
        let is_too_wide = self.root.starts_with(target)
            || self.home.as_ref().is_some_and(|home| home.starts_with(target))
            || is_shared(target);
        !is_too_wide && !target.metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir())
    }
}

impl Rules {
    /// Every existing protected or locked file, link and directory, bounded. Does I/O.
    ///
    /// agentwatch's own state is left out, since it is meant to change.
    pub(crate) fn guarded_files(&self) -> anyhow::Result<Vec<BytePath>> {
        let (mut found, mut budget) = (BTreeSet::new(), SearchBudget::THOROUGH);
        for guard in self.guards.iter().filter(|guard| guard.is_searched()) {
            let except = patterns(&guard.except);
            for group in group_by_start(&guard.globs, |it| exists_with_no_link(it) != Some(false)) {
                let mut links = Vec::new();
                let parent = group.start.parent().unwrap_or(&group.start);
                resolve_in(Path::new("/"), parent, &mut links);
                // What lies behind a link has a glob of its own.
                if let Some(link) = links.first() {
                    found.insert(link.as_path().into());
                    continue;
                }
                group.visit::<()>(&group.start, &except, &mut budget, |path, _| {
                    found.insert(path.clone());
                    ControlFlow::Continue(())
                });
            }
        }
        ensure!(
            found.len() <= MAX_FILES,
            "more than {MAX_FILES} files are protected: narrow `protect`, or add an `exclude`"
        );
        Ok(found.into_iter().collect())
    }

    /// The existing guarded paths beneath the canonical `dir` that lie in no guarded directory there.
    /// Does I/O, and fails if it cannot search all.
    pub(crate) fn matches_beneath(&self, dir: &Path) -> anyhow::Result<Vec<BytePath>> {
        let (mut found, mut budget) = (BTreeSet::new(), SearchBudget::THOROUGH);
        for guard in self.guards.iter().filter(|guard| guard.is_searched()) {
            let except = patterns(&guard.except);
            for group in group_by_start(&guard.globs, |start| dir.starts_with(start)) {
                group.visit::<()>(dir, &except, &mut budget, |path, _| {
                    found.extend((**path != *dir).then(|| path.to_path_buf()));
                    ControlFlow::Continue(())
                });
            }
        }
        ensure!(!budget.is_spent(), "it holds too many files");
        ensure!(!budget.met_unreadable, "a directory in it cannot be read");
        let mut tops = Vec::from_iter(found);
        tops.dedup_by(|path, above| path.starts_with(above));
        Ok(tops.into_iter().map(BytePath::from).collect())
    }

    /// The first existing guarded path at or beneath the canonical `dir` that refuses `effect`: what
    /// a recursive change of `dir` would reach. Does I/O, and only where a guard could lie.
    pub(crate) fn guarded_beneath(
        &self,
        dir: &Path,
        effect: Effect,
        grants: &[Grant],
        now: Timestamp,
    ) -> Option<(BytePath, Ruling)> {
        let mut budget = SearchBudget::THOROUGH;
        let counts = |it: &&Guard| {
            it.ancestors != AncestorProtection::Metadata && it.class != Class::Outside
        };
        self.guards.iter().filter(counts).find_map(|guard| {
            let except = patterns(&guard.except);
            let overlaps = |start: &BytePath| start.starts_with(dir) || dir.starts_with(start);
            group_by_start(&guard.globs, overlaps).into_iter().find_map(|group| {
                let from = if group.start.starts_with(dir) { &group.start } else { dir };
                group.visit(from, &except, &mut budget, |path, _| {
                    match self.judge(path.as_bytes(), effect, false, grants, now) {
                        ruling if ruling.allowed => ControlFlow::Continue(()),
                        ruling => ControlFlow::Break((path.clone(), ruling)),
                    }
                })
            })
        })
    }
}
