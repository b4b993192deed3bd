//! Makes the globs that people type absolute and canonical.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};

use super::links::Links;
use super::{UserDirs, glob};
use crate::records::Glob;
use crate::sys::BytePath;
use crate::sys::path::resolve;

/// An absolute glob, and its canonical form wherever one of its alternatives leads through a link.
pub(crate) fn real_globs(glob: &Glob) -> Vec<Glob> {
    Links::default().real_globs(glob)
}

/// Expands `~`, resolves against `cwd`, and canonicalises the part before the first wildcard.
///
/// A component that exists is taken literally, so `app/[id]/page.tsx` needs no escapes.
pub(crate) fn absolute_glob(
    glob: &OsStr,
    cwd: &Path,
    user_dirs: &UserDirs,
) -> anyhow::Result<Glob> {
    let shown = BytePath::from(glob);
    let text = glob.as_bytes();
    let mut names = text.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
    let mut dir = match text {
        [] => bail!("an empty path names nothing"),
        [b'/', ..] => "/".into(),
        _ if names.next_if(|&name| matches!(name, b"~" | b"$HOME" | b"${HOME}")).is_some() => {
            let home = user_dirs.home.as_deref();
            home.with_context(|| format!("`{shown}` needs HOME to be set"))?.to_owned()
        }
        _ => cwd.to_owned(),
    };
    while let Some(&name) = names.peek() {
        let verbatim = dir.join(OsStr::from_bytes(name));
        dir = match glob::split(name) {
            _ if !name.contains(&b'*') && verbatim.symlink_metadata().is_ok() => verbatim,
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

/// The glob of an `allow` entry.
pub(super) fn allowed_glob(entry: &str, user_dirs: &UserDirs) -> anyhow::Result<Glob> {
    let first = entry.split('/').next().unwrap_or_default();
    ensure!(
        entry.starts_with('/') || matches!(first, "~" | "$HOME" | "${HOME}"),
        "`{entry}` must start with `/` or `~/`"
    );
    absolute_glob(OsStr::new(entry), Path::new("/"), user_dirs)
}

/// The part of an `allow` entry before its first wildcard, with no link followed.
pub(super) fn spelled_start(entry: &str, user_dirs: &UserDirs) -> Option<PathBuf> {
    let (first, rest) = entry.split_once('/').unwrap_or((entry, ""));
    let dir = if first.is_empty() { Path::new("/") } else { user_dirs.home.as_deref()? };
    Some(glob::split(glob::join(dir, rest).as_bytes()).0.to_path_buf())
}
