//! A planned change to one file, which can be shown or made.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};

use crate::sys::file::save;
use crate::sys::path::resolve;

/// A planned change to one file.
#[derive(Debug)]
pub(crate) struct Edit {
    pub path: PathBuf,
    /// Its text now, if it exists.
    pub before: Option<String>,
    /// Its text afterwards, if it is to exist.
    pub after: Option<String>,
}

impl Edit {
    /// An edit that so far leaves the file at `path` as it is.
    pub(crate) fn of(path: PathBuf) -> Result<Self> {
        let before = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
            Ok(found) => {
                ensure!(found.is_file(), "{} is not a file: move it away", path.display());
                fs::read_to_string(&path).map(Some)
            }
        };
        let before = before.with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path, after: before.clone(), before })
    }

    /// The file's text now, which is empty if it is missing.
    pub(crate) fn text(&self) -> &str {
        self.before.as_deref().unwrap_or_default()
    }

    /// The edit that saves settings to which the hook was added.
    pub(crate) fn registering(self, after: String) -> Self {
        let after = if self.before.is_none() { after.trim_end().to_owned() + "\n" } else { after };
        Self { after: Some(after), ..self }
    }

    /// The edit that saves settings from which the hook was taken, or removes them if nothing is left.
    pub(crate) fn unregistering(self, after: String) -> Self {
        let emptied = matches!(&*after.split_whitespace().collect::<String>(), "{}" | "");
        let removable = emptied && !self.path.is_symlink();
        Self { after: (!removable).then_some(after), ..self }
    }

    /// What it does, as a verb.
    pub(crate) fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "remove",
            _ => "update",
        }
    }

    /// The change as a unified diff.
    pub(crate) fn diff(&self) -> String {
        let path = self.path.to_string_lossy();
        let old = if self.before.is_some() { &*path } else { "/dev/null" };
        let new = if self.after.is_some() { &*path } else { "/dev/null" };
        let before = self.before.as_deref().unwrap_or_default();
        let after = self.after.as_deref().unwrap_or_default();
        similar::TextDiff::from_lines(before, after).unified_diff().header(old, new).to_string()
    }

    pub(crate) fn apply(&self) -> Result<()> {
        let done = match &self.after {
            Some(text) => {
                let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
                save(&resolve(&self.path), text, mode)
            }
            None => fs::remove_file(&self.path).map(|()| remove_empty_parents(&self.path)),
        };
        done.with_context(|| format!("cannot {} {}", self.action(), self.path.display()))
    }
}

/// Removes the directories that a removed file leaves empty: up to the client's hidden one, where
/// that is near, or else only the first.
fn remove_empty_parents(file: &Path) {
    let is_hidden = |dir: &Path| dir.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
    let above = || file.ancestors().skip(1);
    let levels = above().take(3).position(is_hidden).map_or(1, |index| index + 1);
    let _ = above().take(levels).try_for_each(fs::remove_dir);
}
