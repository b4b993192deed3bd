//! Ties writes to calls and raises alerts: a state machine with no I/O and no clock.
//!
//! `hooks` takes the calls, `bind` ties processes to them, `attribute` gives each write its verdict,
//! and `check` holds it against the policy.

mod alerts;
mod attribute;
mod bind;
mod calls;
mod check;
mod harmless;
mod hooks;
mod launch;
mod named;
mod stream;
#[cfg(test)]
mod tests;
mod tree;
mod wording;

use std::sync::Arc;

use jiff::Timestamp;

use self::alerts::Alerts;
use self::calls::Calls;
use self::stream::Stream;
use self::tree::{ClientState, Lineage, ProcessRole, ProcessTree, SubtreeKind};
use self::wording::Origin;
use crate::policies::Table;
use crate::records::{
    Body, CallId, Grant, GrantChange, GrantEvent, Layer, Loss, LossCause, Mode, Op, Record, Rules,
    Session, SessionId,
};
use crate::sys::{BytePath, ProcessId};

/// What one step produced.
#[derive(Debug, Default)]
pub(crate) struct Output {
    /// For the store, in order: the input record, completed, and any alerts.
    pub records: Vec<Record>,
    /// For the daemon.
    pub actions: Vec<Action>,
}

/// What the daemon must do. Offline, these are dropped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// This process is a client: tell the kernel, before the hook is answered.
    MarkClient(ProcessId),
    /// Kill an offending call's live processes. Never holds a client. Enforce mode only.
    Stop {
        /// The call.
        call: Option<CallId>,
        /// Its processes, oldest first.
        processes: Vec<ProcessId>,
    },
    /// The session changed (`done` or `permitted`) a protected or locked path, or a directory above
    /// one. Sent in audit mode too. A rename gives one for each guarded side.
    Guarded {
        /// When.
        time: Timestamp,
        /// The path.
        path: BytePath,
        /// The operation.
        op: Op,
        /// The kernel killed the process as the operation returned.
        killed: bool,
        /// For a rename, its other name.
        other: Option<BytePath>,
        /// The call that changed it.
        call: Option<CallId>,
        /// Whether it was allowed to.
        standing: ChangeStatus,
    },
    /// Changes were lost.
    Gap,
}

/// On what footing a guarded path was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeStatus {
    /// A grant or the bootstrap window allowed it: the new baseline.
    Granted,
    /// The client saved its own settings outside a tool call: fine unless the hook entries changed.
    ClientSaved,
    /// Forbidden: put it back.
    Forbidden,
    /// Forbidden, but the path is in doubt: report a conflict.
    Doubtful,
}

/// The cross-check of one session.
pub(crate) struct Correlator {
    session: SessionId,
    rules: Rules,
    /// The rules and the grants, compiled.
    table: Arc<Table>,
    table_is_stale: bool,
    grants: Vec<Grant>,
    mode: Mode,
    landlocked: bool,
    /// A client's settings register the gate.
    gated: bool,
    /// The calls come from another team's hook, which the session did not know of.
    foreign_hook: bool,
    /// The input has process records.
    sees_processes: bool,
    /// When a hook was last heard.
    heard: Option<Timestamp>,
    /// When kernel events were last lost.
    gap: Option<Timestamp>,
    /// When a write's path was last in doubt.
    doubtful_write: Option<Timestamp>,
    tree: ProcessTree,
    calls: Calls,
    alerts: Alerts,
    stream: Stream,
}

impl Correlator {
    /// `start` is the session's first record, with its rules; `table` is those rules compiled.
    pub(crate) fn new(session: SessionId, start: &Session, table: Arc<Table>) -> Self {
        let rules = start.rules.clone().unwrap_or_default();
        Self {
            alerts: Alerts::new(session.clone(), 0),
            session,
            table,
            table_is_stale: false,
            grants: Vec::new(),
            mode: start.mode,
            landlocked: start.layers.contains(&Layer::Landlock),
            gated: start.layers.contains(&Layer::Gate) || !rules.hooked.is_empty(),
            rules,
            foreign_hook: false,
            sees_processes: false,
            heard: None,
            gap: None,
            doubtful_write: None,
            tree: ProcessTree::default(),
            calls: Calls::default(),
            stream: Stream::default(),
        }
    }

