//! Finds what a shell command would change, without running it.
//!
//! `syntax` parses the command. `interpret` then follows it as bash or zsh would, over a `tree` that
//! shows the disk as the command has left it so far. `tools` and `git` know what each program changes.
//! Text that only running the command could tell holds the character `UNKNOWN`. A change to such a
//! path makes the analysis opaque, which means that its list of changes may be incomplete.

mod analysis;
mod dialect;
mod escapes;
mod git;
mod handoff;
mod inline;
mod interpret;
mod limits;
mod options;
mod patch;
mod pattern;
mod quoting;
mod started;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod tools;
mod tree;
mod zsh_pattern;

use std::path::Path;

pub(crate) use analysis::{Analysis, Change};
use dialect::Dialect;
pub(crate) use git::{Fetched, Outcome, locates_remote, names_program};
pub(crate) use handoff::{Handoff, TmuxServer};
use interpret::Shell;
pub(crate) use limits::{MAX_COMMAND, MAX_NESTING, TooComplex};

pub(crate) use options::ToolOptions;
pub(crate) use quoting::{quote, split_unquoted};
pub(crate) use started::{Environment, Started, started};

/// The names of shells.
pub(crate) const SHELLS: [&str; 9] =
    ["bash", "sh", "dash", "zsh", "ash", "ksh", "mksh", "fish", "busybox"];

/// Analyses `command` as the shell that `SHELL` names would run it in `cwd`. `variable` reads the
/// environment.
pub(crate) fn analyse(
    command: &str,
    cwd: &Path,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Analysis, TooComplex> {
    analyse_with(command, cwd, variable, None)
}

/// The same, where a git command that fetches will get what is `fetched`.
pub(crate) fn analyse_with(
    command: &str,
    cwd: &Path,
    variable: &dyn Fn(&str) -> Option<String>,
    fetched: Option<&Fetched>,
) -> Result<Analysis, TooComplex> {
    if command.len() > MAX_COMMAND {
        return Err(TooComplex(format!(
            "the command is longer than {} KiB; split it, or write long text with a file tool",
            MAX_COMMAND / 1024
        )));
    }
    let read_as = |dialect| {
        let mut shell = Shell::new(cwd, dialect, variable);
        shell.fetched = fetched;
        shell.script(command);
        shell.finish()
    };
    let (likely, other) = Dialect::guess(variable("SHELL").as_deref());
    let mut analysis = read_as(likely)?;
    if let Some(Ok(other)) = other.filter(|_| dialect::may_matter(command)).map(read_as) {
        analysis.add_other_reading(other);
    }
    Ok(analysis)
}

/// The paths that the text of an `apply_patch` call changes.
pub(crate) fn patch_changes(patch: &str, cwd: &Path) -> Result<Vec<Change>, TooComplex> {
    let mut shell = Shell::new(cwd, Dialect::Bash, &|_| None);
    shell.apply_patch_text(patch);
    Ok(shell.finish()?.changes)
}
