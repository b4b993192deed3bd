//! Builds the default allowed set from the table of default paths.

use std::path::Path;

use super::absolute::real_globs;
use super::default_paths::{CACHES, DEVICES, TEMP, TEMP_DIRECTORIES, WITHHELD};
use super::glob;
use super::user_dirs::UserDirs;
use crate::clients;
use crate::records::{Area, AreaKind, Glob};
use crate::sys::EnvDir;
use crate::sys::path::resolve;

/// The default areas, but for the root and its git directory. Unless `follow_variables`, only the
/// clients' own directories can be moved.
pub(crate) fn areas(root: &Path, user_dirs: &UserDirs, follow_variables: bool) -> [Area; 4] {
    let home = user_dirs.home.as_deref().map(resolve);
    // A variable or a link that leads to the home directory, or above, must not open all of it.
    let is_too_wide = |glob: &Glob| {
        let (dir, rest) = glob::split(glob.as_bytes());
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&dir));
        matches!(rest, b"" | b"**") && (holds_home || dir.parent().is_none())
    };
    let usual = user_dirs.without_overrides();
    let area = |kind, fixed: &[Glob], entries: &[(EnvDir, &str)]| {
        let follow = follow_variables || kind == AreaKind::Bookkeeping;
        let mut globs: Vec<_> = fixed.iter().flat_map(real_globs).collect();
        for &(env_dir, rest) in entries {
            // A tool that does not heed the variable still writes in the usual place.
            let mut dirs = vec![usual.find(env_dir), user_dirs.find(env_dir).filter(|_| follow)];
            dirs.dedup();
            let found = dirs.iter().flatten().map(|dir| glob::join(&resolve(dir), rest));
            globs
                .extend(found.flat_map(|glob| real_globs(&glob)).filter(|glob| !is_too_wide(glob)));
        }
        Area { kind, globs }
    };
    let clients = || clients::all().map(|adapter| &adapter.paths);
    let others = clients().flat_map(|client| client.other_bookkeeping).copied();
    let (fixed, in_project): (Vec<_>, Vec<_>) = others.partition(|glob| glob.starts_with('/'));
    let fixed: Vec<_> = fixed.into_iter().map(Glob::from).collect();
    let entries: Vec<_> = clients().flat_map(|client| client.bookkeeping).copied().collect();
    let mut bookkeeping = area(AreaKind::Bookkeeping, &fixed, &entries);
    // The project chooses its own links, so they are not followed.
    bookkeeping.globs.extend(in_project.iter().map(|glob| glob::join(root, glob)));
    [
        bookkeeping,
        area(AreaKind::Temp, &[TEMP_DIRECTORIES.into()], TEMP),
        Area { kind: AreaKind::Device, globs: DEVICES.map(Glob::from).into() },
        area(AreaKind::Cache, &[], CACHES),
    ]
}

/// The paths in the home directory that one of `areas` would open, and no default should.
pub(crate) fn withheld(root: &Path, user_dirs: &UserDirs, areas: &[Area]) -> Vec<Glob> {
    let Some(home) = user_dirs.home.as_deref().map(resolve) else { return Vec::new() };
    let globs = areas.iter().flat_map(|area| &area.globs).flat_map(glob::expand);
    let whole = |glob: Glob| match glob::split(glob.as_bytes()) {
        (dir, b"**") => Some(dir),
        _ => None,
    };
    let dirs: Vec<_> = globs.filter_map(whole).collect();
    let paths = glob::expand(&WITHHELD.into()).into_iter().map(|name| home.join(name));
    paths
        .filter(|path| !root.starts_with(path) && dirs.iter().any(|dir| path.starts_with(dir)))
        .map(|path| glob::escape(&path))
        .collect()
}
