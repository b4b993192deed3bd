//! What a tool call says that it will change.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::payload::Payload;
use crate::records::Effect;
use crate::shell::{self, Analysis, Change, TooComplex};
use crate::sys::path::{resolve, tidy};

/// Why it cannot be told what a tool call will change.
#[derive(Debug, thiserror::Error)]
pub(crate) enum IntentError {
    #[error(transparent)]
    TooComplex(#[from] TooComplex),
    #[error("it has no {0}")]
    Missing(&'static str),
    #[error("it has no working directory")]
    NoDirectory(#[source] io::Error),
}

/// What a tool call says that it will change.
#[derive(Debug, Default)]
pub(crate) struct Intent {
    /// What it can be seen to do.
    pub seen: Analysis,
    /// Other ways to read its paths. They count only where they are protected or locked.
    pub possible: Vec<Change>,
}

impl Intent {
    /// What the shell command would change, run in `cwd` with this process's environment.
    pub(crate) fn command(command: &str, cwd: &Path) -> Result<Self, IntentError> {
        Self::command_in(None, command, cwd)
    }

    /// The same, run by `shell` if that is given, and otherwise by the user's.
    pub(crate) fn command_in(
        shell: Option<String>,
        command: &str,
        cwd: &Path,
    ) -> Result<Self, IntentError> {
        let chosen =
            |name: &str| shell.clone().filter(|shell| name == "SHELL" && !shell.is_empty());
        let seen =
            shell::analyse(command, cwd, &|name| chosen(name).or_else(|| env::var(name).ok()))?;
        Ok(Self { possible: seen.partly_known.clone(), seen })
    }

    /// A tool that makes `changes`.
    pub(crate) fn changes(changes: Vec<Change>) -> Self {
        Self { seen: Analysis { changes, ..Analysis::default() }, possible: Vec::new() }
    }

    /// The tool `by` writes the file at `path`, which is absolute.
    pub(crate) fn write(path: &Path, by: &str) -> Self {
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
    pub(crate) fn only_reads(&self) -> bool {
        self.seen.changes.is_empty() && self.possible.is_empty() && !self.seen.opaque
    }
}

/// The change that the tool `by` makes to the absolute `path`.
pub(crate) fn change(path: &Path, effect: Effect, by: &str) -> Change {
    let entry = effect == Effect::Entry;
    let path = match path.parent().zip(path.file_name()) {
        Some((dir, name)) if entry => resolve(dir).join(name),
        _ => resolve(path),
    };
    Change { path, effect, recursive: entry, by: by.into(), git: false, sweep: false }
}

/// The `command` argument of a shell or patch tool.
pub(crate) fn command_argument(payload: &Payload) -> Result<&str, IntentError> {
    payload.argument("command").ok_or(IntentError::Missing("`command` text"))
}

/// The argument that names the file which a file tool writes.
pub(crate) fn file_argument(payload: &Payload) -> Result<&str, IntentError> {
    let mut given = ["file_path", "notebook_path", "path"].into_iter();
    let path = given.find_map(|key| payload.argument(key).filter(|path| !path.is_empty()));
    path.ok_or(IntentError::Missing("`file_path`"))
}

/// The path that a tool's argument names, with `~` for the home directory as the clients have it.
pub(crate) fn locate(argument: &str, cwd: &Path) -> PathBuf {
    match (argument.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => cwd.join(argument),
    }
}
