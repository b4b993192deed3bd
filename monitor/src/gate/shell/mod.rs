//! Finds what a shell command would change, without running it.
#![allow(unused_variables, missing_docs)]

use std::path::{Path, PathBuf};

use monitor_common::Effect;

/// One path that a command can be seen to change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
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
}

/// What a command would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Analysis {
    pub changes: Vec<Change>,
    /// Some part could not be seen into.
    pub opaque: bool,
    /// The arguments of each `agentwatch` command that it runs, through any wrappers.
    pub agentwatch: Vec<Vec<String>>,
}

/// The command is past a stated limit of size or nesting. The text names the limit and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TooComplex(pub String);

/// Analyses `command` as bash would run it in `cwd`. `variable` reads the environment.
pub fn analyse(
    command: &str,
    cwd: &Path,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Analysis, TooComplex> {
    unimplemented!()
}

/// The paths that a Codex `apply_patch` text changes.
pub fn patch_changes(patch: &str, cwd: &Path) -> Vec<Change> {
    unimplemented!()
}
