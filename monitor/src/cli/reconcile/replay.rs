//! Runs the records of any number of sessions through a correlator each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::root::RootFinder;
use crate::correlator::{Correlator, Output};
use crate::policies::Table;
use crate::records::{AlertRule, Body, CallId, Record, Session, SessionId, SessionState};

/// How many sessions are followed at once.
const MAX_SESSIONS: usize = 256;
/// How many of a session's alerts are held back for their final counts, and how many of its calls
/// are remembered to find duplicates.
const MAX_HELD: usize = 1024;

/// Receives the records that the replay produces.
pub(crate) type RecordSink<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// What the replay did with an input record.
#[derive(PartialEq)]
pub(crate) enum ReplayOutcome {
    Used,
    Duplicate,
    Untrusted,
}

/// What reading ahead has shown of a session, and then its replay.
#[derive(Default)]
struct SessionReplay {
    /// Its first record, and the time of that.
    start: Option<(Timestamp, Session)>,
    /// The allow log knows it by the same id.
    in_log: bool,
    /// The events file has its calls, so the daemon correlated them at the time.
    has_live_calls: bool,
    correlator: Option<Correlator>,
    /// The latest calls, with their times and whether the events file gave them.
    calls: VecDeque<(CallId, Timestamp, bool)>,
    alerts: VecDeque<Record>,
    closing: Option<Record>,
}

pub(crate) struct Replay<'a> {
    sessions: BTreeMap<SessionId, SessionReplay>,
    /// Gives the rules for a session that records none.
    root: &'a mut RootFinder,
    /// The allow log has calls that no hook process is on record for.
    foreign_log: bool,
    /// How many calls were allowed and never ended.
    pub unended: usize,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(root: &'a mut RootFinder) -> Self {
        Self { sessions: BTreeMap::new(), root, foreign_log: false, unended: 0 }
    }

    /// Learns of a session from a record of the events file that is still to come.
    pub(crate) fn preview_event(&mut self, record: &Record) {
        if matches!(record.body, Body::Alert(_)) {
            return;
        }
        self.root.preview(record);
        let state = self.sessions.entry(record.session.clone()).or_default();
        match &record.body {
            Body::Session(session) if session.rules.is_some() || state.start.is_none() => {
                // A closing record still tells the root and the layers, but not the start.
                let running = session.state == SessionState::Running;
                let time = if running { record.time } else { Timestamp::MIN };
                state.start = Some((time, Session::clone(session)));
            }
            Body::Call(_) | Body::Hook(_) => state.has_live_calls = true,
            _ => {}
        }
    }

    /// The same for the allow log.
    pub(crate) fn preview_call(&mut self, record: &Record) {
        self.root.preview(record);
        if let Body::Call(call) = &record.body {
            self.foreign_log |= call.pid.is_none();
        }
        if let Some(state) = self.sessions.get_mut(&record.session) {
            state.in_log = true;
        }
    }

    /// Takes the next record of the events file or of the allow log.
    pub(crate) fn take(
        &mut self,
        record: Record,
        from_events: bool,
        sink: RecordSink<'_>,
    ) -> Result<ReplayOutcome> {
        if from_events { self.event(record, sink) } else { self.logged(record, sink) }
    }

    fn event(&mut self, record: Record, sink: RecordSink<'_>) -> Result<ReplayOutcome> {
        let running = || self.sessions.iter().filter(|(_, state)| state.correlator.is_some());
        if self.sessions.len() > MAX_SESSIONS && running().count() > MAX_SESSIONS {
            let age = |state: &SessionReplay| {
                (!state.has_ended(), state.start.as_ref().map(|start| start.0))
            };
            let oldest = running().min_by_key(|(_, state)| age(state));
            if let Some(id) = oldest.map(|(id, _)| id.clone()) {
                self.close(&id, sink)?;
            }
        }
        self.feed(record, true, sink)
    }

    /// Another team's hook does not know agentwatch's session ids, so its calls go to every session
    /// that is running.
    fn logged(&mut self, record: Record, sink: RecordSink<'_>) -> Result<ReplayOutcome> {
        if !matches!(record.body, Body::Call(_) | Body::CallEnd(_) | Body::Hook(_)) {
            return Ok(ReplayOutcome::Used);
        }
        if self.sessions.contains_key(&record.session) {
            return self.feed(record, false, sink);
        }
        let takes = |state: &SessionReplay| {
            let began = state.start.as_ref().is_none_or(|(start, _)| *start <= record.time);
            began && !state.has_ended() && (!state.in_log || record.session.is_empty())
        };
        let ids =
            Vec::from_iter(self.sessions.iter().filter(|it| takes(it.1)).map(|it| it.0.clone()));
        let mut outcome = ReplayOutcome::Used;
        for session in ids {
            outcome = self.feed(Record { session, ..record.clone() }, false, sink)?;
        }
        Ok(outcome)
    }

    fn feed(
        &mut self,
        record: Record,
        from_events: bool,
        sink: RecordSink<'_>,
    ) -> Result<ReplayOutcome> {
        let Some(state) = self.sessions.get_mut(&record.session) else {
            return Ok(ReplayOutcome::Used);
        };
        if state.is_duplicate(&record, from_events) {
            return Ok(ReplayOutcome::Duplicate);
        }
        let correlator = match &mut state.correlator {
            Some(correlator) => correlator,
            none => {
                let mut start = state.start.clone().unwrap_or_default().1;
                let rules = start.rules.take().map_or_else(|| self.root.rules(&start), Ok)?;
                let table = Arc::new(Table::compile(&rules, &[])?);
                start.rules = Some(rules);
                let correlator =
                    none.insert(Correlator::new(record.session.clone(), &start, table));
                // Only its own record can say that a session had no hook.
                correlator
                    .replay((self.foreign_log || state.start.is_none()) && !state.has_live_calls);
                correlator
            }
        };
        let mut out = Output::default();
        match &record.body {
            // Only the daemon, which could read the file, knew that its hooks had changed.
            Body::Alert(alert)
                if alert.rule == AlertRule::ProtectedWrite && alert.write.is_none() =>
            {
                if let Some(path) = alert.path.as_ref().filter(|_| alert.policy.is_some()) {
                    for _ in 0..alert.count.min(MAX_HELD as u64) {
                        correlator.hooks_changed(record.time, path.clone(), &mut out);
                    }
                }
            }
            Body::Alert(alert) => correlator.repeat_if_live_only(record.time, alert, &mut out),
            Body::Session(session) if session.state != SessionState::Running => {
                state.closing = Some(record);
            }
            _ => {
                if !correlator.feed(record, &mut out) {
                    return Ok(ReplayOutcome::Untrusted);
                }
            }
        }
        state.emit(out, sink).map(|()| ReplayOutcome::Used)
    }

    /// Ends a session: its alerts with their final counts, then its closing record.
    fn close(&mut self, id: &SessionId, sink: RecordSink<'_>) -> Result<()> {
        let Some(mut state) = self.sessions.remove(id) else { return Ok(()) };
        let mut out = Output::default();
        let mut raised = 0;
        if let Some(correlator) = &mut state.correlator {
            correlator.flush(&mut out);
            self.unended += correlator.open_calls();
            raised = correlator.alerts_raised();
        }
        state.emit(out, sink)?;
        if let Some(Record { body: Body::Session(session), .. }) = &mut state.closing {
            session.alerts = raised;
        }
        state.alerts.into_iter().chain(state.closing).try_for_each(sink)
    }

    pub(crate) fn finish(&mut self, sink: RecordSink<'_>) -> Result<()> {
        Vec::from_iter(self.sessions.keys().cloned()).iter().try_for_each(|id| self.close(id, sink))
    }
}

