//! Finding project roots and absolute globs in the file system.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;

use anyhow::{Context as _, bail};

use super::{UserDirs, git, glob};
use crate::sys::BytePath;
use crate::sys::path::{is_shared, resolve};

/// The name of a project's manifest.
pub(crate) const MANIFEST: &str = "agentwatch.toml";

/// An absolute glob, and its canonical form wherever one of its alternatives leads through a link.
pub(crate) fn real_globs(glob: &BytePath) -> Vec<BytePath> {
    let mut globs = vec![glob.clone()];
    for one in glob::expand(glob) {
        let (path, rest) = glob::split(one.as_bytes());
        let real = resolve(&path);
        if real != *path {
            globs.push(glob::join(&real, rest));
        }
    }
    globs
}

/// Expands `~`, resolves against `cwd`, and canonicalises the part before the first wildcard.
///
/// A name that exists is taken as it stands, so `app/[id]/page.tsx` needs no escapes.
pub(crate) fn absolute_glob(
    glob: &OsStr,
    cwd: &Path,
    places: &UserDirs,
) -> anyhow::Result<BytePath> {
    let shown = BytePath::from(glob);
    let text = glob.as_bytes();
    let mut names = text.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
    let mut dir = match text {
        [] => bail!("an empty path names nothing"),
        [b'/', ..] => "/".into(),
        _ if names.next_if(|&name| matches!(name, b"~" | b"$HOME" | b"${HOME}")).is_some() => {
            let home = places.home.as_deref();
            home.with_context(|| format!("`{shown}` needs HOME to be set"))?.to_owned()
        }
        _ => cwd.to_owned(),
    };
    while let Some(&name) = names.peek() {
        let as_it_stands = dir.join(OsStr::from_bytes(name));
        dir = match glob::split(name) {
            _ if !name.contains(&b'*') && as_it_stands.symlink_metadata().is_ok() => as_it_stands,
            (literal, b"") => dir.join(literal),
            _ => break,
        };
        names.next();
    }
    let mut rest: Vec<_> = names.filter(|&name| name != b".").collect();
    if text.ends_with(b"/") && rest.last() != Some(&&b"**"[..]) {
        rest.push(b"**");
    }
    let whole = glob::join(&resolve(&dir), rest.join(&b'/'));
    glob::checked_alternatives(whole.as_bytes())
        .with_context(|| format!("`{shown}` is not a glob"))?;
    Ok(whole)
}

/// The root for a command started in `cwd` with no `--root`: the nearest directory that has a
/// manifest or is the top of a git worktree, or else `cwd`.
pub(crate) fn default_root(cwd: &Path) -> anyhow::Result<BytePath> {
    let cwd = cwd.canonicalize().with_context(|| format!("cannot find {}", BytePath::from(cwd)))?;
    let home = std::env::home_dir().map(|home| resolve(&home));
    // A repository of dotfiles must not make the home directory everybody's root.
    let is_too_wide = |dir: &Path| {
        dir.parent().is_none() || home.as_ref().is_some_and(|home| home.starts_with(dir))
    };
    let mut candidates = cwd.ancestors().take_while(|dir| !is_too_wide(dir));
    let top = candidates.find(|dir| (has(dir, MANIFEST) || has(dir, ".git")) && !is_shared(dir));
    Ok(top.unwrap_or(&cwd).into())
}

/// The project whose manifest is nearest above the canonical `path`.
///
/// A project's own directory belongs to the project around it, which may remove it whole.
pub(crate) fn governing_root(path: &Path) -> Option<BytePath> {
    manifest_dirs(path.parent()?).first().copied().map(BytePath::from)
}

/// The directories from `start` upward that have a manifest, nearest first.
///
/// All of them apply, so that planting a manifest relaxes nothing. A linked worktree is a checkout
/// of its own, wherever it lies, so the search ends at its top.
pub(crate) fn manifest_dirs(start: &Path) -> Vec<&Path> {
    let mut dirs = Vec::new();
    for dir in start.ancestors() {
        if has(dir, MANIFEST) && (dir == start || !is_shared(dir)) {
            dirs.push(dir);
        }
        if git::is_linked_worktree(dir) {
            break;
        }
    }
    dirs
}

fn has(dir: &Path, name: &str) -> bool {
    dir.join(name).symlink_metadata().is_ok()
}
