//! Who has a client's rights, or a helper's. The kernel programs go by a process's name and
//! arguments alone, so a change that they let through is checked here against its place in the tree.

use jiff::Timestamp;

use super::tree::SubtreeKind;
use super::{ChangeStatus, Correlator};
use crate::policies::TableAnswer;
use crate::records::{Effect, Helper, Op, Write};
use crate::sys::BytePath;

const MAX_NEW_GITS: usize = 64;

impl Correlator {
    /// How the change counts, if the writer may make it because of what it is.
    pub(super) fn own_change(
        &self,
        write: &Write,
        answer: TableAnswer,
        time: Timestamp,
    ) -> Option<ChangeStatus> {
        if self.tree.is_client(write.pid) {
            let tidies = write.op == Op::Unlink && answer.helpers.contains(Helper::Sandbox);
            let is_own = answer.allowed_for_client && !answer.allowed;
            return (is_own || tidies).then_some(ChangeStatus::ClientSaved);
        }
        let helper = write.helper.filter(|&helper| answer.helpers.contains(helper))?;
        // A helper may outlive its client, and only a client's child is given such a role.
        let fits = match (helper, &self.tree.subtree_of(write.pid)?.kind) {
            (Helper::Starting, _) | (_, SubtreeKind::Call(_) | SubtreeKind::Unannounced) => false,
            // The client finds these on its `PATH`, where a tool call may have put another.
            (Helper::Git | Helper::Sandbox, _) => {
                !self.table.allows(write.exe.as_bytes(), Effect::Content, false, time)
            }
            _ => true,
        };
        fits.then_some(ChangeStatus::Granted)
    }

    /// Whether the writer runs a git that the session has not put there itself.
    pub(super) fn runs_git(&self, write: &Write) -> bool {
        // The program of a process is unknown if its exec was lost and it has gone.
        write.exe.as_bytes().is_empty()
            || is_named_git(&write.exe) && !self.new_gits.contains(&write.exe)
    }

    /// Remembers a file with git's name that `write` has made, changed or moved.
    pub(super) fn note_new_git(&mut self, write: &Write) {
        let path = write.to.as_ref().unwrap_or(&write.path);
        for git in self.new_gits.iter_mut().filter(|_| write.op == Op::Rename) {
            if let Some(rest) = git.strip_prefix(&write.path).ok().filter(|_| *git != write.path) {
                *git = path.join(rest).into();
            }
        }
        if matches!(write.op, Op::Open | Op::Rename | Op::Link) && is_named_git(path) {
            if self.new_gits.len() == MAX_NEW_GITS {
                self.new_gits.pop_front();
            }
            self.new_gits.push_back(path.clone());
        }
    }
}

/// The same test as the kernel programs make.
pub(super) fn is_named_git(path: &BytePath) -> bool {
    let name = path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name == b"git" || name.starts_with(b"git-")
}
