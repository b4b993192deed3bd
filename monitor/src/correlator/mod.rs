//! Ties writes to calls and raises alerts: a state machine with no I/O and no clock.
//!
//! `hooks` takes the calls, `bind` ties processes to them, `attribute` gives each write its
//! verdict, and `check` compares it with the policy.

mod adopt;
mod alerts;
mod attribute;
mod bind;
mod calls;
mod cause;
mod check;
mod command;
mod contents;
mod declared;
mod elsewhere;
mod git;
mod handoffs;
mod harmless;
mod held;
mod history;
mod hooks;
mod late_shells;
mod output;
mod report;
mod rights;
mod stream;
#[cfg(test)]
mod tests;
mod tree;
mod wording;

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;

use self::alerts::Alerts;
use self::calls::{Calls, OpenHandoff};

use self::held::HeldFindings;
use self::late_shells::LateShells;
pub(crate) use self::output::{Action, ChangeStatus, GuardedChange, Made, Move, Output, Wait};
use self::stream::Stream;
use self::tree::{ClientState, Lineage, ProcessRole, ProcessTree, SubtreeKind};
use self::wording::ProcessOrigin;
use crate::history::Event;
use crate::policies::{Table, WildcardGuards};
use crate::records::{
    Alert, Body, Effect, Grant, GrantChange, GrantEvent, Layer, Loss, LossCause, Mode, Record,
    Rules, Session, SessionId,
};
use crate::sys::budget::{Budget, Resource};
use crate::sys::{BytePath, ProcessId};

/// What a hook message turned out to be.
enum Message {
    New,
    /// The hook is registered twice, and this is its second report.
    Repeat,
    /// It came from inside a tool call, and changed nothing.
    Forged,
}

/// The cross-check of one session.
pub(crate) struct Correlator {
    session: SessionId,
    rules: Rules,
    /// The rules and the grants, compiled.
    table: Arc<Table>,
    table_is_stale: bool,
    wildcard_guards: WildcardGuards,
    /// The latest files with git's name that the session has made.
    new_gits: VecDeque<BytePath>,
    grants: Vec<Grant>,
    mode: Mode,
    landlocked: bool,
    /// It watches a cgroup that was there before, and has no command.
    in_place: bool,
    /// A client's settings register the gate.
    gated: bool,
    /// The calls come from another team's hook, which the session did not know of.
    foreign_hook: bool,
    /// Its first record says that it has a history.
    began_with_history: bool,
    keeps_history: bool,
    /// The input has process records.
    sees_processes: bool,
    last_hook_message: Option<Timestamp>,
    /// When kernel events were last lost.
    last_loss: Option<Timestamp>,
    /// When a write's path was last in doubt.
    last_doubtful_write: Option<Timestamp>,
    tree: ProcessTree,
    calls: Calls,
    late_shells: LateShells,
    /// A responder compares the files that can be restored, and reports on each.
    compares: bool,
    held: HeldFindings,
    handoffs: Vec<OpenHandoff>,
    /// See [`Session::canaries_until`].
    canaries_until: Option<Timestamp>,
    alerts: Alerts,
    stream: Stream,
}

impl Correlator {
    /// `start` is the session's first record, with its rules; `table` is those rules compiled.
    pub(crate) fn new(session: SessionId, start: &Session, table: Arc<Table>) -> Self {
        let rules = start.rules.clone().unwrap_or_default();
        Self {
            alerts: Alerts::new(session.clone()),
            session,
            table,
            table_is_stale: false,
            wildcard_guards: WildcardGuards::of(&rules),
            new_gits: VecDeque::new(),
            grants: Vec::new(),
            mode: start.mode,
            landlocked: start.layers.contains(&Layer::Landlock),
            in_place: start.pid.is_none(),
            gated: start.layers.contains(&Layer::Gate) || !rules.hooked.is_empty(),
            rules,
            foreign_hook: false,
            began_with_history: start.history,
            keeps_history: false,
            sees_processes: false,
            last_hook_message: None,
            last_loss: None,
            last_doubtful_write: None,
            tree: ProcessTree::default(),
            calls: Calls::default(),
            late_shells: LateShells::default(),
            compares: start.compares,
            held: HeldFindings::default(),
            handoffs: Vec::new(),
            canaries_until: start.canaries_until,
            stream: Stream::default(),
        }
    }

