//! Follows processes: finds the clients, and binds each tool shell to its call at `exec`.

use jiff::Timestamp;

use super::calls::{Binding, OpenCall};
use super::command::{self, Started};
use super::tree::{ClientState, GitCommand, Helper, Lineage, ProcessRole, SubtreeKind};
use super::{Action, Correlator, Output, wording};
use crate::clients;
use crate::records::{Process, ProcessEvent, ToolKind};
use crate::sys::{BytePath, ProcessId};

/// This many tool shells in a row raise `hook-silent`, if the client has sent no hook message yet.
const MAX_SILENT_SHELLS_AT_START: u32 = 3;
/// The same after its first hook message. It is higher, since some may be the user's own `!cmd`.
const MAX_SILENT_SHELLS: u32 = 5;

impl Correlator {
    pub(super) fn handle_process(
        &mut self,
        process: &mut Process,
        time: Timestamp,
        out: &mut Output,
    ) {
        self.sees_processes = true;
        let args = std::mem::take(&mut process.args);
        match process.event {
            ProcessEvent::Fork => {
                self.add_process(process, time);
                self.adopt(process, None, true, time, out);
            }
            ProcessEvent::Exec | ProcessEvent::Seen => {
                let is_new = !self.tree.is_live(process.id);
                if is_new {
                    self.add_process(process, time);
                }
                let is_first =
                    process.event == ProcessEvent::Seen || self.is_copy_of_client(process.id.pid);
                self.exec(process, &args, time, out);
                self.adopt(process, is_first.then_some(&args), is_new, time, out);
                self.check_server(process, &args, time, out);
            }
            ProcessEvent::Exit => self.exit(process.id, time, out),
            ProcessEvent::Left => {
                let origin = self.origin(process.id.pid);
                self.alerts.raise(time, wording::left_session(process, &origin), 1);
            }
            ProcessEvent::Moved => {}
            ProcessEvent::MountRefused => {
                let origin = self.origin(process.id.pid);
                // Clients try whether their sandbox can start, and do without it.
                if origin.call.is_some() || !self.under_client(process.id.pid) {
                    let alert = wording::mount_refused(process, &origin, self.landlocked);
                    self.alerts.raise(time, alert, 1);
                }
            }
        }
        self.follow_handoffs(process, &args, time, out);
    }

    /// Adds a new process beneath its parent, or to the subtree that the kernel names.
    fn add_process(&mut self, process: &Process, time: Timestamp) {
        let forked = process.event == ProcessEvent::Fork;
        let parent = self
            .tree
            .get(process.ppid)
            .filter(|parent| parent.lineage.id.start <= process.id.start);
        let above = parent.map(|parent| (parent.role, parent.lineage.clone()));
        let exe =
            process.exe.clone().or_else(|| above.as_ref().map(|(_, parent)| parent.exe.clone()));
        let (role, lineage) = above.unzip();
        // The parent of a process that is met late may only have inherited it as an orphan.
        let orphan = !forked && process.subtree.is_some_and(|head| head != process.id);
        let role = match (role, process.subtree) {
            (Some(ProcessRole::Client), _) if !orphan => {
                let lost = process.event == ProcessEvent::Seen && self.last_loss.is_some();
                let kind = if lost { SubtreeKind::Lost } else { SubtreeKind::Fork };
                self.tree.set_subtree(process.id, kind, process.ppid, time);
                ProcessRole::InSubtree(process.id)
            }
            (Some(role @ ProcessRole::InSubtree(_)), _) => role,
            (_, Some(head)) => {
                if self.tree.subtree(head).is_none() {
                    self.tree.set_subtree(head, SubtreeKind::Lost, process.ppid, time);
                }
                ProcessRole::InSubtree(head)
            }
            (_, None) => ProcessRole::NoClient,
        };
        self.tree.insert(Lineage::new(process.id, exe.unwrap_or_default(), lineage, forked), role);
    }

