//! Builds the default allowed set from the table of default paths.

use std::path::{Path, PathBuf};

use super::default_paths::{
    DEVICES, LOGIN_STATE, MOVABLE_DIRECTORIES, TEMP, TEMP_DIRECTORIES, WITHHELD,
};
use super::glob;
use super::links::Links;
use super::user_dirs::UserDirs;
use crate::clients::{self, Adapter};
use crate::records::{Area, AreaKind, Glob};
use crate::sys::EnvDir;
use crate::sys::path::{is_within, resolve};

/// The default areas, but for the root, its git directory and the tools'. `followed` are the user's
/// directories as far as variables may move them. A client may know the project by any of `projects`.
pub(crate) fn areas(
    root: &Path,
    projects: &[&Path],
    [user_dirs, followed]: [&UserDirs; 2],
    links: &Links,
) -> [Area; 4] {
    let temp =
        [links.real_globs(&TEMP_DIRECTORIES.into()), user_globs(followed, TEMP, links)].concat();
    [
        Area { kind: AreaKind::Bookkeeping, globs: invited(root, projects, user_dirs, links) },
        Area { kind: AreaKind::Temp, globs: temp },
        Area { kind: AreaKind::Device, globs: DEVICES.map(Glob::from).into() },
        Area { kind: AreaKind::Cache, globs: LOGIN_STATE.map(Glob::from).into() },
    ]
}

/// Where a session could have left a link, and the directories that a later one follows. `asked` are
/// the globs that someone has allowed, and `of_tools` what tools may change.
pub(super) fn links(
    root: &Path,
    user_dirs: &UserDirs,
    asked: &[Glob],
    of_tools: &[(EnvDir, &str)],
) -> (Links, Vec<PathBuf>) {
    let home = user_dirs.home.as_deref().map(resolve);
    let invited = clients::all().flat_map(|adapter| adapter.files.invited);
    let entries: Vec<_> = [TEMP, of_tools].into_iter().flatten().chain(invited).copied().collect();
    let (mut tops, mut files) = split_plain(&spelled_globs(user_dirs, &entries, Path::to_path_buf));
    let optional = home.iter().map(|home| glob::join(home, MOVABLE_DIRECTORIES));
    tops.extend(split_plain(&Vec::from_iter(optional)).1.into_iter().chain(split_plain(asked).0));
    // A link may be at the name itself.
    for path in tops.iter_mut().chain(&mut files) {
        *path = resolve(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
    }
    files.retain(|file| !tops.contains(file));
    let mut always_open = split_plain(&[TEMP_DIRECTORIES.into()]).0;
    always_open.push(root.into());
    let links_in =
        |tops: &[PathBuf]| Links::new(home.clone(), [&always_open, tops].concat(), files.clone());
    let is_narrow =
        |top: &PathBuf| top.parent().is_some() && !home.iter().any(|it| it.starts_with(top));
    tops.retain(is_narrow);
    let first = links_in(&tops);
    tops.extend(Vec::from_iter(tops.iter().filter_map(|top| first.follow(top)).filter(is_narrow)));
    tops.sort();
    tops.dedup();
    (links_in(&tops), tops)
}

/// The whole directories and the single files that `globs` name.
fn split_plain(globs: &[Glob]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut dirs, mut files) = (Vec::new(), Vec::new());
    for glob in globs.iter().flat_map(glob::expand) {
        match glob::split(glob.as_bytes()) {
            (path, b"**") => dirs.push(path.to_path_buf()),
            (path, b"") => files.push(path.to_path_buf()),
            _ => {}
        }
    }
    (dirs, files)
}

/// What the clients invite their tool calls to write.
fn invited(root: &Path, projects: &[&Path], user_dirs: &UserDirs, links: &Links) -> Vec<Glob> {
    let mut globs = Vec::new();
    for Adapter { files, paths, .. } in clients::all() {
        globs.extend(user_globs(user_dirs, files.invited, links));
        for &glob in files.invited_elsewhere {
            // The project chooses its own links, so they are not followed.
            match glob.starts_with('/') {
                true => globs.extend(links.real_globs(&glob.into())),
                false => globs.push(glob::join(root, glob)),
            }
        }
        let Some(dir) = user_dirs.client_dir(paths).and_then(|dir| links.follow(&dir)) else {
            continue;
        };
        let own = projects.iter().filter_map(|project| (files.invited_for)(project));
        globs.extend(own.map(|glob| glob::join(&dir, glob)));
    }
    globs.dedup();
    globs
}

/// The globs for `entries`, also where those links lead that count.
pub(super) fn user_globs(
    user_dirs: &UserDirs,
    entries: &[(EnvDir, &str)],
    links: &Links,
) -> Vec<Glob> {
    let home = user_dirs.home.as_deref().map(resolve);
    // A variable or a link that leads to the home directory, or above, must not open all of it.
    let is_too_wide = |glob: &Glob| {
        let (dir, rest) = glob::split(glob.as_bytes());
        let holds_home = home.as_ref().is_some_and(|home| home.starts_with(&dir));
        matches!(rest, b"" | b"**" | b"*/**") && (holds_home || dir.parent().is_none())
    };
    let globs = located_globs(user_dirs, entries, |dir| links.follow(dir));
    globs.iter().flat_map(|glob| links.real_globs(glob)).filter(|glob| !is_too_wide(glob)).collect()
}

/// The globs for `entries`, each beneath its directory as `locate` gives that.
pub(super) fn spelled_globs(
    user_dirs: &UserDirs,
    entries: &[(EnvDir, &str)],
    locate: fn(&Path) -> PathBuf,
) -> Vec<Glob> {
    located_globs(user_dirs, entries, |dir| Some(locate(dir)))
}

fn located_globs(
    user_dirs: &UserDirs,
    entries: &[(EnvDir, &str)],
    locate: impl Fn(&Path) -> Option<PathBuf>,
) -> Vec<Glob> {
    let usual = user_dirs.without_overrides();
    let mut globs = Vec::new();
    for &(env_dir, rest) in entries {
        // A tool that does not heed the variable still writes in the usual place.
        let mut dirs = vec![usual.find(env_dir), user_dirs.find(env_dir)];
        dirs.dedup();
        globs.extend(dirs.iter().flatten().filter_map(|dir| Some(glob::join(&locate(dir)?, rest))));
    }
    globs
}

/// The paths in the home directory that one of `areas` would open, and no default should.
pub(crate) fn withheld(root: &Path, user_dirs: &UserDirs, areas: &[Area]) -> Vec<Glob> {
    let Some(home) = user_dirs.home.as_deref().map(resolve) else { return Vec::new() };
    let globs: Vec<_> = areas.iter().flat_map(|area| &area.globs).cloned().collect();
    let dirs = Vec::<PathBuf>::from_iter(
        split_plain(&globs).0.iter().map(|dir| dir.components().collect()),
    );
    let paths = glob::expand(&WITHHELD.into()).into_iter().map(|name| home.join(name));
    paths
        .filter(|path| !root.starts_with(path) && dirs.iter().any(|dir| is_within(path, dir)))
        .map(|path| glob::escape(&path))
        .collect()
}
