//! Finds what a shell command would change, without running it.
//!
//! `syntax` parses the command. `interpret` then follows it as bash would, over a `tree` that shows
//! the disk as the command has left it so far. `tools` and `git` know what each program changes.
//! Text that only running the command could tell holds the character `UNKNOWN`. A change to such a
//! path makes the analysis opaque, which means that its list of changes may be incomplete.

mod analysis;
mod escapes;
mod git;
mod interpret;
mod limits;
mod options;
mod patch;
mod pattern;
mod quoting;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tools;
mod tree;

use std::path::Path;

pub(crate) use analysis::{Analysis, Change};
use interpret::Shell;
pub(crate) use limits::{MAX_COMMAND, MAX_NESTING, TooComplex};

pub(crate) use quoting::{quote, split_unquoted};

/// The names of shells.
pub(crate) const SHELLS: [&str; 9] =
    ["bash", "sh", "dash", "zsh", "ash", "ksh", "mksh", "fish", "busybox"];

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
