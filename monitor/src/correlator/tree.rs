//! The session's live processes, and the subtree that each belongs to.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::calls::Binding;
use crate::records::{self, CallId, Client};
use crate::sys::budget::Charge;
use crate::sys::{BytePath, ProcessId};

/// Beyond this many processes, exits have been lost: the older half is forgotten.
const MAX_PROCESSES: usize = 1 << 16;
/// The same once its user's memory is used up.
const MIN_PROCESSES: usize = 1024;
/// About what one takes, with its subtree and its ancestors.
const PROCESS_BYTES: usize = 512;
/// How many subtrees are kept with no known process, in case a fork was lost.
const MAX_EMPTY_SUBTREES: usize = 512;
/// The longest chain of ancestors that is kept. The middle of a longer one is left out.
const MAX_DEPTH: u8 = 32;

/// A process and its ancestors, which may have exited.
#[derive(Debug)]
pub(crate) struct Lineage {
    pub id: ProcessId,
    pub exe: BytePath,
    pub parent: Option<Arc<Lineage>>,
    /// It only stands between its parent and the program that it runs: a subshell, `env`, `sh -c`.
    pub wrapper: bool,
    /// Set if it runs git.
    pub git: Option<GitCommand>,
    depth: u8,
}

/// The kinds of git command that are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GitCommand {
    /// It stores objects that exist already: `fetch`, `clone`, `gc` and their like.
    Fetch,
    /// It packs or unpacks objects for another command.
    Transfer,
    /// It puts local changes away.
    Stash,
    Push,
    Other,
}

impl Lineage {
    pub(crate) fn new(
        id: ProcessId,
        exe: BytePath,
        parent: Option<Arc<Self>>,
        wrapper: bool,
    ) -> Arc<Self> {
        let git = parent.as_ref().and_then(|parent| parent.git).filter(|_| wrapper);
        Self::running(id, exe, parent, wrapper, git)
    }

    /// The same for a process that has just executed `exe`.
    pub(crate) fn running(
        id: ProcessId,
        exe: BytePath,
        parent: Option<Arc<Self>>,
        wrapper: bool,
        git: Option<GitCommand>,
    ) -> Arc<Self> {
        let parent = match parent {
            Some(deep) if deep.depth == MAX_DEPTH => deep.parent.clone(),
            parent => parent,
        };
        let depth = parent.as_ref().map_or(0, |parent| parent.depth + 1);
        Arc::new(Self { id, exe, parent, wrapper, git, depth })
    }

    /// The process, then its ancestors.
    pub(crate) fn upwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |step| step.parent.as_deref())
    }

    /// The executables from the top of the session down, without the subshells.
    pub(crate) fn chain(&self) -> Vec<BytePath> {
        let mut steps: Vec<_> =
            self.upwards().filter(|step| !step.exe.as_bytes().is_empty()).collect();
        steps.reverse();
        steps.dedup_by(|step, above| step.wrapper && step.exe == above.exe);
        steps.into_iter().map(|step| step.exe.clone()).collect()
    }
}

/// How a process relates to the clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessRole {
    /// No client is above it.
    NoClient,
    /// It is a client, or runs the hook as one does: see [`ClientState::is_client`].
    Client,
    /// In the subtree with this head.
    InSubtree(ProcessId),
}

pub(crate) struct ProcessNode {
    pub lineage: Arc<Lineage>,
    pub role: ProcessRole,
    /// An action to kill it has been issued.
    pub stopped: bool,
    /// Its role as a helper, if the kernel programs could not give it one and may not know it yet.
    pub adopted_as: Option<records::Helper>,
}

/// A client's child, or a tool shell further down, with all its descendants.
pub(crate) struct Subtree {
    pub kind: SubtreeKind,
    /// The pid of its client.
    pub client: u32,
    pub since: Timestamp,
    /// How many live processes have this subtree in their role. Only `set_role` changes it.
    members: usize,
}

/// What a subtree is there for.
#[derive(Clone, Debug)]
pub(crate) enum SubtreeKind {
    /// Its head is still a copy of the client.
    Fork,
    /// It runs this call.
    Call(Binding),
    /// A tool shell that no call announced: the user's `!cmd`, or the hook is not running.
    Unannounced,
    /// The client's sandbox around a tool shell, which starts a subtree of its own.
    Sandbox,
    Helper(Helper),
    /// The record of its start is missing.
    Lost,
}

/// A hook, an MCP server, or a program that the client runs for itself.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Helper {
    /// It was started through `sh -c`, as hooks are.
    pub script: bool,
    pub git: bool,
    /// A call was open when it started.
    pub during_call: bool,
    /// It has sent a hook message.
    pub hook: bool,
    /// It has done the work of an MCP call.
    pub server: bool,
}

