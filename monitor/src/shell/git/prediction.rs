//! The state that the predictions for all git subcommands share.

use std::path::PathBuf;

use super::history::GitHistory;
use super::repository::ReadOnlyRepository;

/// Paths relative to the top of the work tree. `None` if they cannot be known.
pub(super) type ChangedFiles = Option<Vec<PathBuf>>;

/// One git command being predicted.
pub(super) struct Prediction {
    pub(super) repository: ReadOnlyRepository,
    pub(super) history: GitHistory,
}

impl Prediction {
    /// The commit that `revision` will name by the time the command runs.
    pub(super) fn commit(&self, revision: &str) -> Option<String> {
        let revision = if revision == "-" { "@{-1}" } else { revision };
        let made = self.history.refs.iter().rfind(|(name, _)| name == revision);
        let revision = made.map_or(revision, |(_, target)| target);
        let steps = revision.strip_prefix("HEAD").or(revision.strip_prefix('@'));
        let Some(steps) = steps.filter(|it| it.is_empty() || it.starts_with(['~', '^'])) else {
            return self.repository.commit(revision);
        };
        let head = self.history.head.as_deref().unwrap_or("HEAD");
        if self.history.commits == 0 {
            return self.repository.commit(&format!("{head}{steps}"));
        }
        let back = steps.strip_prefix('~').and_then(|count| count.parse().ok());
        let back: usize =
            back.or(steps.chars().all(|c| "~^".contains(c)).then_some(steps.len()))?;
        self.repository.commit(&format!("{head}~{}", back.saturating_sub(self.history.commits)))
    }

    /// Moves HEAD, and gives the files that a checkout changes on the way.
    pub(super) fn move_to(&mut self, target: String, discards: bool) -> ChangedFiles {
        let files = match discards && !self.history.staged_or_stashed && self.history.head.is_none()
        {
            true => self.repository.differing(Some(&target), &[], &[]),
            false => self.repository.between(&[&self.commit("HEAD")?, &target]),
        };
        (self.history.head, self.history.commits) = (Some(target), 0);
        files
    }
}
