//! Gives each write its call and its verdict.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::Correlator;
use super::calls::{Binding, KnownCall, OpenCall, WriterRole};
use super::declared::{changed_paths, contains};
use super::tree::{ClientState, Helper, ProcessRole, SubtreeKind};
use crate::clients;
use crate::policies::TableAnswer;
use crate::records::{self, Op, ToolKind, Verdict, Write};
use crate::sys::{BytePath, ProcessId};

/// The hooks of one event start within this time of each other.
const MAX_HOOK_START_SKEW: SignedDuration = SignedDuration::from_millis(250);

/// What accounts for a write.
pub(crate) enum Attribution {
    /// This call made it.
    Call(Binding),
    Bookkeeping,
    /// No allowed call accounts for it.
    Unexplained,
    /// No call accounts for it, but it may be the user's own `!cmd`.
    User,
    /// The records that would tell are missing.
    Unknown,
    /// No hook reports this process's calls.
    Unchecked,
}

impl Attribution {
    pub(crate) fn call(&self) -> Option<&Arc<KnownCall>> {
        if let Self::Call(binding) = self { Some(&binding.known) } else { None }
    }

    /// Fills in the write's call, verdict and certainty.
    pub(crate) fn apply(&self, write: &mut Write) {
        write.certain = !write.doubtful_path && !matches!(self, Self::Unknown);
        (write.call, write.agent) = (None, None);
        write.candidates.clear();
        write.verdict = match self {
            Self::Call(Binding { known, candidates }) => {
                write.call = Some(known.id().clone());
                write.agent.clone_from(&known.call.agent);
                if let Some(candidates) = candidates {
                    write.certain = false;
                    write.candidates.extend_from_slice(candidates);
                }
                if known.paths.covers(write) { Verdict::Declared } else { Verdict::Implied }
            }
            Self::Bookkeeping => Verdict::Bookkeeping,
            Self::Unexplained | Self::User | Self::Unknown => Verdict::Unexplained,
            Self::Unchecked => Verdict::Unchecked,
        };
    }
}

impl Correlator {
    pub(super) fn attribute(&mut self, write: &Write, time: Timestamp) -> Attribution {
        let Some(node) = self.tree.get(write.pid) else { return self.by_unrecorded(write, time) };
        let id = node.lineage.id;
        let head = match node.role {
            ProcessRole::NoClient => return self.without_client(write, id, time),
            ProcessRole::Client => return self.by_client(write, id, id.pid, time),
            ProcessRole::InSubtree(head) => head,
        };
        let Some(subtree) = self.tree.subtree(head) else { return Attribution::Unknown };
        let (client, since) = (subtree.client, subtree.since);
        match subtree.kind.clone() {
            SubtreeKind::Call(binding) => Attribution::Call(binding),
            SubtreeKind::Fork => self.by_client(write, head, client, time),
            _ if !self.expects_hook(client) => Attribution::Unchecked,
            SubtreeKind::Unannounced if self.is_silent(client) => Attribution::Unexplained,
            SubtreeKind::Unannounced => Attribution::User,
            SubtreeKind::Lost => Attribution::Unknown,
            SubtreeKind::Sandbox => self.by_sandbox(write, since, time),
            SubtreeKind::Helper(helper) => self.by_helper(write, head, helper, client, since, time),
        }
    }

    /// A write by the client process itself.
    fn by_client(
        &mut self,
        write: &Write,
        id: ProcessId,
        client: u32,
        time: Timestamp,
    ) -> Attribution {
        if let Some(binding) = self.calls.declaring(write, WriterRole::Client(id)) {
            return Attribution::Call(binding);
        }
        if !self.expects_hook(client) {
            return Attribution::Unchecked;
        }
        if !self.changes_project(write, time) || self.sets_itself_up(write, client, time) {
            return Attribution::Bookkeeping;
        }
        // A subagent's call is open all the while that it works, and explains nothing.
        let may_write = |open: &OpenCall| match open.known.kind {
            ToolKind::Mcp => true,
            ToolKind::Other => !clients::starts_subagent(&open.known.call.tool),
            ToolKind::File | ToolKind::Shell | ToolKind::Read => false,
        };
        self.calls.guess(time, may_write).map_or(Attribution::Unexplained, Attribution::Call)
    }

    /// Whether a client's allowed write saves its settings, prepares its sandbox or fills a worktree.
    fn sets_itself_up(&self, write: &Write, client: u32, time: Timestamp) -> bool {
        let kind = self.tree.clients.get(&client).and_then(|state| state.kind);
        let placeholders = kind.map_or(&[][..], |it| clients::adapter(it).files.placeholders);
        let is_its_own = |path: &BytePath| {
            let answer = self.table.answer(path.as_bytes(), write.op.effect(), time);
            let is_new = write.created || write.op == Op::Mkdir;
            let is_placeholder = placeholders.contains(&path.base_name());
            answer.allowed_for_client
                && (self.rules.is_client_settings(path)
                    || is_new && answer.helpers.contains(records::Helper::Git)
                    || is_placeholder && matches!(write.op, Op::Open | Op::Mkdir))
        };
        self.tree.is_client(client) && changed_paths(write).all(is_its_own)
    }

    /// A write in a sandbox whose tool shell has not started, or has a command that no call has.
    fn by_sandbox(&mut self, write: &Write, since: Timestamp, time: Timestamp) -> Attribution {
        if !self.changes_project(write, time) {
            return Attribution::Bookkeeping;
        }
        let awaited = |open: &OpenCall| open.awaits_shell() && open.known.time < since;
        self.calls.guess(since, awaited).map_or(Attribution::User, Attribution::Call)
    }

