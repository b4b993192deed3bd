//! Runs the records of any number of sessions through a correlator each.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::root::Root;
use crate::correlator::{Correlator, Output};
use crate::policies::Table;
use crate::records::{AlertRule, Body, CallId, Record, Session, SessionId, SessionState};

/// How many sessions are followed at once.
const MAX_SESSIONS: usize = 256;
/// How many of a session's alerts are held back for their final counts, and how many of its calls
/// are remembered to find duplicates.
const MAX_HELD: usize = 1024;

/// Where results go.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Record) -> Result<()>;

/// What became of a record.
#[derive(PartialEq)]
pub(crate) enum Fate {
    Used,
    Duplicate,
    NotBelieved,
}

/// What reading ahead has shown of a session, and then its replay.
#[derive(Default)]
struct Slot {
    /// Its first record, and the time of that.
    start: Option<(Timestamp, Session)>,
    /// The allow log knows it by the same id.
    in_log: bool,
    /// Its calls were made known to the live cross-check.
    heard_live: bool,
    correlator: Option<Correlator>,
    /// The latest calls, with their times and whether the events file gave them.
    calls: VecDeque<(CallId, Timestamp, bool)>,
    alerts: VecDeque<Record>,
    closing: Option<Record>,
}

pub(crate) struct Replay<'a> {
    slots: BTreeMap<SessionId, Slot>,
    /// Gives the rules for a session that records none.
    root: &'a mut Root,
    /// The allow log has calls that no hook process is on record for.
    foreign_log: bool,
    /// How many calls were allowed and never ended.
    pub unended: usize,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(root: &'a mut Root) -> Self {
        Self { slots: BTreeMap::new(), root, foreign_log: false, unended: 0 }
    }

    /// Learns of a session from a record of the events file that is still to come.
    pub(crate) fn preview_event(&mut self, record: &Record) {
        if matches!(record.body, Body::Alert(_)) {
            return;
        }
        self.root.preview(record);
        let slot = self.slots.entry(record.session.clone()).or_default();
        match &record.body {
            Body::Session(session) if session.rules.is_some() || slot.start.is_none() => {
                // A closing record still tells the root and the layers, but not the start.
                let running = session.state == SessionState::Running;
                let time = if running { record.time } else { Timestamp::MIN };
                slot.start = Some((time, Session::clone(session)));
            }
            Body::Call(_) | Body::Hook(_) => slot.heard_live = true,
            _ => {}
        }
    }

    /// The same for the allow log.
    pub(crate) fn preview_call(&mut self, record: &Record) {
        self.root.preview(record);
        if let Body::Call(call) = &record.body {
            self.foreign_log |= call.pid.is_none();
        }
        if let Some(slot) = self.slots.get_mut(&record.session) {
            slot.in_log = true;
        }
    }

    /// Takes the next record of the events file or of the allow log.
    pub(crate) fn take(
        &mut self,
        record: Record,
        from_events: bool,
        sink: Sink<'_>,
    ) -> Result<Fate> {
        if from_events { self.event(record, sink) } else { self.logged(record, sink) }
    }

    fn event(&mut self, record: Record, sink: Sink<'_>) -> Result<Fate> {
        let running = || self.slots.iter().filter(|(_, slot)| slot.correlator.is_some());
        if self.slots.len() > MAX_SESSIONS && running().count() > MAX_SESSIONS {
            let age = |slot: &Slot| (!slot.has_ended(), slot.start.as_ref().map(|start| start.0));
            let oldest = running().min_by_key(|(_, slot)| age(slot));
            if let Some(id) = oldest.map(|(id, _)| id.clone()) {
                self.close(&id, sink)?;
            }
        }
        self.feed(record, true, sink)
    }

    /// Another team's hook does not know agentwatch's session ids, so its calls go to every session
    /// that is running.
    fn logged(&mut self, record: Record, sink: Sink<'_>) -> Result<Fate> {
        if !matches!(record.body, Body::Call(_) | Body::CallEnd(_) | Body::Hook(_)) {
            return Ok(Fate::Used);
        }
        if self.slots.contains_key(&record.session) {
            return self.feed(record, false, sink);
        }
        let takes = |slot: &Slot| {
            let began = slot.start.as_ref().is_none_or(|(start, _)| *start <= record.time);
            began && !slot.has_ended() && (!slot.in_log || record.session.is_empty())
        };
        let ids = Vec::from_iter(self.slots.iter().filter(|it| takes(it.1)).map(|it| it.0.clone()));
        let mut fate = Fate::Used;
        for session in ids {
            fate = self.feed(Record { session, ..record.clone() }, false, sink)?;
        }
        Ok(fate)
    }

    fn feed(&mut self, record: Record, from_events: bool, sink: Sink<'_>) -> Result<Fate> {
        let Some(slot) = self.slots.get_mut(&record.session) else { return Ok(Fate::Used) };
        if slot.has_had(&record, from_events) {
            return Ok(Fate::Duplicate);
        }
        let correlator = match &mut slot.correlator {
            Some(correlator) => correlator,
            none => {
                let mut start = slot.start.clone().unwrap_or_default().1;
                let rules = start.rules.take().map_or_else(|| self.root.rules(&start), Ok)?;
                let table = Arc::new(Table::compile(&rules, &[])?);
                start.rules = Some(rules);
                let correlator =
                    none.insert(Correlator::new(record.session.clone(), &start, table));
                // Only its own record can say that a session had no hook.
                correlator.replay((self.foreign_log || slot.start.is_none()) && !slot.heard_live);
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
            Body::Alert(_) => {}
            Body::Session(session) if session.state != SessionState::Running => {
                slot.closing = Some(record);
            }
            _ => {
                if !correlator.feed(record, &mut out) {
                    return Ok(Fate::NotBelieved);
                }
            }
        }
        slot.pass_on(out, sink).map(|()| Fate::Used)
    }

    /// Ends a session: its alerts with their final counts, then its closing record.
    fn close(&mut self, id: &SessionId, sink: Sink<'_>) -> Result<()> {
        let Some(mut slot) = self.slots.remove(id) else { return Ok(()) };
        let mut out = Output::default();
        let mut raised = 0;
        if let Some(correlator) = &mut slot.correlator {
            correlator.flush(&mut out);
            self.unended += correlator.open_calls();
            raised = correlator.alerts_raised();
        }
        slot.pass_on(out, sink)?;
        if let Some(Record { body: Body::Session(session), .. }) = &mut slot.closing {
            session.alerts = raised;
        }
        slot.alerts.into_iter().chain(slot.closing).try_for_each(sink)
    }

    pub(crate) fn finish(&mut self, sink: Sink<'_>) -> Result<()> {
        Vec::from_iter(self.slots.keys().cloned()).iter().try_for_each(|id| self.close(id, sink))
    }
}

impl Slot {
    fn has_ended(&self) -> bool {
        let closing = self.closing.as_ref().map(|record| &record.body);
        matches!(closing, Some(Body::Session(session)) if session.state == SessionState::Ended)
    }

    /// Whether this call has come already, from the other file or at the same instant.
    fn has_had(&mut self, record: &Record, from_events: bool) -> bool {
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
    fn pass_on(&mut self, out: Output, sink: Sink<'_>) -> Result<()> {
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
