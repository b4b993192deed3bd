use std::sync::Arc;

use jiff::Timestamp;

use super::convert::{freeze, freeze_each, thaw};
use super::policy::Table;
use super::record::{CallId, Name, Op, ProcessId, Record, Session, SessionId};
use crate::correlator::{self, ChangeStatus, GuardedChange};

#[derive(Debug, Default)]
pub struct Output {
    pub records: Vec<Record>,
    pub actions: Vec<Action>,
}

impl Output {
    /// Runs a step of the product's correlator, and adds what it emits.
    fn gather<T>(&mut self, step: impl FnOnce(&mut correlator::Output) -> T) -> T {
        let mut out = correlator::Output::default();
        let result = step(&mut out);
        self.records.extend(out.records.into_iter().filter_map(Record::freeze));
        self.actions.extend(out.actions.into_iter().filter_map(Action::freeze));
        result
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    MarkClient(ProcessId),
    Stop {
        call: Option<CallId>,
        processes: Vec<ProcessId>,
    },
    Guarded {
        time: Timestamp,
        path: Name,
        op: Op,
        killed: bool,
        other: Option<Name>,
        call: Option<CallId>,
        standing: Standing,
    },
    Gap,
}

impl Action {
    fn freeze(action: correlator::Action) -> Option<Self> {
        Some(match action {
            correlator::Action::MarkClient(id) => Self::MarkClient(freeze(&id).ok()?),
            correlator::Action::Stop { call, processes, .. } => {
                Self::Stop { call, processes: freeze_each(processes) }
            }
            correlator::Action::Guarded(GuardedChange {
                time,
                path,
                op,
                killed,
                other,
                call,
                status,
                ..
            }) => {
                let standing = match status {
                    ChangeStatus::Granted => Standing::Granted,
                    ChangeStatus::ClientSaved => Standing::ClientSaved,
                    ChangeStatus::Forbidden => Standing::Forbidden,
                    ChangeStatus::Doubtful => Standing::Doubtful,
                    _ => return None,
                };
                Self::Guarded { time, path, op, killed, other, call, standing }
            }
            correlator::Action::Gap => Self::Gap,
            _ => return None,
        })
    }

    pub(super) fn thaw(self) -> correlator::Action {
        match self {
            Self::MarkClient(id) => correlator::Action::MarkClient(thaw(&id)),
            Self::Stop { call, processes } => {
                correlator::Action::Stop { call, processes: thaw(&processes) }
            }
            Self::Guarded { time, path, op, killed, other, call, standing } => {
                let status = match standing {
                    Standing::Granted => ChangeStatus::Granted,
                    Standing::ClientSaved => ChangeStatus::ClientSaved,
                    Standing::Forbidden => ChangeStatus::Forbidden,
                    Standing::Doubtful => ChangeStatus::Doubtful,
                };
                let change = GuardedChange::new(time, path, op, call, status);
                correlator::Action::Guarded(GuardedChange { killed, other, ..change })
            }
            Self::Gap => correlator::Action::Gap,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Granted,
    ClientSaved,
    Forbidden,
    Doubtful,
}

pub struct Correlator {
    inner: correlator::Correlator,
}

impl Correlator {
    pub fn new(session: SessionId, start: &Session, table: Arc<Table>) -> Self {
        Self { inner: correlator::Correlator::new(session, &thaw(start), table.0.clone()) }
    }

    pub fn resume(&mut self, alerts: u64, clients: &[ProcessId]) {
        self.inner.resume(alerts, &thaw::<Vec<_>>(&clients));
    }

    pub fn set_table(&mut self, table: Arc<Table>) {
        self.inner.set_table(table.0.clone());
    }

    pub fn feed(&mut self, record: Record, out: &mut Output) -> bool {
        out.gather(|out| self.inner.feed(record.thaw(), out))
    }

    pub fn hooks_changed(&mut self, time: Timestamp, path: Name, out: &mut Output) {
        out.gather(|out| self.inner.hooks_changed(time, path, out));
    }

    pub fn tick(&mut self, now: Timestamp, out: &mut Output) {
        out.gather(|out| self.inner.tick(now, out));
    }

    pub fn flush(&mut self, out: &mut Output) {
        out.gather(|out| self.inner.flush(out));
    }

    forward! {
        fn replay(&mut self, foreign_hook: bool) = inner.replay;
        fn feedback(&mut self, call: &str) -> Option<String> = inner.feedback;
        fn open_calls(&self) -> usize = inner.open_calls;
        fn alerts_raised(&self) -> u64 = inner.alerts_raised;
        fn deadline(&self) -> Option<Timestamp> = inner.deadline;
    }
}
