//! Gives each write its call and its verdict.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::calls::{Binding, Known, Open, Writer};
use super::named::{contains, names};
use super::tree::{Helper, Place, Work};
use super::{Correlator, harmless};
use crate::gate::client::ADAPTERS;
use crate::policy::Answer;
use crate::record::{Name, Op, ProcessId, ToolKind, Verdict, Write};

/// The hooks of one event start within this time of each other.
const HOOK_SPREAD: SignedDuration = SignedDuration::from_millis(250);

/// What accounts for a write.
pub enum Account {
    /// This call made it.
    Call(Binding),
    Bookkeeping,
    /// Nothing does.
    Unexplained,
    /// No call does, but it may be the user's own `!cmd`.
    User,
    /// The records that would tell are missing.
    Unknown,
    /// No hook reports this process's calls.
    Unchecked,
}

impl Account {
    pub fn call(&self) -> Option<&Arc<Known>> {
        if let Self::Call(binding) = self { Some(&binding.call) } else { None }
    }

    /// Fills in the write's call, verdict and doubt.
    pub fn apply(&self, write: &mut Write) {
        write.certain = !write.doubtful_path && !matches!(self, Self::Unknown);
        (write.call, write.agent) = (None, None);
        write.candidates.clear();
        write.verdict = match self {
            Self::Call(Binding { call: known, candidates }) => {
                write.call = Some(known.call.call.clone());
                write.agent.clone_from(&known.call.agent);
                if let Some(candidates) = candidates {
                    write.certain = false;
                    write.candidates.extend_from_slice(candidates);
                }
                if known.paths.cover(write) { Verdict::Declared } else { Verdict::Implied }
            }
            Self::Bookkeeping => Verdict::Bookkeeping,
            Self::Unexplained | Self::User | Self::Unknown => Verdict::Unexplained,
            Self::Unchecked => Verdict::Unchecked,
        };
    }
}

impl Correlator {
    pub(super) fn account(&mut self, write: &Write, time: Timestamp) -> Account {
        let Some(node) = self.tree.get(write.pid) else { return self.unrecorded(write, time) };
        let id = node.lineage.id;
        let head = match node.place {
            Place::Apart => return self.stranger(write, id, time),
            Place::Client => return self.own(write, id, id.pid, time),
            Place::Branch(head) => head,
        };
        let Some(branch) = self.tree.branch(head) else { return Account::Unknown };
        let (client, since) = (branch.client, branch.since);
        match branch.work.clone() {
            Work::Call(binding) => Account::Call(binding),
            Work::Fork => self.own(write, head, client, time),
            _ if !self.expects_hook(client) => Account::Unchecked,
            Work::Unannounced if self.is_silent(client) => Account::Unexplained,
            Work::Unannounced => Account::User,
            Work::Lost => Account::Unknown,
            Work::Helper(helper) => self.helper(write, head, helper, (client, since), time),
        }
    }

    /// A write by the client process itself.
    fn own(&mut self, write: &Write, id: ProcessId, client: u32, time: Timestamp) -> Account {
        if let Some(binding) = self.calls.declaring(write, Writer::Client(id)) {
            return Account::Call(binding);
        }
        if !self.expects_hook(client) {
            return Account::Unchecked;
        }
        if !self.changes_project(write, time) {
            return Account::Bookkeeping;
        }
        // A subagent's call is open all the while that it works, and explains nothing.
        let acts = |open: &Open| match open.known.kind {
            ToolKind::Mcp => true,
            ToolKind::Other => !matches!(&*open.known.call.tool, "Task" | "Agent"),
            ToolKind::File | ToolKind::Shell | ToolKind::Read => false,
        };
        self.calls.guess(time, acts).map_or(Account::Unexplained, Account::Call)
    }

