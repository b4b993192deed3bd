//! Handles the hook's messages. One sent from inside a tool call could be forged, and is ignored.

use jiff::Timestamp;

use super::tree::{Helper, ProcessRole, SubtreeKind};
use super::{Action, Correlator, Message, Output, wording};
use crate::clients;
use crate::records::{Body, Call, CallEnd, Class, Decision, Effect, Opening, ToolKind};

/// Who sent a hook message.
#[derive(Clone, Copy, PartialEq)]
enum Sender {
    /// A hook of the client with this pid.
    Hook(u32),
    /// A process that is not on record, as with another team's hook.
    Unknown,
    /// A process inside a tool call.
    Tool,
}

impl Correlator {
    pub(super) fn handle_hook_message(
        &mut self,
        body: &mut Body,
        time: Timestamp,
        out: &mut Output,
    ) -> Message {
        let pid = match body {
            Body::Call(call) => call.pid,
            Body::CallEnd(end) => end.pid,
            Body::Hook(hook) => hook.pid,
            _ => None,
        };
        let sender = pid.map_or(Sender::Unknown, |pid| self.sender(pid, time, out));
        if sender == Sender::Tool {
            return Message::Forged;
        }
        self.last_hook_message = Some(time);
        for (&client, state) in &mut self.tree.clients {
            if sender == Sender::Hook(client) || sender == Sender::Unknown {
                state.messages += 1;
                state.silent_shells = 0;
            }
        }
        match body {
            Body::Call(call) if !self.stream.replay && self.calls.is_repeat(call) => {
                return Message::Repeat;
            }
            Body::CallEnd(end) if !self.stream.replay && self.calls.is_repeated_end(&end.call) => {
                return Message::Repeat;
            }
            Body::Call(call) => {
                self.check_openings(call, sender, time);
                self.calls.begin(call, time, sender == Sender::Unknown);
                self.note_handoffs_in(call, time);
                if !call.opens.is_empty() {
                    out.actions.push(Action::Expect(call.call.clone(), call.opens.clone()));
                }
            }
            Body::CallEnd(end) => self.end_call(end, time),
            Body::Hook(hook) if clients::ends_turn(&hook.event) => self.calls.end_turn(),
            _ => {}
        }
        Message::New
    }

    /// Keeps only the openings of protected files. Any program that runs the hook could claim some, so
    /// one that is no client gets them only where it could as well open a sentinel.
    fn check_openings(&self, call: &mut Call, sender: Sender, time: Timestamp) {
        let is_client = matches!(sender, Sender::Hook(pid) if self.tree.is_client(pid));
        let is_believed =
            call.decision == Decision::Allow && (is_client || !self.rules.user_activates);
        call.opens.retain(|Opening { path, upstream, .. }| {
            let class = self.table.answer(path.as_bytes(), Effect::Content, time).class;
            is_believed
                && class == Class::Protected
                && self.in_root(path)
                && (upstream.is_empty() || self.rules.git_upstream)
        });
    }

    fn sender(&mut self, pid: u32, time: Timestamp, out: &mut Output) -> Sender {
        // A tool call can cause the loss that hides where its process came from.
        let may_be_hidden = self.tree.is_incomplete && !self.stream.replay;
        match self.tree.get(pid).map(|node| node.role) {
            None if may_be_hidden => Sender::Tool,
            None => Sender::Unknown,
            Some(ProcessRole::Client) => Sender::Hook(pid),
            Some(ProcessRole::NoClient) => {
                self.mark_client_above(pid, time, out).map_or(Sender::Unknown, Sender::Hook)
            }
            Some(ProcessRole::InSubtree(head)) => {
                let Some(subtree) = self.tree.subtree(head) else { return Sender::Unknown };
                match &mut subtree.kind {
                    SubtreeKind::Call(_)
                    | SubtreeKind::Unannounced
                    | SubtreeKind::Sandbox
                    | SubtreeKind::Helper(Helper { server: true, .. }) => {
                        return Sender::Tool;
                    }
                    SubtreeKind::Lost if may_be_hidden => return Sender::Tool,
                    SubtreeKind::Helper(helper) => helper.hook = true,
                    SubtreeKind::Fork | SubtreeKind::Lost => {}
                }
                Sender::Hook(subtree.client)
            }
        }
    }

    fn end_call(&mut self, end: &mut CallEnd, time: Timestamp) {
        let Some(open) = self.calls.end(&end.call) else { return };
        let known = &open.known;
        end.call = known.id().clone();
        if !end.failed {
            self.check_shell_ran(&open, time);
        }
        let claimed = end.changed && !end.failed && known.kind == ToolKind::File;
        let record_is_complete =
            self.last_loss.max(self.last_doubtful_write).is_none_or(|doubt| doubt < known.time);
        if claimed && record_is_complete && !open.started && !known.call.paths.is_empty() {
            self.alerts.raise(time, wording::unconfirmed_call(&known.call), 1);
        }
    }
}
