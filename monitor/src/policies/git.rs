//! The layout of a git repository, read from its files: starting git is too slow for a hook.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use super::user_dirs::UserDirs;
use crate::sys::path::{is_shared, resolve_in};
use crate::sys::{EnvDir, file};

/// The repository that a directory lies in.
pub(crate) struct GitLayout {
    /// The top of the worktree.
    pub top: PathBuf,
    /// The worktree's own git directory.
    pub dir: PathBuf,
    /// The directory that all its worktrees share.
    pub common: PathBuf,
}

impl GitLayout {
    /// Searches upward from the canonical `start`.
    pub(crate) fn find(start: &Path) -> Option<Self> {
        let at = |top| Self::at(top).filter(|_| top == start || !is_shared(top));
        start.ancestors().find_map(at)
    }

    /// The repository whose worktree starts at `top`. Its common directory joins the allowed set,
    /// so a `.git` or `commondir` file is followed only if it leads to a real git directory.
    fn at(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        let dir = if entry.metadata().ok()?.is_dir() {
            resolve_in(top, Path::new(".git"), &mut Vec::new())
        } else {
            read_pointer(top, ".git", "gitdir:")?
        };
        let common = read_pointer(&dir, "commondir", "")
            .filter(|common| dir.parent() == Some(&common.join("worktrees")))
            .unwrap_or_else(|| dir.clone());
        let is_real = dir.join("HEAD").is_file() && common.join("objects").is_dir();
        is_real.then(|| Self { top: top.to_owned(), dir, common })
    }

    /// The top of the main checkout, if this is a linked worktree of one.
    pub(crate) fn main_checkout(&self) -> Option<&Path> {
        self.common.parent().filter(|_| self.dir != self.common && self.common.ends_with(".git"))
    }

    /// The directory that `core.hooksPath` names.
    pub(crate) fn hooks_path(&self, user_dirs: &UserDirs) -> Option<PathBuf> {
        let by_precedence = [
            Some(self.dir.join("config.worktree")),
            Some(self.common.join("config")),
            user_dirs.home.as_ref().map(|home| home.join(".gitconfig")),
            user_dirs.find(EnvDir::CONFIG).map(|dir| dir.join("git/config")),
            Some("/etc/gitconfig".into()),
        ];
        let mut texts = by_precedence.iter().flatten().filter_map(|path| file::read(path).ok()?);
        let value = texts.find_map(|text| hooks_path_in(&String::from_utf8_lossy(&text)))?;
        Some(match value.strip_prefix("~/") {
            Some(rest) => user_dirs.home.as_ref()?.join(rest),
            None => self.top.join(value),
        })
    }
}

/// Whether `dir` is the top of a linked worktree, and its repository agrees.
pub(crate) fn is_linked_worktree(dir: &Path) -> bool {
    let back =
        read_pointer(dir, ".git", "gitdir:").and_then(|git| read_pointer(&git, "gitdir", ""));
    back.is_some_and(|back| back == dir.join(".git"))
}

/// The path that the file `name` in `dir` holds after `prefix`.
fn read_pointer(dir: &Path, name: &str, prefix: &str) -> Option<PathBuf> {
    let text = file::read(&dir.join(name)).ok()??;
    let path = OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii());
    Some(resolve_in(dir, Path::new(path), &mut Vec::new()))
}

/// The last `core.hooksPath` in the text of a configuration file.
fn hooks_path_in(config: &str) -> Option<String> {
    let (mut in_core, mut found) = (false, None);
    for mut line in config.lines().map(str::trim) {
        if let Some((section, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(']'))
        {
            (in_core, line) = (section.trim().eq_ignore_ascii_case("core"), rest);
        }
        if let Some((key, value)) = line.split_once('=')
            && in_core
            && key.trim().eq_ignore_ascii_case("hooksPath")
        {
            let mut quoted = false;
            let before_comment = value.split(|c| {
                quoted ^= c == '"';
                !quoted && matches!(c, '#' | ';')
            });
            found = before_comment.map(|value| value.trim().replace('"', "")).next();
        }
    }
    found.filter(|value| !value.is_empty())
}
