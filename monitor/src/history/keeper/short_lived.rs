//! Finds out at little cost that files which came and went are still gone.
//!
//! Looking up a missing name can take its directory's lock, for which a process that makes thousands of
//! them there then waits. One listing reads all of them at once.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::files::SessionFiles;

/// A directory is listed after so many such files in a row, unless it has more names than the second.
const LOOKUPS_BEFORE_LISTING: usize = 64;
const MAX_NAMES: usize = 4096;

/// It stands for readings, so it must not outlast their batch.
#[derive(Default)]
pub(super) struct ShortLived {
    dir: PathBuf,
    asked: usize,
    names: Option<HashSet<OsString>>,
}

impl ShortLived {
    /// If this is false, `path` must be looked up.
    pub(super) fn is_gone(&mut self, path: &Path, files: &SessionFiles) -> bool {
        let Some((dir, name)) = path.parent().zip(path.file_name()) else { return false };
        if dir.as_os_str() != self.dir.as_os_str() {
            *self = Self { dir: dir.into(), ..Self::default() };
        }
        self.asked += 1;
        if self.asked == LOOKUPS_BEFORE_LISTING {
            let listed = files.list_at_most(dir, MAX_NAMES).ok();
            self.names = listed
                .map(|paths| paths.iter().flat_map(|it| it.file_name()).map(Into::into).collect());
        }
        self.names.as_ref().is_some_and(|names| !names.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Owner;

    #[test]
    fn only_a_name_that_its_own_directory_lacks_is_gone() {
        let temp = tempfile::tempdir().unwrap();
        let dir = temp.path().canonicalize().unwrap();
        std::fs::create_dir(dir.join("sub")).unwrap();
        std::fs::write(dir.join("sub/there"), "").unwrap();
        let files = SessionFiles::new(None, Owner::current().unwrap()).unwrap();
        let mut short_lived = ShortLived::default();
        let mut is_gone = |name| short_lived.is_gone(&dir.join(name), &files);
        assert!((1..LOOKUPS_BEFORE_LISTING).all(|_| !is_gone("gone")));
        assert!(is_gone("gone") && !is_gone("sub") && !is_gone("sub/there"));
    }
}
