//! Builds the default allowed set from the table of default paths.

use std::path::{Path, PathBuf};

use super::absolute::real_globs;
use super::default_paths::{CACHES, DEVICES, TEMP, TEMP_DIRECTORIES, WITHHELD};
use super::glob;
use super::user_dirs::UserDirs;
use crate::clients::{self, Adapter};
use crate::records::{Area, AreaKind, Glob};
use crate::sys::EnvDir;
use crate::sys::path::resolve;

/// The default areas, but for the root and its git directory. Unless `follow_variables`, only the
/// clients' own directories can be moved. A client may know the project by any of `projects`.
pub(crate) fn areas(
    root: &Path,
    projects: &[&Path],
    user_dirs: &UserDirs,
    follow_variables: bool,
) -> [Area; 4] {
    let usual = user_dirs.without_overrides();
    let tools = if follow_variables { user_dirs } else { &usual };
    let temp = [real_globs(&TEMP_DIRECTORIES.into()), user_globs(tools, TEMP)].concat();
    [
        Area { kind: AreaKind::Bookkeeping, globs: invited(root, projects, user_dirs) },
        Area { kind: AreaKind::Temp, globs: temp },
        Area { kind: AreaKind::Device, globs: DEVICES.map(Glob::from).into() },
        Area { kind: AreaKind::Cache, globs: user_globs(tools, CACHES) },
    ]
}

/// What the clients invite their tool calls to write.
fn invited(root: &Path, projects: &[&Path], user_dirs: &UserDirs) -> Vec<Glob> {
    let mut globs = Vec::new();
    for Adapter { files, paths, .. } in clients::all() {
        globs.extend(user_globs(user_dirs, files.invited));
        for &glob in files.invited_elsewhere {
            // The project chooses its own links, so they are not followed.
            match glob.starts_with('/') {
                true => globs.extend(real_globs(&glob.into())),
                false => globs.push(glob::join(root, glob)),
            }
        }
        let Some(dir) = user_dirs.client_dir(paths).map(|dir| resolve(&dir)) else { continue };
        let own = projects.iter().filter_map(|project| (files.invited_for)(project));
        globs.extend(own.map(|glob| glob::join(&dir, glob)));
    }
    globs.dedup();
    globs
}

/// The globs for `entries`, also where links lead.
pub(super) fn user_globs(user_dirs: &UserDirs, entries: &[(EnvDir, &str)]) -> Vec<Glob> {
    let home = user_dirs.home.as_deref().map(resolve);
    // A variable or a link that leads to the home directory, or above, must not open all of it.
    let is_too_wide = |glob: &Glob| {
        let (dir, rest) = glob::split(glob.as_bytes());
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&dir));
        matches!(rest, b"" | b"**" | b"*/**") && (holds_home || dir.parent().is_none())
    };
    let globs = spelled_globs(user_dirs, entries, resolve);
    globs.iter().flat_map(real_globs).filter(|glob| !is_too_wide(glob)).collect()
}

/// The globs for `entries`, each beneath its directory as `locate` gives that.
pub(super) fn spelled_globs(
    user_dirs: &UserDirs,
    entries: &[(EnvDir, &str)],
    locate: fn(&Path) -> PathBuf,
) -> Vec<Glob> {
    let usual = user_dirs.without_overrides();
    let mut globs = Vec::new();
    for &(env_dir, rest) in entries {
        // A tool that does not heed the variable still writes in the usual place.
        let mut dirs = vec![usual.find(env_dir), user_dirs.find(env_dir)];
        dirs.dedup();
        globs.extend(dirs.iter().flatten().map(|dir| glob::join(&locate(dir), rest)));
    }
    globs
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