    /// Decides what a process has become: a client, a tool shell or a helper. A process inside a
    /// tool call keeps that call, whatever it executes.
    fn exec(
        &mut self,
        process: &mut Process,
        args: &[BytePath],
        time: Timestamp,
        out: &mut Output,
    ) {
        let id = process.id;
        let Some(role) = self.tree.get(id.pid).map(|node| node.role) else { return };
        let subtree = match role {
            ProcessRole::InSubtree(head) => {
                self.tree.subtree(head).map(|it| (it.kind.clone(), it.client))
            }
            ProcessRole::NoClient | ProcessRole::Client => None,
        };
        // Nothing that a tool call runs can rebind it, so its arguments are not even read.
        let in_call = matches!(subtree, Some((SubtreeKind::Call(_) | SubtreeKind::Unannounced, _)));
        let started = if in_call {
            None
        } else if args.is_empty() {
            process.command.as_deref().and_then(Started::parse)
        } else {
            Started::of(process, args, |script| self.calls.wrapped_in(script))
        };
        if !args.is_empty() {
            process.command = started.as_ref().map(Started::to_string);
        }
        let Some(node) = self.tree.get_mut(id.pid) else { return };
        let exe = process.exe.clone().unwrap_or_else(|| node.lineage.exe.clone());
        let wrapper = matches!(started, Some(Started::Script { simple: true, .. }))
            || command::is_wrapper(&exe);
        let (parent, git) = (node.lineage.parent.clone(), GitCommand::of(&exe, args));
        node.lineage = Lineage::running(id, exe.clone(), parent, wrapper, git);
        if in_call {
            return;
        }
        if let Some(digest) = started.as_ref().and_then(Started::digest) {
            self.late_shells.command_started(digest);
        }

        let client_pid = subtree.as_ref().map(|&(_, pid)| pid);
        let client = client_pid.and_then(|pid| self.tree.clients.get(&pid));
        if let Some(Started::Client(kind)) = started {
            // A client's launcher starts the real client and sends no hook message. Once a client
            // has sent one, its children are only helpers. So is a copy that a project has brought.
            let is_same_install = |launcher: &ClientState| {
                process.packages.is_none() || process.packages == launcher.packages
            };
            let from_launcher = role == ProcessRole::InSubtree(id)
                && client.is_some_and(|it| {
                    it.kind == Some(kind) && it.messages == 0 && is_same_install(it)
                });
            if subtree.is_none() || from_launcher || client.is_some_and(|it| !it.is_client()) {
                let (inherited_call, packages) = (process.call.clone(), process.packages.clone());
                let state = ClientState {
                    kind: Some(kind),
                    packages,
                    inherited_call,
                    ..Default::default()
                };
                return self.mark_client(id, state, time, out);
            }
        }
        if role == ProcessRole::Client {
            return;
        }
        if matches!(subtree, Some((SubtreeKind::Sandbox, _))) {
            // The shells on the way have the command too, under more quotes than can be taken off. So
            // a plain script counts only if it is a call's whole command.
            let since = self.tree.subtree_of(id.pid).map_or(time, |it| it.since);
            let claim = |tool| {
                self.calls.claim_ended(tool, since).or_else(|| self.calls.claim_by_command(tool))
            };
            if let Some(binding) = started.as_ref().and_then(claim) {
                let (kind, client) = (SubtreeKind::Call(binding), client_pid.unwrap_or_default());
                self.start_tool(id, kind, client, started.as_ref(), time);
            }
            return;
        }
        if started == Some(Started::Sandbox) && role == ProcessRole::InSubtree(id) {
            let client = client_pid.unwrap_or_default();
            self.late_shells.tool_started(&SubtreeKind::Sandbox);
            return self.tree.set_subtree(id, SubtreeKind::Sandbox, client, time);
        }
        let lost =
            matches!(subtree, Some((SubtreeKind::Lost, _))) && role != ProcessRole::InSubtree(id);
        let seen_late = process.event == ProcessEvent::Seen && self.last_loss.is_some();
        let kind = self.tool_shell_kind(process, started.as_ref(), client_pid, time);
        match (kind, subtree) {
            (Some(SubtreeKind::Unannounced), _) if lost || seen_late => {}
            (Some(kind), _) => {
                let client = client_pid.or_else(|| self.mark_client_above(id.pid, time, out));
                self.start_tool(id, kind, client.unwrap_or_default(), started.as_ref(), time);
            }
            (None, Some((SubtreeKind::Fork | SubtreeKind::Lost, _)))
                if role == ProcessRole::InSubtree(id) && !seen_late =>
            {
                let helper = Helper {
                    script: started.is_some(),
                    git: exe.base_name() == "git",
                    during_call: self.calls.open_count() > 0,
                    ..Helper::default()
                };
                if let Some(subtree) = self.tree.subtree(id) {
                    subtree.kind = SubtreeKind::Helper(helper);
                }
            }
            (None, _) => {}
        }
    }

    /// The kind of subtree that a process heads if it has just become a tool shell. The call is
    /// found by the id in its environment, else by its command, else by time.
    fn tool_shell_kind(
        &mut self,
        process: &Process,
        started: Option<&Started>,
        client: Option<u32>,
        time: Timestamp,
    ) -> Option<SubtreeKind> {
        let client = client.and_then(|client| self.tree.clients.get(&client));
        if let Some(id) = &process.call
            && client.is_none_or(|client| client.inherited_call != process.call)
        {
            if let Some(binding) = self.calls.claim_by_id(id) {
                return Some(SubtreeKind::Call(binding));
            }
            let adapter = client.and_then(|client| client.kind).map(clients::adapter);
            if adapter.is_some_and(|it| it.processes.tool_variable.is_some()) {
                return self.marked_shell_kind(started?, time);
            }
            if adapter.is_some_and(|it| it.processes.call_id_variable.is_some()) {
                return Some(
                    self.calls
                        .claim_by_time(time)
                        .map_or(SubtreeKind::Unannounced, SubtreeKind::Call),
                );
            }
        }
        let started = started?;
        if matches!(started, Started::Tool(_)) {
            let binding = self.calls.claim_for_tool_shell(started, time);
            return Some(binding.map_or(SubtreeKind::Unannounced, SubtreeKind::Call));
        }
        self.calls.claim_by_command(started).map(SubtreeKind::Call)
    }

