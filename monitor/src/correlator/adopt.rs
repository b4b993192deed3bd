//! Gives helpers their roles where the kernel programs could not: to those that started before the
//! programs knew their client, as at an attach.

use jiff::Timestamp;

use super::rights::is_named_git;
use super::tree::{ProcessRole, SubtreeKind};
use super::{Action, Correlator, Output};
use crate::clients::identity::INTERPRETERS;
use crate::policies::listed_helper;
use crate::records::{Effect, Helper, Process, ProcessEvent};
use crate::shell::SHELLS;
use crate::sys::BytePath;

impl Correlator {
    /// Whether process `pid` is a client's child that has executed nothing yet.
    pub(super) fn is_copy_of_client(&self, pid: u32) -> bool {
        let is_head = |role| matches!(role, ProcessRole::InSubtree(head) if head.pid == pid);
        self.tree.get(pid).is_some_and(|it| is_head(it.role))
            && self.tree.subtree_of(pid).is_some_and(|it| matches!(it.kind, SubtreeKind::Fork))
    }

    /// Has the programs told of a process that is beneath a client without their knowing.
    /// `first_args` are those of the first program that it is known to run. One that `is_new` has had no
    /// record before this.
    pub(super) fn adopt(
        &mut self,
        process: &Process,
        first_args: Option<&[BytePath]>,
        is_new: bool,
        time: Timestamp,
        out: &mut Output,
    ) {
        let Some(node) = self.tree.get(process.id.pid) else { return };
        let ProcessRole::InSubtree(head) = node.role else { return };
        let (before, is_known) = (node.adopted_as, process.subtree.is_some());
        let given = match first_args.filter(|_| process.id == head) {
            _ if is_known => before,
            Some(args) => self.helper_for(head.pid, args, time),
            None if process.event == ProcessEvent::Exec && !is_new => before,
            None => self.tree.get(process.ppid).and_then(|parent| parent.adopted_as),
        };
        // As in the programs, the id of a tool call ends any role, and another program ends git's.
        let goes_on = |&helper: &Helper| {
            process.call.is_none() && (helper != Helper::Git || is_named_git(&node.lineage.exe))
        };
        let helper = given.filter(goes_on);
        if !is_known && (helper != before || process.event == ProcessEvent::Seen) {
            out.actions.push(Action::Adopt { process: process.id, head, helper });
        }
        if let Some(node) = self.tree.get_mut(process.id.pid) {
            node.adopted_as = helper;
        }
    }

    /// What the programs would have taken the head `pid` for, had they seen it start.
    fn helper_for(&self, pid: u32, args: &[BytePath], time: Timestamp) -> Option<Helper> {
        let subtree = self.tree.subtree_of(pid).filter(|it| self.tree.is_client(it.client))?;
        if !matches!(subtree.kind, SubtreeKind::Helper(_) | SubtreeKind::Lost) {
            return None;
        }
        let known = &self.rules.helpers;
        let program = self.installed_script(args, time).or(args.first())?;
        let listed = listed_helper(known, program, args)
            .filter(|&it| it != Helper::Starting && it != Helper::Sandbox);
        // `npx` replaces its arguments with a title. If the project has no servers, such a program
        // that runs on beneath a newly attached client is the user's.
        let is_retitled = args[0].as_bytes().starts_with(b"npm exec ");
        let is_users =
            is_retitled && !self.in_place && self.last_loss.is_none() && !known.project_servers;
        listed.or(is_users.then_some(Helper::User))
    }

    /// The programs know a script by its own name, and its arguments start with its interpreter's.
    /// So that a project cannot pass its own for `xdg-mime`, the session must be unable to write it.
    fn installed_script<'a>(&self, args: &'a [BytePath], time: Timestamp) -> Option<&'a BytePath> {
        let [interpreter, script, ..] = args else { return None };
        let name = interpreter.base_name();
        let is_interpreted = SHELLS.contains(&name) || INTERPRETERS.contains(&name);
        let is_installed = script.is_absolute()
            && !script.iter().any(|part| part == "..")
            && !self.table.allows(script.as_bytes(), Effect::Content, false, time);
        (is_interpreted && is_installed).then_some(script)
    }
}
