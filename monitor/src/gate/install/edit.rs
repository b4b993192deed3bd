//! A planned change to one file, which can be shown or made.

use std::fs::{self, File, Permissions};
use std::io::{self, Write as _};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use crate::policy::resolve;

/// A planned change to one file.
#[derive(Debug)]
pub struct Edit {
    /// The file.
    pub path: PathBuf,
    /// Its text now, if it exists.
    pub before: Option<String>,
    /// Its text afterwards, if it is to exist.
    pub after: Option<String>,
}

impl Edit {
    /// An edit that so far leaves the file at `path` as it is.
    pub fn of(path: PathBuf) -> Result<Self> {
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

    /// What it does, as a verb.
    pub fn action(&self) -> &'static str {
        match (&self.before, &self.after) {
            (None, _) => "create",
            (_, None) => "remove",
            _ => "update",
        }
    }

    /// The change as a unified diff.
    pub fn diff(&self) -> String {
        let path = self.path.to_string_lossy();
        let [(before, old), (after, new)] = [&self.before, &self.after]
            .map(|text| text.as_deref().map_or(("", "/dev/null"), |text| (text, &*path)));
        similar::TextDiff::from_lines(before, after).unified_diff().header(old, new).to_string()
    }

    /// Makes the change.
    pub fn apply(&self) -> Result<()> {
        let done = match &self.after {
            Some(text) => {
                let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
                save(&resolve(&self.path), text, mode)
            }
            None => fs::remove_file(&self.path).map(|()| prune(&self.path)),
        };
        done.with_context(|| format!("cannot {} {}", self.action(), self.path.display()))
    }
}

/// Removes the directories that a removed file leaves empty: up to the client's hidden one, where
/// that is near, or else only the first.
fn prune(file: &Path) {
    let is_hidden = |dir: &Path| dir.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
    let above = || file.ancestors().skip(1);
    let levels = above().take(3).position(is_hidden).map_or(1, |index| index + 1);
    let _ = above().take(levels).try_for_each(fs::remove_dir);
}

/// Makes the directory of `file`, and locks it until the result is dropped: of two commands that
/// read the file and save it again, neither then loses what the other added.
pub fn take_turn(file: &Path) -> io::Result<File> {
    let dir = file.parent().unwrap_or(file);
    fs::create_dir_all(dir)?;
    let dir = File::open(dir)?;
    dir.lock()?;
    Ok(dir)
}

/// Replaces the file in one step, since a running client may read it at any moment. It keeps its
/// owner and mode; a new one gets `mode`.
pub fn save(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    path.parent().map(fs::create_dir_all).transpose()?;
    let temporary = path.with_added_extension(format!("tmp.{}", std::process::id()));
    let mut file = File::create_new(&temporary)?;
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        // Only root can give a file away, and only root needs to.
        let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
    }
    file.set_permissions(Permissions::from_mode(old.map_or(mode, |old| old.mode())))
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}
