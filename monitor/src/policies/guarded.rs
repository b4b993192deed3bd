//! Queries on the guards alone, for the baseline of the guarded files.

use std::path::Path;

use super::glob;
use super::pattern::{Reach, matches};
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

fn any(globs: &[Glob], reach: Reach, path: &Path) -> bool {
    globs.iter().any(|glob| matches(glob.as_bytes(), reach, path.as_os_str().as_encoded_bytes()))
}
