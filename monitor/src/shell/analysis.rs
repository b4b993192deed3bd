//! The result of analysing a command.

use std::path::PathBuf;

use monitor_common::Effect;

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
    /// `DIR/*` for each path that is known only as far as its directory.
    pub partly_known: Vec<Change>,
    /// Some part could not be analysed, so `changes` may be incomplete.
    pub opaque: bool,
    /// The arguments of each `agentwatch` command that it runs, through any wrappers.
    pub agentwatch: Vec<Vec<String>>,
}