impl SessionReplay {
    fn has_ended(&self) -> bool {
        let closing = self.closing.as_ref().map(|record| &record.body);
        matches!(closing, Some(Body::Session(session)) if session.state == SessionState::Ended)
    }

    /// Whether this call has come already, from the other file or at the same instant.
    fn is_duplicate(&mut self, record: &Record, from_events: bool) -> bool {
        let Body::Call(call) = &record.body else { return false };
        let had = |(id, time, source): &(CallId, Timestamp, bool)| {
            *id == call.call && (*time == record.time || (*source && !from_events))
        };
        if self.calls.iter().any(had) {
            return true;
        }
        if self.calls.len() == MAX_HELD {
            self.calls.pop_front();
        }
        self.calls.push_back((call.call.clone(), record.time, from_events));
        false
    }

    /// Passes records on, but holds alerts back while their counts may rise.
    fn emit(&mut self, out: Output, sink: RecordSink<'_>) -> Result<()> {
        for record in out.records {
            let Body::Alert(alert) = &record.body else {
                sink(record)?;
                continue;
            };
            let same =
                |held: &&mut Record| matches!(&held.body, Body::Alert(it) if it.id == alert.id);
            match self.alerts.iter_mut().rfind(same) {
                Some(held) => *held = record,
                None => self.alerts.push_back(record),
            }
            if self.alerts.len() > MAX_HELD {
                self.alerts.pop_front().into_iter().try_for_each(&mut *sink)?;
            }
        }
        Ok(())
    }
}
