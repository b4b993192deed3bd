//! Keeps a session from widening a later one with a symbolic link.
//!
//! A default path is followed through links, since people move their caches. So a link counts only
//! where no session can make one, and no session may replace a directory that is followed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use monitor_common::Effect;

use super::glob;
use crate::records::{Glob, Guard, Rules};
use crate::sys::BytePath;
use crate::sys::path::{is_within, resolve_in};

/// Where a session could have left a link. The default trusts every link.
#[derive(Default)]
pub(super) struct Links {
    home: Option<PathBuf>,
    /// The directories in which it can make any name.
    open_dirs: Vec<PathBuf>,
    /// The single files that it can replace.
    open_files: Vec<PathBuf>,
    /// The links that were not followed, with where they lead.
    ignored: RefCell<BTreeMap<PathBuf, PathBuf>>,
}

impl Links {
    pub(super) fn new(
        home: Option<PathBuf>,
        open_dirs: Vec<PathBuf>,
        open_files: Vec<PathBuf>,
    ) -> Self {
        let open_dirs = open_dirs.iter().map(|dir| dir.components().collect()).collect();
        Self { home, open_dirs, open_files, ignored: RefCell::default() }
    }

    /// The canonical form of the absolute `path`, unless a session could have chosen that.
    pub(super) fn follow(&self, path: &Path) -> Option<PathBuf> {
        let mut links = Vec::new();
        let real = resolve_in(Path::new("/"), path, &mut links);
        let is_doubtful =
            |link: &PathBuf| self.open_files.contains(link) || self.is_in_open_dir(link);
        let Some(link) = links.into_iter().find(is_doubtful) else { return Some(real) };
        self.ignored.borrow_mut().insert(link, real);
        None
    }

    /// `glob`, and its canonical form wherever an alternative leads through links that count.
    pub(super) fn real_globs(&self, glob: &Glob) -> Vec<Glob> {
        let real = glob::expand(glob).into_iter().filter_map(|one| {
            let (path, rest) = glob::split(one.as_bytes());
            self.follow(&path).filter(|real| *real != *path).map(|real| glob::join(&real, rest))
        });
        [glob.clone()].into_iter().chain(real).collect()
    }

    /// A directory that holds the home directory does not count for what is in that or above it:
    /// [`Self::guard`] keeps links out of the places there that are followed.
    fn is_in_open_dir(&self, path: &Path) -> bool {
        let home = self.home.as_deref();
        let is_of_home = home.is_some_and(|home| path.starts_with(home) || home.starts_with(path));
        self.open_dirs.iter().any(|dir| {
            let holds_home = || home.is_some_and(|home| home.starts_with(dir));
            is_within(path, dir) && path != dir && !(is_of_home && holds_home())
        })
    }

    /// The lock that lets the `followed` directories be made and removed, and not replaced. It also
    /// covers those above them that a session could otherwise replace.
    pub(super) fn guard(&self, followed: &[PathBuf]) -> Guard {
        let mut fixed = BTreeSet::new();
        for top in followed.iter().filter(|top| !self.is_in_open_dir(top)) {
            let is_open = |above: &&Path| {
                above.parent().is_some() && self.open_dirs.iter().any(|dir| is_within(above, dir))
            };
            fixed.insert(&**top);
            fixed.extend(top.ancestors().skip(1).filter(is_open));
        }
        Guard::of_followed(fixed.into_iter().map(glob::escape).collect())
    }

    /// What the user should know of the links that were not followed, and lead out of the allowed set.
    pub(super) fn notes(self, rules: &Rules) -> Vec<String> {
        let is_outside = |(_, target): &(PathBuf, PathBuf)| {
            let target = BytePath::from(&**target);
            !rules.judge(target.as_bytes(), Effect::Metadata, false, &[], Timestamp::now()).allowed
        };
        let notes = self.ignored.into_inner().into_iter().filter(is_outside).map(|(link, _)| {
            let link = BytePath::from(link);
            format!(
                "{link} is a link that a session could have made, so what it leads to stays \
                 outside. If you made it, `agentwatch allow` can open that"
            )
        });
        notes.collect()
    }
}

impl Rules {
    /// The effect by which to judge a change of a whole tree at `path`. For a directory of
    /// [`Links::guard`], `rm -r` ends in an `rmdir`, which is allowed.
    pub(crate) fn effect_on_tree(&self, path: &Path, effect: Effect) -> Effect {
        let mut of_places = self.guards.iter().filter(|guard| guard.globs.is_empty());
        let is_place = of_places.any(|guard| guard.fixed.contains(&glob::escape(path)));
        if is_place && effect == Effect::Entry { Effect::EmptyDirectory } else { effect }
    }
}