/// What is known of a client process.
#[derive(Default)]
pub(crate) struct ClientState {
    /// Set if its executable or script showed which client it is.
    pub kind: Option<Client>,
    /// Where it is installed, if the session can write there.
    pub packages: Option<BytePath>,
    /// It was found by an earlier daemon, so its arguments were not seen.
    pub resumed: bool,
    /// The call that its own environment names, which every child inherits.
    pub inherited_call: Option<CallId>,
    /// How many hook messages it has sent.
    pub messages: u64,
    /// It has run a call in a format that hooks do not have.
    pub wraps_commands: bool,
    /// It has run a call as a plain `sh -c`.
    pub plain_commands: bool,
    /// The tool shells that it has run since its last hook message.
    pub silent_shells: u32,
}

impl ClientState {
    /// False for a program that only runs the hook. It has its calls judged, and no client's rights.
    pub(crate) fn is_client(&self) -> bool {
        self.kind.is_some() || self.resumed
    }
}

#[derive(Default)]
pub(crate) struct ProcessTree {
    nodes: FxHashMap<u32, ProcessNode>,
    subtrees: FxHashMap<ProcessId, Subtree>,
    /// The heads of the subtrees that lost their last member, oldest first.
    empty: VecDeque<ProcessId>,
    pub clients: FxHashMap<u32, ClientState>,
    /// Some live processes may be missing, or have executed programs unseen.
    pub is_incomplete: bool,
    pub memory: Charge,
}

impl ProcessTree {
    pub(crate) fn get(&self, pid: u32) -> Option<&ProcessNode> {
        self.nodes.get(&pid)
    }

    pub(crate) fn get_mut(&mut self, pid: u32) -> Option<&mut ProcessNode> {
        self.nodes.get_mut(&pid)
    }

    pub(crate) fn is_live(&self, id: ProcessId) -> bool {
        self.get(id.pid).is_some_and(|node| node.lineage.id == id)
    }

    /// Whether a live process runs `program` as its parent left it.
    pub(crate) fn has_fork_of(&self, program: &str) -> bool {
        self.nodes
            .values()
            .any(|node| node.lineage.wrapper && node.lineage.exe.base_name() == program)
    }

    /// Whether `pid` has a client's rights.
    pub(crate) fn is_client(&self, pid: u32) -> bool {
        self.clients.get(&pid).is_some_and(ClientState::is_client)
    }

    /// The subtree that process `pid` is in.
    pub(crate) fn subtree_of(&self, pid: u32) -> Option<&Subtree> {
        let ProcessRole::InSubtree(head) = self.get(pid)?.role else { return None };
        self.subtrees.get(&head)
    }

    /// Whether a client has started, after `time`, what may have been a tool call.
    pub(crate) fn may_have_run_tool(&self, time: Timestamp) -> bool {
        self.subtrees.values().filter(|it| it.since > time).any(|it| match it.kind {
            SubtreeKind::Fork => false,
            SubtreeKind::Call(ref binding) => binding.candidates.is_some(),
            SubtreeKind::Helper(Helper { hook, git, .. }) => !hook && !git,
            SubtreeKind::Unannounced | SubtreeKind::Sandbox | SubtreeKind::Lost => true,
        })
    }

    pub(crate) fn subtree(&mut self, head: ProcessId) -> Option<&mut Subtree> {
        self.subtrees.get_mut(&head)
    }

    /// Starts a subtree, or gives an existing one a new kind.
    pub(crate) fn set_subtree(
        &mut self,
        head: ProcessId,
        kind: SubtreeKind,
        client: u32,
        since: Timestamp,
    ) {
        let members = self.subtrees.get(&head).map_or(0, |subtree| subtree.members);
        self.subtrees.insert(head, Subtree { kind, client, since, members });
    }

    pub(crate) fn insert(&mut self, lineage: Arc<Lineage>, role: ProcessRole) {
        let pid = lineage.id.pid;
        let is_full = self.nodes.len() >= MIN_PROCESSES && self.memory.room() == 0;
        if self.nodes.len() >= MAX_PROCESSES || is_full {
            self.forget_older_half();
        }
        self.remove(pid);
        let node =
            ProcessNode { lineage, role: ProcessRole::NoClient, stopped: false, adopted_as: None };
        self.nodes.insert(pid, node);
        self.set_role(pid, role);
    }

