//! What a tool call says that it will change.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::shell::{self, Analysis, Change};
use crate::policy::{Effect, resolve, tidy};

/// What a tool call says that it will change.
#[derive(Debug, Default)]
pub struct Intent {
    /// What it can be seen to do.
    pub seen: Analysis,
    /// Other ways to read its paths. They count only where they are protected or locked.
    pub possible: Vec<Change>,
}

impl Intent {
    /// What the shell command would change, run in `cwd` with this process's environment.
    pub fn command(command: &str, cwd: &Path) -> Result<Self> {
        let seen = shell::analyse(command, cwd, &|name| env::var(name).ok())?;
        Ok(Self { possible: seen.partly_known.clone(), seen })
    }

    /// A tool that makes `changes`.
    pub fn changes(changes: Vec<Change>) -> Self {
        Self { seen: Analysis { changes, ..Analysis::default() }, possible: Vec::new() }
    }

    /// The tool `by` writes the file at `path`, which is absolute.
    pub fn write(path: &Path, by: &str) -> Self {
        let mut intent = Self::changes(vec![change(path, Effect::Content, by)]);
        // Node.js removes `link/..` before the kernel can follow the link, and a save by rename may
        // replace a link instead of its target.
        let tidy = tidy(path);
        if tidy != intent.seen.changes[0].path {
            intent.possible.push(change(&tidy, Effect::Content, by));
            intent.possible.push(change(&tidy, Effect::Entry, by));
        }
        intent
    }

    /// Whether the call can be seen to change nothing at all.
    pub fn only_reads(&self) -> bool {
        self.seen.changes.is_empty() && self.possible.is_empty() && !self.seen.opaque
    }
}

/// The change that the tool `by` makes to the absolute `path`.
pub fn change(path: &Path, effect: Effect, by: &str) -> Change {
    let entry = effect == Effect::Entry;
    let path = match path.parent().zip(path.file_name()) {
        Some((dir, name)) if entry => resolve(dir).join(name),
        _ => resolve(path),
    };
    Change { path, effect, recursive: entry, by: by.into(), git: false }
}

/// The path that a tool's argument names, with `~` for the home directory as the clients have it.
pub fn locate(argument: &str, cwd: &Path) -> PathBuf {
    match (argument.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => cwd.join(argument),
    }
}