    fn helper(
        &mut self,
        write: &Write,
        head: ProcessId,
        helper: Helper,
        (client, since): (u32, Timestamp),
        time: Timestamp,
    ) -> Account {
        if helper.git {
            return Account::Bookkeeping;
        }
        if let Some(binding) = self.calls.declaring(write, Writer::Child(head)) {
            return Account::Call(binding);
        }
        if helper.hook {
            return Account::Bookkeeping;
        }
        let serves = |open: &Open| {
            let its_hook = helper.script && open.known.time.duration_since(since) < HOOK_SPREAD;
            open.known.kind == ToolKind::Mcp && !its_hook
        };
        if let Some(binding) = self.calls.choose(serves) {
            if let Some(branch) = self.tree.branch(head) {
                branch.work = Work::Helper(Helper { server: true, ..helper });
            }
            return Account::Call(binding);
        }
        let state = self.tree.clients.get(&client);
        let familiar = state.is_none_or(|state| state.kind.is_some() || state.resumed);
        // Until one of the client's shells has been recognised, this may be one in a new format.
        let may_be_tool = helper.during_call && state.is_some_and(|state| !state.wraps_commands);
        let suspect = helper.server || !(familiar || helper.script || helper.during_call);
        if !(may_be_tool || suspect) || !self.changes_project(write, time) {
            return Account::Bookkeeping;
        }
        let awaited = |open: &Open| open.awaits_shell() && open.known.time < since;
        if may_be_tool && let Some(binding) = self.calls.guess(since, awaited) {
            return Account::Call(binding);
        }
        // Servers keep their caches and logs in hidden directories of the project.
        let inside = write.path.as_bytes().get(self.rules.root.as_bytes().len()..);
        let own_state = inside.is_some_and(|inside| inside.starts_with(b"/."));
        if suspect && !own_state && (helper.server || !self.calls.lately_named(write)) {
            return Account::Unexplained;
        }
        Account::Bookkeeping
    }

    /// A write by a process with no client above it.
    fn stranger(&mut self, write: &Write, id: ProcessId, time: Timestamp) -> Account {
        if self.heard.is_none() && !self.foreign_hook {
            return Account::Unchecked;
        }
        if let Some(binding) = self.calls.declaring(write, Writer::Stranger(id, time)) {
            return Account::Call(binding);
        }
        let runs =
            |open: &Open| open.adrift && (open.awaits_shell() || open.known.kind == ToolKind::Mcp);
        let naming = |open: &Open| runs(open) && open.known.paths.cover(write);
        match self.calls.guess_latest(time, naming).or_else(|| self.calls.guess_latest(time, runs))
        {
            Some(binding) => Account::Call(binding),
            None if self.tree.clients.is_empty() && !self.changes_project(write, time) => {
                Account::Bookkeeping
            }
            None => Account::Unexplained,
        }
    }

    /// A write by a process of which there is no record. Offline, its own `call` is then believed.
    fn unrecorded(&mut self, write: &Write, time: Timestamp) -> Account {
        let id = ProcessId { pid: write.pid, start: 0 };
        if let Some(known) = write.call.as_deref().and_then(|call| self.calls.get(call)).cloned() {
            self.calls.declaring(write, Writer::Client(id));
            let candidates = (!write.candidates.is_empty()).then(|| write.candidates[..].into());
            return Account::Call(Binding { call: known, candidates });
        }
        if self.sees_processes {
            return if self.heard.is_some() { Account::Unknown } else { Account::Unchecked };
        }
        match write.verdict {
            Verdict::Bookkeeping => Account::Bookkeeping,
            _ if write.call.is_some() => Account::Unexplained,
            _ => self.stranger(write, id, time),
        }
    }

    /// Whether `write` is more than a client might do for itself: it is forbidden, or it changes
    /// the root anywhere but in git's or the client's own files.
    fn changes_project(&self, write: &Write, time: Timestamp) -> bool {
        let own_directory = write.op == Op::Mkdir
            && ADAPTERS.iter().any(|adapter| write.path.ends_with(adapter.footprint.dir));
        let matters =
            |path: &Name| match self.table.answer(path.as_bytes(), write.op.effect(), time) {
                Answer { allowed_for_client: false, .. } => !harmless::is_probe(write),
                // A settings file, which only the client may save.
                Answer { allowed: false, .. } | Answer { bookkeeping: true, .. } => false,
                _ => self.in_root(path) && !own_directory && !contains(path.as_bytes(), "/.git/"),
            };
        !write.private && names(write).any(matters)
    }
}