    pub(crate) fn remove(&mut self, pid: u32) {
        self.set_role(pid, ProcessRole::NoClient);
        self.nodes.remove(&pid);
        self.clients.remove(&pid);
        self.memory.force(self.nodes.len() * PROCESS_BYTES);
    }

    pub(crate) fn set_role(&mut self, pid: u32, role: ProcessRole) {
        let Some(node) = self.nodes.get_mut(&pid) else { return };
        let before = std::mem::replace(&mut node.role, role);
        if let ProcessRole::InSubtree(head) = role
            && let Some(subtree) = self.subtrees.get_mut(&head)
        {
            subtree.members += 1;
        }
        if let ProcessRole::InSubtree(head) = before
            && let Some(subtree) = self.subtrees.get_mut(&head)
        {
            subtree.members = subtree.members.saturating_sub(1);
            if subtree.members == 0 {
                self.keep_empty_subtree(head);
            }
        }
    }

    fn keep_empty_subtree(&mut self, head: ProcessId) {
        self.empty.push_back(head);
        if self.empty.len() > MAX_EMPTY_SUBTREES
            && let Some(oldest) = self.empty.pop_front()
            && self.subtrees.get(&oldest).is_some_and(|subtree| subtree.members == 0)
        {
            self.subtrees.remove(&oldest);
        }
    }

    fn forget_older_half(&mut self) {
        self.is_incomplete = true;
        let others = self.nodes.values().filter(|node| node.role != ProcessRole::Client);
        let mut ids: Vec<_> = others.map(|node| node.lineage.id).collect();
        ids.sort_unstable_by_key(|id| (id.start, id.pid));
        for id in &ids[..ids.len() / 2] {
            self.remove(id.pid);
        }
    }

    /// Marks `client` as a client, and gives a subtree to each child that it already has.
    pub(crate) fn make_client(&mut self, client: ProcessId, state: ClientState, now: Timestamp) {
        self.set_role(client.pid, ProcessRole::Client);
        self.clients.insert(client.pid, state);
        let mut below = Vec::new();
        for node in self.nodes.values().filter(|node| node.role == ProcessRole::NoClient) {
            let is_child = |step: &&Lineage| step.parent.as_ref().is_some_and(|up| up.id == client);
            if let Some(head) = node.lineage.upwards().find(is_child) {
                let copy = head.parent.as_ref().is_some_and(|parent| parent.exe == head.exe);
                let helper = Helper { script: head.wrapper, ..Helper::default() };
                let kind = if copy && head.wrapper {
                    SubtreeKind::Fork
                } else {
                    SubtreeKind::Helper(helper)
                };
                below.push((node.lineage.id.pid, head.id, kind));
            }
        }
        for (pid, head, kind) in below {
            self.set_subtree(head, kind, client.pid, now);
            self.set_role(pid, ProcessRole::InSubtree(head));
        }
    }

    /// Some `exec` may have been lost, so a copy of the client may by now be anything.
    pub(crate) fn mark_forks_lost(&mut self) {
        self.is_incomplete = true;
        for subtree in
            self.subtrees.values_mut().filter(|subtree| matches!(subtree.kind, SubtreeKind::Fork))
        {
            subtree.kind = SubtreeKind::Lost;
        }
    }

    /// The processes to kill for what `pid` did: its whole tool call, or else itself. No process is
    /// returned twice, and a client never is.
    pub(crate) fn select_for_kill(&mut self, pid: u32) -> Vec<ProcessId> {
        let Some(offender) = self.nodes.get(&pid).filter(|node| !node.stopped) else {
            return Vec::new();
        };
        let (role, is_client) = (offender.role, self.is_client(pid));
        let kind_of = |role| match role {
            ProcessRole::InSubtree(head) => self.subtrees.get(&head).map(|subtree| &subtree.kind),
            ProcessRole::NoClient | ProcessRole::Client => None,
        };
        let is_target = |node: &ProcessNode| match (kind_of(role), kind_of(node.role)) {
            (Some(SubtreeKind::Call(own)), Some(SubtreeKind::Call(other))) => {
                let certain = own.candidates.is_none() && other.candidates.is_none();
                node.role == role || (certain && Arc::ptr_eq(&own.known, &other.known))
            }
            (Some(SubtreeKind::Unannounced | SubtreeKind::Sandbox), _) => node.role == role,
            _ => node.lineage.id.pid == pid && !is_client,
        };
        let mut ids = Vec::new();
        for node in self.nodes.values_mut().filter(|node| !node.stopped && is_target(node)) {
            node.stopped = true;
            ids.push(node.lineage.id);
        }
        ids.sort_unstable_by_key(|id| (id.start, id.pid));
        ids
    }
}