    /// A write by a child of the client that is not a tool shell: a hook, an MCP server, git or a
    /// formatter. It is bookkeeping unless an open call explains it, or it changes the project and
    /// the helper may be an MCP server or an unrecognised tool shell.
    fn by_helper(
        &mut self,
        write: &Write,
        head: ProcessId,
        helper: Helper,
        client: u32,
        since: Timestamp,
        time: Timestamp,
    ) -> Attribution {
        if helper.git {
            return Attribution::Bookkeeping;
        }
        if let Some(binding) = self.calls.declaring(write, WriterRole::Child(head)) {
            return Attribution::Call(binding);
        }
        if helper.hook {
            return Attribution::Bookkeeping;
        }
        let is_served_mcp_call = |open: &OpenCall| {
            // A script that started about when the call did is one of that call's hooks.
            let its_hook =
                helper.script && open.known.time.duration_since(since) < MAX_HOOK_START_SKEW;
            open.known.kind == ToolKind::Mcp && !its_hook
        };
        if let Some(binding) = self.calls.choose(is_served_mcp_call) {
            if let Some(subtree) = self.tree.subtree(head) {
                subtree.kind = SubtreeKind::Helper(Helper { server: true, ..helper });
            }
            return Attribution::Call(binding);
        }
        let state = self.tree.clients.get(&client);
        let known_client = state.is_none_or(ClientState::is_client);
        // Until one of the client's shells has been recognised, this may be one in a new format.
        let may_be_tool = helper.during_call && state.is_some_and(|state| !state.wraps_commands);
        let suspect = helper.server || !(known_client || helper.script || helper.during_call);
        if !(may_be_tool || suspect) || !self.changes_project(write, time) {
            return Attribution::Bookkeeping;
        }
        let awaited = |open: &OpenCall| open.awaits_shell() && open.known.time < since;
        if may_be_tool && let Some(binding) = self.calls.guess(since, awaited) {
            return Attribution::Call(binding);
        }
        // Servers keep their caches and logs in hidden directories of the project.
        let inside = write.path.as_bytes().get(self.rules.root.as_bytes().len()..);
        let own_state = inside.is_some_and(|inside| inside.starts_with(b"/."));
        if suspect && !own_state && (helper.server || !self.calls.recently_declared(write)) {
            return Attribution::Unexplained;
        }
        Attribution::Bookkeeping
    }

    /// A write by a process with no client above it.
    fn without_client(&mut self, write: &Write, id: ProcessId, time: Timestamp) -> Attribution {
        if self.last_hook_message.is_none() && !self.foreign_hook {
            return Attribution::Unchecked;
        }
        if let Some(binding) = self.calls.declaring(write, WriterRole::NoClient(id, time)) {
            return Attribution::Call(binding);
        }
        let may_be_running = |open: &OpenCall| {
            open.sender_unknown && (open.awaits_shell() || open.known.kind == ToolKind::Mcp)
        };
        let declares_path =
            |open: &OpenCall| may_be_running(open) && open.known.paths.covers(write);
        match self
            .calls
            .guess_latest(time, declares_path)
            .or_else(|| self.calls.guess_latest(time, may_be_running))
        {
            Some(binding) => Attribution::Call(binding),
            None if self.tree.clients.is_empty() && !self.changes_project(write, time) => {
                Attribution::Bookkeeping
            }
            None => Attribution::Unexplained,
        }
    }

    /// A write by a process of which there is no record. Offline, its own `call` is then believed.
    fn by_unrecorded(&mut self, write: &Write, time: Timestamp) -> Attribution {
        let id = ProcessId { pid: write.pid, start: 0 };
        if let Some(known) = write.call.as_deref().and_then(|call| self.calls.get(call)).cloned() {
            self.calls.declaring(write, WriterRole::Client(id));
            let candidates = (!write.candidates.is_empty()).then(|| write.candidates[..].into());
            return Attribution::Call(Binding { known, candidates });
        }
        if self.sees_processes {
            return if self.last_hook_message.is_some() {
                Attribution::Unknown
            } else {
                Attribution::Unchecked
            };
        }
        match write.verdict {
            Verdict::Bookkeeping => Attribution::Bookkeeping,
            _ if write.call.is_some() => Attribution::Unexplained,
            _ => self.without_client(write, id, time),
        }
    }

    /// Whether `write` is more than a client might do for itself: it is forbidden, or it changes
    /// the root anywhere but in git's or the client's own files.
    fn changes_project(&self, write: &Write, time: Timestamp) -> bool {
        let own_directory = write.op == Op::Mkdir
            && clients::all().any(|adapter| write.path.ends_with(adapter.paths.dir));
        let matters =
            |path: &BytePath| match self.table.answer(path.as_bytes(), write.op.effect(), time) {
                answer if self.own_change(write, answer, time).is_some() => false,
                TableAnswer { allowed_for_client: false, .. } => {
                    self.why_harmless(write, path, time).is_none()
                }
                // A settings file, which only the client may save.
                TableAnswer { allowed: false, .. } | TableAnswer { bookkeeping: true, .. } => false,
                _ => self.in_root(path) && !own_directory && !contains(path.as_bytes(), "/.git/"),
            };
        !write.private && changed_paths(write).any(matters)
    }
}
