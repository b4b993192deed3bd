//! The result of analysing a command.

use std::path::PathBuf;

use monitor_common::Effect;
use rustc_hash::FxHashSet;

use super::git::GitOutcomes;
use super::handoff::Handoff;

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
    /// `DIR/*` for each path that is known only as far as its directory, what the command would
    /// change only if another shell than the expected one ran it, and what its inline programs name.
    pub partly_known: Vec<Change>,
    /// Some part could not be analysed, so `changes` may be incomplete.
    pub opaque: bool,
    /// The arguments of each `agentwatch` command that it runs, through any wrappers.
    pub agentwatch: Vec<Vec<String>>,
    pub git: GitOutcomes,
    pub handoffs: Vec<Handoff>,
}

impl Analysis {
    /// Adds, as changes that are only possible, those that another shell would make.
    pub(super) fn add_other_reading(&mut self, other: Self) {
        let key = |change: &Change| (change.path.clone(), change.effect, change.recursive);
        let known: FxHashSet<_> = self.changes.iter().map(key).collect();
        for change in other.changes {
            // Bash would take zsh's `>!` and `$file:t` for parts of a new file's name.
            let name = change.path.file_name().unwrap_or_default().to_string_lossy();
            let is_misread = (name == "!" || name.contains(':')) && !change.path.exists();
            if !known.contains(&key(&change)) && !is_misread {
                self.opaque = true;
                self.partly_known.push(change);
            }
        }
        self.handoffs.extend(other.handoffs);
        for arguments in other.agentwatch {
            if !self.agentwatch.contains(&arguments) {
                self.agentwatch.push(arguments);
            }
        }
    }
}
