//! Finds what a shell command would change, without running it.
//!
//! `syntax` parses the command. `interpret` then follows it as bash would, over a `tree` that shows
//! the disk as the command has left it so far. `tools` and `git` know what each program changes.
//! Text that only running the command could tell holds the character `UNKNOWN`, and a change to
//! such a path makes the analysis opaque.

mod git;
mod interpret;
mod options;
mod patch;
mod pattern;
mod quoting;
mod syntax;
#[cfg(test)]
mod tests;
mod tools;
mod tree;

use std::path::{Path, PathBuf};

use monitor_common::Effect;

use interpret::Shell;

pub(crate) use quoting::{quote, split_unquoted};

/// The names of shells.
pub(crate) const SHELLS: [&str; 9] =
    ["bash", "sh", "dash", "zsh", "ash", "ksh", "mksh", "fish", "busybox"];

/// The longest command that is analysed, in bytes. Linux passes at most half of it to `bash -c`.
pub(crate) const MAX_COMMAND: usize = 256 * 1024;

/// How deeply groups, loops, substitutions and shells may nest.
pub(crate) const MAX_NESTING: usize = 32;

/// Stands for any text that cannot be known. No argument or path can hold this character.
const UNKNOWN: &str = "\0";

fn is_known(text: &str) -> bool {
    !text.contains('\0')
}

/// Whether `name` is one of the blank-separated `names`.
fn is_among(name: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|other| other == name)
}

/// One path that a command can be seen to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Change {
    /// Absolute and canonical. The last component is followed only if the tool would follow it.
    pub path: PathBuf,
    /// The source of a new hard link counts as `Content`.
    pub effect: Effect,
    /// It reaches everything beneath the path, as `rm -r`, `chmod -R` and `mv` do.
    pub recursive: bool,
    /// What makes it, for messages: `sed -i`, `git merge`, `>`.
    pub by: String,
    /// git makes it, as part of an operation that must be refused whole.
    pub git: bool,
    /// git makes it while it clears untracked files away, whatever they are.
    pub sweep: bool,
}

/// What a command would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Analysis {
    /// In the order in which they would happen, each once.
    pub changes: Vec<Change>,
    /// `DIR/*` for each name that is known only as far as its directory.
    pub partly_known: Vec<Change>,
    /// Some part could not be seen into.
    pub opaque: bool,
    /// The arguments of each `agentwatch` command that it runs, through any wrappers.
    pub agentwatch: Vec<Vec<String>>,
}

/// The command is past a stated limit of size or nesting. The text names the limit and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub(crate) struct TooComplex(pub String);

impl TooComplex {
    fn nesting() -> Self {
        Self(format!(
            "the command nests more than {MAX_NESTING} levels deep; split it into simpler commands"
        ))
    }
}

/// Analyses `command` as bash would run it in `cwd`. `variable` reads the environment.
pub(crate) fn analyse(
    command: &str,
    cwd: &Path,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Analysis, TooComplex> {
    if command.len() > MAX_COMMAND {
        return Err(TooComplex(format!(
            "the command is longer than {} KiB; split it, or write long text with a file tool",
            MAX_COMMAND / 1024
        )));
    }
    let mut shell = Shell::new(cwd, variable);
    shell.script(command);
    shell.finish()
}

/// The paths that the text of an `apply_patch` call changes.
pub(crate) fn patch_changes(patch: &str, cwd: &Path) -> Result<Vec<Change>, TooComplex> {
    let mut shell = Shell::new(cwd, &|_| None);
    shell.apply_patch_text(patch);
    Ok(shell.finish()?.changes)
}
