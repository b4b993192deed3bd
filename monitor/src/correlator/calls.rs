//! The tool calls that are open, and those that recently ended or were refused.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::command::{self, Started};
use super::declared::DeclaredPaths;
use crate::clients;
use crate::records::{Call, CallId, Decision, ToolKind, Write};
use crate::shell::Handoff;
use crate::sys::ProcessId;
use crate::sys::budget::{Charge, weigh};

/// A call that the client refuses or interrupts never reports its end, so beyond this many the
/// oldest is closed.
const MAX_OPEN_CALLS: usize = 256;
/// How many ended calls, and how many refused ones, are remembered.
const MAX_PAST_CALLS: usize = 256;
/// For how many ended calls a second report of the end, or a late shell, is recognised.
pub(super) const MAX_REPORTED_ENDS: usize = 16;
/// The most memory that the open calls take, and each of the two other lists.
const MAX_BYTES: usize = 2 << 20;
/// How long after its start a call can be guessed for a process that nothing else ties to it.
const GUESS_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

/// A call as the hook reported it.
#[derive(Debug)]
pub(crate) struct KnownCall {
    pub call: Call,
    pub kind: ToolKind,
    /// The declared paths; for a refused call, those that it was refused for.
    pub paths: DeclaredPaths,
    pub time: Timestamp,
    /// The [`command::digest`] of its command.
    pub digest: Option<u64>,
    memory: Charge,
}

/// Work that a service outside the session may be doing for it.
pub(super) struct OpenHandoff {
    pub handoff: Handoff,
    pub call: Option<Arc<KnownCall>>,
    /// The command, until it exits.
    pub process: Option<ProcessId>,
    pub until: Timestamp,
}

impl KnownCall {
    pub(crate) fn id(&self) -> &CallId {
        &self.call.call
    }
}

/// The call behind a process or a write.
#[derive(Clone, Debug)]
pub(crate) struct Binding {
    pub known: Arc<KnownCall>,
    /// Every call that it may be; `None` when it is certain.
    pub candidates: Option<Arc<[CallId]>>,
}

/// An allowed call that has not ended.
pub(crate) struct OpenCall {
    pub known: Arc<KnownCall>,
    /// Its shell has started, or one of its paths has changed.
    pub started: bool,
    /// No client is known to have sent it, so any process may be its author.
    pub sender_unknown: bool,
    /// The id that the hook knows it by.
    hook_id: CallId,
    /// The process that changed its paths. For a shell call that is the client, which may do
    /// a simple command's work itself.
    pub writer: Option<ProcessId>,
    /// When a process with no client above it first changed one of its paths.
    first_change: Option<Timestamp>,
    /// The calls that it could not be told apart from when one of their shells started.
    candidates: Option<Arc<[CallId]>>,
}

#[derive(Default)]
pub(crate) struct Calls {
    open: Vec<OpenCall>,
    ended: VecDeque<Arc<KnownCall>>,
    refused: VecDeque<Arc<KnownCall>>,
    /// The ids of the last shell calls that ended before their shell had started.
    unstarted: VecDeque<CallId>,
    /// The ids of the last calls whose end was reported.
    reported_ends: VecDeque<CallId>,
    count: u64,
    /// Each call has a charge beside this one, for as long as anything refers to it.
    pub memory: Charge,
}

impl Calls {
    /// Notes a decision, and numbers the id of a repeated call whose client has no ids.
    pub(crate) fn begin(&mut self, call: &mut Call, time: Timestamp, sender_unknown: bool) {
        self.count += 1;
        let hook_id = call.call.clone();
        let refused_before = self.refused.iter().any(|known| known.id() == &hook_id);
        let shares_ids = call.client.is_some_and(|it| !clients::adapter(it).tools.has_call_ids);
        if shares_ids && (refused_before || self.get(&hook_id).is_some()) {
            call.call = format!("{hook_id}-{}", self.count).into();
        }
        let denied = call.decision == Decision::Deny;
        let paths = if denied && !call.refused.is_empty() { &call.refused } else { &call.paths };
        let known = Arc::new(KnownCall {
            kind: kind_of(call),
            paths: DeclaredPaths::new(paths),
            digest: call.command.as_deref().map(command::digest),
            memory: self.memory.beside(weigh(call)),
            call: call.clone(),
            time,
        });
        self.close_where(|open| *open.known.id() == call.call || open.is_ended_by(&known));
        if denied {
            return remember(&mut self.refused, known);
        }
        while is_full(self.open.iter().map(|open| &open.known), MAX_OPEN_CALLS) {
            remember(&mut self.ended, self.open.remove(0).known);
        }
        self.open.push(OpenCall {
            known,
            started: false,
            sender_unknown,
            hook_id,
            writer: None,
            first_change: None,
            candidates: None,
        });
    }

