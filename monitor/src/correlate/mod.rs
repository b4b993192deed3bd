//! Ties writes to calls and raises alerts: a state machine with no I/O and no clock.
#![allow(unused_variables, missing_docs)]

use std::sync::Arc;

use jiff::Timestamp;

use crate::policy::Table;
use crate::record::{CallId, Name, ProcessId, Record, Session, SessionId};

/// What one step produced.
#[derive(Debug, Default)]
pub struct Output {
    /// For the store, in order: the input record, completed, and any alerts.
    pub records: Vec<Record>,
    pub actions: Vec<Action>,
}

/// What the daemon must do. Offline, these are dropped.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// This process is a client: tell the kernel, before the hook is answered.
    MarkClient(ProcessId),
    /// Kill an offending call's live processes. Never holds a client. Enforce mode only.
    Stop { call: Option<CallId>, processes: Vec<ProcessId> },
    /// The session changed (`done` or `permitted`) a protected or locked path, or a directory above
    /// one. Sent in audit mode too. A rename gives one for each guarded side.
    Guarded { time: Timestamp, path: Name, call: Option<CallId>, standing: Standing },
    /// Changes were lost.
    Gap,
}

/// On what footing a guarded path was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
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
pub struct Correlator;

impl Correlator {
    /// `start` is the session's first record, with its rules; `table` is those rules compiled.
    pub fn new(session: SessionId, start: &Session, table: Arc<Table>) -> Self {
        unimplemented!()
    }

    /// Goes on with a session after a restart: numbers alerts from `alerts + 1`, and knows `clients`.
    pub fn resume(&mut self, alerts: u64, clients: &[ProcessId]) {
        unimplemented!()
    }

    /// Takes any record of the session: write, process, loss, grant, response, call, call-end, hook.
    /// Returns false if it was a hook message that is not believed.
    pub fn feed(&mut self, record: Record, out: &mut Output) -> bool {
        unimplemented!()
    }

    /// What to tell the agent after `call` ends, once: it covers alerts that it has not heard of.
    pub fn feedback(&mut self, call: &str) -> Option<String> {
        unimplemented!()
    }

    /// Whether `pid` is a client or runs beneath one.
    pub fn under_client(&self, pid: u32) -> bool {
        unimplemented!()
    }

    /// `respond` found that the client's save of `path` changed its hook entries.
    pub fn hooks_changed(&mut self, time: Timestamp, path: Name, out: &mut Output) {
        unimplemented!()
    }

    /// When `tick` is next needed; `None` while nothing is pending, so an idle daemon sleeps.
    pub fn deadline(&self) -> Option<Timestamp> {
        unimplemented!()
    }

    pub fn tick(&mut self, now: Timestamp, out: &mut Output) {
        unimplemented!()
    }

    /// Emits all that is pending. Feeding may go on afterwards.
    pub fn flush(&mut self, now: Timestamp, out: &mut Output) {
        unimplemented!()
    }
}