    /// Has what it remembers count against a user's `budget`. Call it first.
    pub(crate) fn charge_to(&mut self, budget: &Arc<Budget>) {
        let all = [
            &mut self.calls.memory,
            &mut self.alerts.memory,
            &mut self.held.memory,
            &mut self.tree.memory,
        ];
        all.into_iter().for_each(|memory| *memory = budget.open(Resource::Activity));
    }

    /// Resumes a session after a daemon restart. Alerts are numbered from `alerts + 1`, and
    /// `clients` are the client processes that the earlier daemon found.
    pub(crate) fn resume(&mut self, alerts: u64, clients: &[ProcessId]) {
        self.alerts.raised = alerts;
        for &id in clients {
            self.tree
                .insert(Lineage::new(id, BytePath::default(), None, false), ProcessRole::Client);
            self.tree.clients.insert(id.pid, ClientState { resumed: true, ..Default::default() });
        }
    }

    /// Prepares for records that were written out before: their times and counts are kept.
    /// `foreign_hook` says that the calls were logged by a hook that the session did not know of.
    pub(crate) fn replay(&mut self, foreign_hook: bool) {
        self.stream.replay = true;
        self.foreign_hook = foreign_hook;
    }

    /// Takes any record of the session: write, process, loss, grant, response, call, call-end, hook.
    /// Returns false if it was a hook message that is not believed.
    pub(crate) fn feed(&mut self, mut record: Record, out: &mut Output) -> bool {
        let time = self.stream.stamp(record.time);
        record.time = time;
        self.report_overdue(time);
        match &mut record.body {
            Body::Write(write) => self.handle_write(write, time, out),
            Body::Process(process) if process.only_failed && !self.landlocked => return true,
            Body::Process(process) => self.handle_process(process, time, out),
            body @ (Body::Call(_) | Body::CallEnd(_) | Body::Hook(_)) => {
                match self.handle_hook_message(body, time, out) {
                    Message::New => {
                        if let (Body::Call(call), true) = (&*body, self.keeps_history) {
                            out.history.push(Event::Call(call.call.clone()));
                        }
                    }
                    Message::Repeat => return true,
                    Message::Forged => return false,
                }
            }
            Body::Grant(change) => self.apply_grant(change, time),
            Body::Loss(loss) => self.handle_loss(loss, time, out),
            Body::Response(response) => self.handle_response(response, out),
            Body::Alert(_) | Body::Session(_) => {}
        }
        self.stream.push(record, &mut out.records);
        if self.alerts.due.is_some_and(|due| due <= time) {
            self.alerts.recount();
        }
        self.emit_alerts(out);
        true
    }

    /// The alerts to show the agent after `call` ends. Each is returned once.
    pub(crate) fn feedback(&mut self, call: &str) -> Option<String> {
        self.alerts.take_feedback(|other| other != call && self.calls.is_open(other))
    }

    /// Whether `pid` is a client or runs beneath one.
    fn under_client(&self, pid: u32) -> bool {
        self.tree.get(pid).is_some_and(|node| node.role != ProcessRole::NoClient)
    }

    /// How many calls were allowed and have not ended.
    pub(crate) fn open_calls(&self) -> usize {
        self.calls.open_count()
    }

    pub(crate) fn alerts_raised(&self) -> u64 {
        self.alerts.raised
    }

    /// The responder found that the client's save of `path` changed its hook entries.
    pub(crate) fn hooks_changed(&mut self, time: Timestamp, path: BytePath, out: &mut Output) {
        let time = self.stream.stamp(time);
        self.alerts.raise(time, wording::hooks_changed(path), 1);
        self.emit_alerts(out);
    }

    /// Raises an alert of the daemon's own.
    pub(crate) fn not_guarded(&mut self, time: Timestamp, alert: Alert, out: &mut Output) {
        self.alerts.raise_anew(self.stream.stamp(time), alert);
        self.emit_alerts(out);
    }