    /// Whether `call` is the second report of one call, from a hook that is registered twice.
    pub(crate) fn is_repeat(&self, call: &Call) -> bool {
        let waiting = self.open.iter().filter(|open| !open.started).map(|open| &open.known);
        let is_same = |KnownCall { call: known, .. }: &KnownCall| {
            // Where the time is what tells calls apart, the first report may have got a number.
            let id = if call.client_time.is_some() { &call.call } else { &known.call };
            (id, &known.client_time) == (&call.call, &call.client_time)
                && known.pid != call.pid
                && Call { call: id.clone(), pid: call.pid, ..known.clone() } == *call
        };
        clients::has_identity(call) && waiting.chain(self.refused.back()).any(|it| is_same(it))
    }

    /// Whether the end of the call that the hook knows as `id` was reported already.
    pub(crate) fn is_repeated_end(&self, id: &CallId) -> bool {
        self.reported_ends.contains(id) && self.open.iter().all(|open| open.hook_id != *id)
    }

    /// Ends the call that the hook knows as `id`, and the calls nested in it.
    pub(crate) fn end(&mut self, id: &str) -> Option<OpenCall> {
        let named = |open: &OpenCall| *open.hook_id == *id;
        let at = (self.open.iter().position(|open| named(open) && open.started))
            .or_else(|| self.open.iter().rposition(named))?;
        let open = self.open.remove(at);
        self.reported_ends.truncate(MAX_REPORTED_ENDS - 1);
        self.reported_ends.push_front(open.hook_id.clone());
        if open.awaits_shell() {
            self.unstarted.truncate(MAX_REPORTED_ENDS - 1);
            self.unstarted.push_front(open.known.id().clone());
        }
        self.close_where(|inner| inner.known.call.parent.as_deref() == Some(id));
        remember(&mut self.ended, open.known.clone());
        Some(open)
    }

    /// The main agent's turn is over: what it was allowed and has not run, it never will.
    pub(crate) fn end_turn(&mut self) {
        self.close_where(|open| open.known.call.agent.is_none() && !open.started);
    }

    fn close_where(&mut self, over: impl Fn(&OpenCall) -> bool) {
        for open in self.open.extract_if(.., |open| over(open)) {
            remember(&mut self.ended, open.known);
        }
    }

    pub(crate) fn is_open(&self, id: &str) -> bool {
        self.open.iter().any(|open| **open.known.id() == *id)
    }

    pub(crate) fn open_count(&self) -> usize {
        self.open.len()
    }

    /// The allowed call with this id.
    pub(crate) fn get(&self, id: &str) -> Option<&Arc<KnownCall>> {
        let open = self.open.iter().map(|open| &open.known);
        open.chain(self.ended.iter().rev()).find(|known| **known.id() == *id)
    }

    /// Whether an open call, or the last that ended, named the path of `write`.
    pub(crate) fn recently_declared(&self, write: &Write) -> bool {
        let open = self.open.iter().map(|open| &open.known);
        open.chain(self.ended.back()).any(|known| known.paths.covers(write))
    }

    /// Whether the client ran a call of its own inside the call `id`, instead of a shell.
    pub(crate) fn has_nested(&self, id: &CallId) -> bool {
        self.ended.iter().any(|known| known.call.parent.as_ref() == Some(id))
    }

    /// The latest call that was refused for `path`.
    pub(crate) fn refused_for(&self, path: &[u8]) -> Option<&Arc<KnownCall>> {
        self.refused.iter().rev().find(|known| known.paths.touches(path))
    }

    /// The latest call that was refused for a path of `write`, unless one was allowed for it since.
    pub(crate) fn still_refusing(&self, write: &Write) -> Option<&Arc<KnownCall>> {
        let names_it = |known: &&Arc<KnownCall>| known.paths.changed_by(write);
        let refused = self.refused.iter().rfind(names_it)?;
        let mut allowed = self.open.iter().map(|open| &open.known).chain(&self.ended);
        (!allowed.any(|known| known.time > refused.time && names_it(&known))).then_some(refused)
    }

    /// The awaited command that `script` wraps.
    pub(crate) fn wrapped_in(&self, script: &str) -> Option<String> {
        let awaited = self.open.iter().filter(|open| open.awaits_shell());
        let commands = awaited.filter_map(|open| open.known.call.command.as_deref().map(str::trim));
        let wrapped = commands.filter(|command| command::wraps(script, command));
        wrapped.max_by_key(|command| command.len()).map(str::to_owned)
    }

    /// Binds a process whose environment names its call.
    pub(crate) fn claim_by_id(&mut self, id: &str) -> Option<Binding> {
        if let Some(open) = self.open.iter_mut().find(|open| **open.known.id() == *id) {
            open.started |= open.known.kind == ToolKind::Shell;
        }
        Some(Binding { known: self.get(id)?.clone(), candidates: None })
    }