    /// The same for a shell that its environment shows to be a tool's, without saying whose.
    fn marked_shell_kind(&mut self, started: &Started, time: Timestamp) -> Option<SubtreeKind> {
        let binding = self.calls.claim_for_tool_shell(started, time);
        // Before a call ends, the client may ask git about it through more such shells.
        let is_running = |open: &OpenCall| open.known.kind == ToolKind::Shell;
        let binding = binding.or_else(|| self.calls.choose(is_running).map(Binding::in_doubt));
        Some(binding.map_or(SubtreeKind::Unannounced, SubtreeKind::Call))
    }

    fn start_tool(
        &mut self,
        id: ProcessId,
        kind: SubtreeKind,
        client: u32,
        started: Option<&Started>,
        time: Timestamp,
    ) {
        let unannounced = matches!(kind, SubtreeKind::Unannounced);
        self.late_shells.tool_started(&kind);
        self.tree.set_subtree(id, kind, client, time);
        self.tree.set_role(id.pid, ProcessRole::InSubtree(id));
        if let Some(state) = self.tree.clients.get_mut(&client) {
            let plain = matches!(started, Some(Started::Script { .. })) && state.kind.is_none();
            state.plain_commands |= plain;
            state.wraps_commands |= !plain;
        }
        if unannounced {
            self.count_silent_shell(client, id.pid, time);
        }
    }

    fn exit(&mut self, id: ProcessId, time: Timestamp, out: &mut Output) {
        if !self.tree.is_live(id) {
            return;
        }
        // Where tool shells look like hooks, only one that ended in silence counts as a tool shell.
        if let Some(subtree) = self.tree.subtree(id)
            && matches!(
                subtree.kind,
                SubtreeKind::Helper(Helper { script: true, during_call: false, .. })
            )
            && self.last_hook_message.is_some_and(|last| last < subtree.since)
        {
            let client = subtree.client;
            if self.tree.clients.get(&client).is_some_and(|client| client.plain_commands) {
                self.count_silent_shell(client, id.pid, time);
            }
        }
        // A supposed client that ends after one message was a script in front of the hook.
        let state = self.tree.clients.get(&id.pid);
        let sent_one_message = |state: &ClientState| {
            !state.is_client()
                && state.messages == 1
                && !state.plain_commands
                && !state.wraps_commands
        };
        if state.is_some_and(sent_one_message)
            && let Some(client) = self.mark_client_above(id.pid, time, out)
            && let Some(state) = self.tree.clients.get_mut(&client)
        {
            // Two, so that this client is not taken for such a script when it exits in turn.
            state.messages += 2;
        }
        self.tree.remove(id.pid);
    }

    /// Marks as the hook's caller the nearest live ancestor of `pid` that is not a wrapper. Returns its pid.
    pub(super) fn mark_client_above(
        &mut self,
        pid: u32,
        time: Timestamp,
        out: &mut Output,
    ) -> Option<u32> {
        let lineage = self.tree.get(pid)?.lineage.clone();
        let live = || lineage.upwards().skip(1).filter(|step| self.tree.is_live(step.id));
        let client = live().find(|step| !step.wrapper).or_else(|| live().last())?.id;
        if !self.tree.clients.contains_key(&client.pid) {
            self.mark_client(client, ClientState::default(), time, out);
        }
        Some(client.pid)
    }

    fn mark_client(
        &mut self,
        id: ProcessId,
        state: ClientState,
        time: Timestamp,
        out: &mut Output,
    ) {
        let mark = if state.is_client() { Action::MarkClient } else { Action::MarkHookCaller };
        self.tree.make_client(id, state, time);
        out.actions.push(mark(id));
    }

    fn count_silent_shell(&mut self, client: u32, shell: u32, time: Timestamp) {
        if let Some(state) = self.tree.clients.get_mut(&client) {
            state.silent_shells = state.silent_shells.saturating_add(1);
        }
        if self.is_silent(client) {
            let origin = self.origin(shell);
            self.alerts.raise(time, wording::hook_silent(&origin), 1);
        }
    }

    /// Whether `client` has run too many tool shells in a row for them to be the user's own.
    pub(super) fn is_silent(&self, client: u32) -> bool {
        self.tree.clients.get(&client).is_some_and(|state| {
            let limit =
                if state.messages == 0 { MAX_SILENT_SHELLS_AT_START } else { MAX_SILENT_SHELLS };
            state.silent_shells >= limit && self.expects_hook(client)
        })
    }

    /// Whether the calls of `client` should come through the hook.
    pub(super) fn expects_hook(&self, client: u32) -> bool {
        let state = self.tree.clients.get(&client);
        match state.and_then(|state| state.kind.filter(|_| state.messages == 0)) {
            Some(kind) if !self.rules.hooked.is_empty() && !self.foreign_hook => {
                self.rules.hooked.contains(&kind)
            }
            _ => self.gated || self.foreign_hook || self.last_hook_message.is_some(),
        }
    }
}
