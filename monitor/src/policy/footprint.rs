//! The files of one client, as its adapter describes them.

use std::path::PathBuf;

use super::places::{Place, Places};

/// Globs, each beneath a place. A directory ends in `**`, so that a fence knows to make it.
pub type Entries = &'static [(Place, &'static str)];

/// Where a client can be told to run hooks or not to, which is locked, and what it writes for
/// itself, which is allowed.
pub struct Footprint {
    /// Its directory in a project.
    pub dir: &'static str,
    /// Its directory for the user: a place, and a name in it unless that is empty.
    pub user_dir: (Place, &'static str),
    /// The settings in those two directories.
    pub settings: &'static [&'static str],
    /// Those that it saves in the main checkout when it runs in a linked worktree.
    pub shared_settings: &'static [&'static str],
    /// Its directory for the whole host.
    pub managed_dir: &'static str,
    /// The settings there. A name that ends in `.d` is a directory of them.
    pub managed_settings: &'static [&'static str],
    /// What it keeps in the user's directories.
    pub bookkeeping: Entries,
    /// Globs for what it keeps elsewhere: absolute, or from the project's root.
    pub other_bookkeeping: &'static [&'static str],
}

impl Footprint {
    /// Its directory for the user of `places`.
    pub fn find_user_dir(&self, places: &Places) -> Option<PathBuf> {
        let (place, name) = self.user_dir;
        Some(places.find(place)?.join(name).components().collect())
    }
}