    /// Binds a shell that is known to be some call's: by its command, else by time.
    pub(crate) fn claim_for_tool_shell(
        &mut self,
        started: &Started,
        now: Timestamp,
    ) -> Option<Binding> {
        (self.claim_by_command(started))
            .or_else(|| self.claim_ended(started, now))
            .or_else(|| self.claim_by_time(now))
    }

    /// Binds a shell to the call whose command it runs.
    pub(crate) fn claim_by_command(&mut self, started: &Started) -> Option<Binding> {
        let digest = started.digest()?;
        let text = if let Started::Tool(command) = started { Some(command.as_str()) } else { None };
        let alike = |open: &OpenCall| open.known.digest == Some(digest);
        let same = |open: &OpenCall| {
            alike(open) && open.known.call.command.as_deref().map(str::trim) == text
        };
        // A client may run a command again within its call, outside its sandbox.
        let binding = (self.choose(|open| open.awaits_shell() && same(open)))
            .or_else(|| self.choose(|open| open.awaits_shell() && alike(open)))
            .or_else(|| self.choose(|open| !open.sender_unknown && open.started && alike(open)))?;
        Some(self.claim(binding))
    }

    /// Binds a shell that began at `since`, or whose sandbox did, to a call that has ended meanwhile, as one in the
    /// background does.
    pub(crate) fn claim_ended(&mut self, started: &Started, since: Timestamp) -> Option<Binding> {
        let digest = Some(started.digest()?);
        let fits = |known: &&Arc<KnownCall>| {
            let wait = since.duration_since(known.time);
            known.digest == digest && wait.is_positive() && wait < GUESS_TIMEOUT
        };
        let mut waiting = self.unstarted.iter().enumerate();
        let (at, known) = waiting.find_map(|(at, id)| Some((at, self.get(id).filter(fits)?)))?;
        let binding = Binding { known: known.clone(), candidates: None };
        self.unstarted.remove(at);
        Some(binding)
    }

    /// Binds a tool shell whose command no call has, as when another hook rewrote it.
    pub(crate) fn claim_by_time(&mut self, now: Timestamp) -> Option<Binding> {
        self.guess(now, OpenCall::awaits_shell).map(|binding| self.claim(binding))
    }

    /// Marks the bound call as started. If it was one of several candidates, the others remember
    /// that, so their own shells are in doubt too.
    fn claim(&mut self, mut binding: Binding) -> Binding {
        for open in &mut self.open {
            if Arc::ptr_eq(&open.known, &binding.known) {
                open.started = true;
                binding.candidates = binding.candidates.take().or_else(|| open.candidates.clone());
            } else if binding.may_be(&open.known) {
                open.candidates.clone_from(&binding.candidates);
            }
        }
        binding
    }

    /// The open call that named the path of `write`, if `writer` may act for it. A child of the
    /// client may not once another process has done the call's work: it is a formatter.
    pub(crate) fn declaring(&mut self, write: &Write, writer: WriterRole) -> Option<Binding> {
        let fits = |open: &OpenCall| {
            let may_act = match writer {
                WriterRole::Client(_) => open.known.kind != ToolKind::Shell || !open.started,
                WriterRole::Child(id) => {
                    open.known.kind == ToolKind::File && open.writer.is_none_or(|own| own == id)
                }
                WriterRole::NoClient(id, now) => {
                    let same_writer =
                        |(own, since)| own == id && now.duration_since(since) < GUESS_TIMEOUT;
                    open.sender_unknown
                        && open.known.kind != ToolKind::Shell
                        && open.writer.zip(open.first_change).is_none_or(same_writer)
                }
            };
            may_act && open.known.paths.covers(write)
        };
        let file_tool = |open: &OpenCall| open.known.kind == ToolKind::File && fits(open);
        let binding = (self
            .choose(|open| file_tool(open) && open.known.paths.matches_by_name(write)))
        .or_else(|| self.choose(file_tool))
        .or_else(|| self.choose(fits))?;
        if write.happened() {
            let (WriterRole::Client(id) | WriterRole::Child(id) | WriterRole::NoClient(id, _)) =
                writer;
            for open in self.open.iter_mut().filter(|open| binding.may_be(&open.known)) {
                if open.known.paths.changed_by(write) {
                    open.started |= open.known.kind != ToolKind::Shell;
                    open.writer = Some(id);
                    if let WriterRole::NoClient(_, now) = writer {
                        open.first_change.get_or_insert(now);
                    }
                }
            }
        }
        Some(binding)
    }