    /// The processes that have a client's rights.
    pub(crate) fn clients(&self) -> impl Iterator<Item = ProcessId> {
        let pids = self.tree.clients.keys().filter(|&&pid| self.tree.is_client(pid));
        pids.filter_map(|&pid| Some(self.tree.get(pid)?.lineage.id))
    }

    /// When `tick` is next needed; `None` while nothing is pending, so an idle daemon sleeps.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let held = [self.held.deadline(), self.late_shells.deadline()];
        held.into_iter().chain([self.stream.deadline(), self.alerts.due]).flatten().min()
    }

    /// Emits what has waited long enough.
    pub(crate) fn tick(&mut self, now: Timestamp, out: &mut Output) {
        self.report_overdue(now);
        self.emit_due(now, out);
    }

    fn emit_due(&mut self, now: Timestamp, out: &mut Output) {
        if self.stream.deadline().is_some_and(|due| due <= now) {
            self.stream.release(&mut out.records);
        }
        if self.alerts.due.is_some_and(|due| due <= now) {
            self.alerts.recount();
        }
        self.emit_alerts(out);
    }

    /// Emits all that is pending. Feeding may go on afterwards.
    pub(crate) fn flush(&mut self, out: &mut Output) {
        self.tick(Timestamp::MAX, out);
    }

    /// The same, but for the alerts that wait for the responder or for a shell.
    pub(crate) fn flush_records(&mut self, out: &mut Output) {
        self.emit_due(Timestamp::MAX, out);
    }

    fn emit_alerts(&mut self, out: &mut Output) {
        if !self.alerts.ready.is_empty() {
            self.stream.release(&mut out.records);
            out.records.append(&mut self.alerts.ready);
        }
    }

    fn apply_grant(&mut self, change: &GrantChange, time: Timestamp) {
        self.grants.retain(|grant| grant.until > time && *grant != change.grant);
        if change.event == GrantEvent::Opened {
            self.grants.push(change.grant.clone());
        }
        self.table_is_stale = true;
    }

    pub(crate) fn grants(&self) -> &[Grant] {
        &self.grants
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// Whether `path` is, or may hold, something that its baseline has.
    pub(crate) fn guards(&self, path: &BytePath) -> bool {
        self.table.answer(path.as_bytes(), Effect::Entry, Timestamp::MAX).restorable
    }

    /// Takes the compiled table for the grants that have been fed, which saves compiling it here.
    pub(crate) fn set_table(&mut self, table: Arc<Table>) {
        self.table = table;
        self.table_is_stale = false;
    }

    fn refresh_table(&mut self) {
        // The daemon gives no grant that does not compile; one from a file then opens nothing.
        let compile = |grants| Table::compile(&self.rules, grants);
        if let Ok(table) = compile(&self.grants).or_else(|_| compile(&[])) {
            self.table = table.into();
        }
        self.table_is_stale = false;
    }

    fn handle_loss(&mut self, loss: &Loss, time: Timestamp, out: &mut Output) {
        // The correlator has seen the records that the store dropped, so its state is complete.
        if loss.cause != LossCause::Store {
            self.last_loss = Some(time);
            self.late_shells.clear();
            let is_skip = loss.cause == LossCause::Skipped;
            out.actions.push(if is_skip { Action::Skipped } else { Action::Gap });
            self.tell_history_of_gap(out);
        }
        if loss.processes > 0 {
            self.tree.mark_forks_lost();
        }
        self.alerts.raise(time, wording::events_lost(loss), loss.count.max(1));
    }

    fn origin(&mut self, pid: u32) -> ProcessOrigin {
        let Some(node) = self.tree.get(pid) else { return ProcessOrigin::default() };
        let (chain, role) = (node.lineage.chain(), node.role);
        let mut call = None;
        if let ProcessRole::InSubtree(head) = role
            && let Some(SubtreeKind::Call(binding)) =
                self.tree.subtree(head).map(|subtree| &subtree.kind)
        {
            call = Some(binding.known.clone());
        }
        ProcessOrigin { call, chain }
    }
}