    /// Goes on with a session after a restart: numbers alerts from `alerts + 1`, and knows `clients`.
    pub(crate) fn resume(&mut self, alerts: u64, clients: &[ProcessId]) {
        self.alerts = Alerts::new(self.session.clone(), alerts);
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
        match &mut record.body {
            Body::Write(write) => self.write(write, time, out),
            Body::Process(process) => self.process(process, time, out),
            body @ (Body::Call(_) | Body::CallEnd(_) | Body::Hook(_)) => {
                if !self.message(body, time, out) {
                    return false;
                }
            }
            Body::Grant(change) => self.grant(change, time),
            Body::Loss(loss) => self.loss(loss, time, out),
            Body::Alert(_) | Body::Session(_) | Body::Response(_) => {}
        }
        self.stream.push(record, &mut out.records);
        if self.alerts.due.is_some_and(|due| due <= time) {
            self.alerts.recount();
        }
        self.emit_alerts(out);
        true
    }

    /// What to tell the agent after `call` ends, once: it covers alerts that it has not heard of.
    pub(crate) fn feedback(&mut self, call: &str) -> Option<String> {
        self.alerts.tell(|other| other != call && self.calls.is_open(other))
    }

    /// Whether `pid` is a client or runs beneath one.
    #[cfg(test)]
    fn under_client(&self, pid: u32) -> bool {
        self.tree.get(pid).is_some_and(|node| node.place != ProcessRole::NoClient)
    }

    /// How many calls were allowed and have not ended.
    pub(crate) fn open_calls(&self) -> usize {
        self.calls.open_count()
    }

    /// How many alerts have been raised.
    pub(crate) fn alerts_raised(&self) -> u64 {
        self.alerts.raised
    }

    /// `respond` found that the client's save of `path` changed its hook entries.
    pub(crate) fn hooks_changed(&mut self, time: Timestamp, path: BytePath, out: &mut Output) {
        let time = self.stream.stamp(time);
        self.alerts.raise(time, wording::hooks_changed(path), 1);
        self.emit_alerts(out);
    }

    /// When `tick` is next needed; `None` while nothing is pending, so an idle daemon sleeps.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.stream.deadline().into_iter().chain(self.alerts.due).min()
    }

    /// Emits what has waited long enough.
    pub(crate) fn tick(&mut self, now: Timestamp, out: &mut Output) {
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

    fn emit_alerts(&mut self, out: &mut Output) {
        if !self.alerts.ready.is_empty() {
            self.stream.release(&mut out.records);
            out.records.append(&mut self.alerts.ready);
        }
    }

    fn grant(&mut self, change: &GrantChange, time: Timestamp) {
        self.grants.retain(|grant| grant.until > time && *grant != change.grant);
        if change.event == GrantEvent::Opened {
            self.grants.push(change.grant.clone());
        }
        self.table_is_stale = true;
    }

    /// Takes the table for the grants that have been fed, which spares compiling it here.
    pub(crate) fn set_table(&mut self, table: Arc<Table>) {
        (self.table, self.table_is_stale) = (table, false);
    }

    fn refresh_table(&mut self) {
        // The daemon gives no grant that does not compile; one from a file then opens nothing.
        let compile = |grants| Table::compile(&self.rules, grants);
        if let Ok(table) = compile(&self.grants).or_else(|_| compile(&[])) {
            self.table = table.into();
        }
        self.table_is_stale = false;
    }

    fn loss(&mut self, loss: &Loss, time: Timestamp, out: &mut Output) {
        // What the store dropped has still been through the cross-check.
        if loss.cause != LossCause::Store {
            self.gap = Some(time);
            out.actions.push(Action::Gap);
        }
        if loss.processes > 0 {
            self.tree.doubt_forks();
        }
        self.alerts.raise(time, wording::events_lost(loss), loss.count.max(1));
    }

    fn origin(&mut self, pid: u32) -> Origin {
        let Some(node) = self.tree.get(pid) else { return Origin::default() };
        let (chain, place) = (node.lineage.chain(), node.place);
        let mut call = None;
        if let ProcessRole::InSubtree(head) = place
            && let Some(SubtreeKind::Call(binding)) =
                self.tree.subtree(head).map(|subtree| &subtree.work)
        {
            call = Some(binding.known.clone());
        }
        Origin { call, chain }
    }
}