    /// The likeliest of the open calls that fit: certain if it is the only one.
    pub(crate) fn choose(&self, fits: impl Fn(&OpenCall) -> bool) -> Option<Binding> {
        let fitting = self.open.iter().filter(|open| fits(open));
        let newest = fitting.clone().next_back()?;
        if fitting.clone().nth(1).is_none() {
            return Some(Binding { known: newest.known.clone(), candidates: None });
        }
        let oldest_waiting = fitting.clone().find(|open| {
            !open.started && newest.known.time.duration_since(open.known.time) < GUESS_TIMEOUT
        });
        Some(Binding {
            known: oldest_waiting.unwrap_or(newest).known.clone(),
            candidates: Some(fitting.map(|open| open.known.id().clone()).collect()),
        })
    }

    /// The likeliest of the recent open calls that fit, and never certain.
    pub(crate) fn guess(
        &self,
        now: Timestamp,
        fits: impl Fn(&OpenCall) -> bool,
    ) -> Option<Binding> {
        self.choose(|open| now.duration_since(open.known.time) < GUESS_TIMEOUT && fits(open))
            .map(Binding::in_doubt)
    }

    /// The same where no start of a shell will be seen: then the latest call is the likeliest.
    pub(crate) fn guess_latest(
        &self,
        now: Timestamp,
        fits: impl Fn(&OpenCall) -> bool,
    ) -> Option<Binding> {
        let latest = self.open.iter().rfind(|open| fits(open))?.known.clone();
        Some(Binding { known: latest, ..self.guess(now, fits)? })
    }
}

/// Who makes a write that no shell's binding explains.
#[derive(Clone, Copy)]
pub(crate) enum WriterRole {
    Client(ProcessId),
    /// A child of the client, by the head of its subtree.
    Child(ProcessId),
    /// A process with no client above it, and when it writes.
    NoClient(ProcessId, Timestamp),
}

impl OpenCall {
    pub(crate) fn awaits_shell(&self) -> bool {
        self.known.kind == ToolKind::Shell && !self.started
    }

    /// Whether `next` shows that this call is over, although no end was reported.
    fn is_ended_by(&self, next: &KnownCall) -> bool {
        let parallel = next.call.client.is_some_and(|it| clients::adapter(it).tools.parallel_edits);
        let same_file = self.known.kind == ToolKind::File && self.known.paths.overlaps(&next.paths);
        self.known.call.agent == next.call.agent
            && self.known.call.client_session == next.call.client_session
            && ((same_file && (self.started || !parallel)) || (self.sender_unknown && self.started))
    }
}

impl Binding {
    pub(crate) fn in_doubt(mut self) -> Self {
        self.candidates.get_or_insert_with(|| [self.known.id().clone()].into());
        self
    }

    fn may_be(&self, known: &KnownCall) -> bool {
        let id = known.id();
        self.known.id() == id || self.candidates.as_ref().is_some_and(|ids| ids.contains(id))
    }
}

/// The kind of a call's tool, inferred where another team's hook did not say.
fn kind_of(call: &Call) -> ToolKind {
    call.kind.unwrap_or_else(|| match clients::tool_kind(&call.tool) {
        ToolKind::Mcp => ToolKind::Mcp,
        named if named != ToolKind::File && call.command.is_some() => ToolKind::Shell,
        named if named == ToolKind::Read || call.paths.is_empty() => ToolKind::Read,
        _ => ToolKind::File,
    })
}

fn remember(past: &mut VecDeque<Arc<KnownCall>>, known: Arc<KnownCall>) {
    while is_full(past.iter(), MAX_PAST_CALLS) {
        past.pop_front();
    }
    past.push_back(known);
}

fn is_full<'a>(calls: impl ExactSizeIterator<Item = &'a Arc<KnownCall>>, max_calls: usize) -> bool {
    calls.len() >= max_calls || calls.map(|known| known.memory.amount()).sum::<usize>() > MAX_BYTES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_without_a_kind_gets_one_from_its_tool_command_and_paths() {
        for (tool, has_command, has_path, expected) in [
            ("mcp__fs__write", true, true, ToolKind::Mcp),
            ("Bash", true, true, ToolKind::Shell),
            ("terminal", true, false, ToolKind::Shell),
            ("apply_patch", true, true, ToolKind::File),
            ("Edit", false, true, ToolKind::File),
            ("save", false, true, ToolKind::File),
            ("Read", false, true, ToolKind::Read),
            ("read_file", false, true, ToolKind::Read),
            ("think", false, false, ToolKind::Read),
        ] {
            let command = has_command.then(|| "text".into());
            let paths = has_path.then(|| "/p/a".into()).into_iter().collect();
            let call = Call { tool: tool.into(), command, paths, ..Call::default() };
            assert_eq!(kind_of(&call), expected, "{tool}");
        }
    }
}
