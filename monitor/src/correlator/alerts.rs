//! Numbers alerts, folds their repeats, and tracks which have been reported to the agent.

use std::collections::VecDeque;
use std::iter;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::declared::{is_recursive_op, split};
use crate::records::{Alert, AlertRule, Body, CallId, Record, SessionId, Write};
use crate::sys::BytePath;

/// How many alerts still take repeats. An older one is final.
const MAX_OPEN_ALERTS: usize = 512;
/// Beyond this many keys they are all forgotten, and the next repeat is a new alert.
const MAX_KEYS: usize = 8192;
/// How long a higher count may wait to be recorded.
const RECOUNT_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
/// A series ends after this long with no event, unless its events are all on one path.
const SERIES_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// How many alerts one piece of feedback spells out.
const MAX_ALERTS_IN_FEEDBACK: usize = 3;

/// What makes two events of one call, under one rule, part of the same series.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Similarity {
    Path(Option<BytePath>),
    /// One process removing or changing a whole tree, as `rm -r` does.
    Recursive(u32),
    /// One process working in one directory.
    Directory(u32, BytePath),
    /// Any two writes. This bounds the alerts of a flood.
    Any,
}

impl Similarity {
    /// How many alerts a series gets before further events fold into the last.
    fn max_alerts(&self) -> u32 {
        match self {
            Self::Path(_) | Self::Recursive(_) => 1,
            Self::Directory(..) => 4,
            Self::Any => 32,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    rule: AlertRule,
    call: Option<CallId>,
    similarity: Similarity,
}

/// The series that an event may belong to, the narrowest first.
fn keys(
    rule: AlertRule,
    call: Option<&CallId>,
    path: Option<&BytePath>,
    write: Option<&Write>,
) -> impl Iterator<Item = SeriesKey> {
    let wider = write.zip(path).into_iter().flat_map(|(write, path)| {
        let directory = || Similarity::Directory(write.pid, split(path.as_bytes()).0.into());
        let recursive = is_recursive_op(write.op).then_some(Similarity::Recursive(write.pid));
        recursive.into_iter().chain(iter::once_with(directory)).chain([Similarity::Any])
    });
    iter::once(Similarity::Path(path.cloned())).chain(wider).map(move |similarity| SeriesKey {
        rule,
        call: call.cloned(),
        similarity,
    })
}

/// Similar events that follow one another.
struct Series {
    alerts: u32,
    /// The number of its latest alert.
    latest: u64,
    time: Timestamp,
}

/// An alert that still takes repeats.
struct OpenAlert {
    alert: Alert,
    time: Timestamp,
    /// The count when it was last recorded.
    recorded: u64,
    /// It has been considered for feedback to the agent.
    reported: bool,
}

pub(crate) struct Alerts {
    session: SessionId,
    /// How many have been raised. The last of `open` has this number.
    pub raised: u64,
    open: VecDeque<OpenAlert>,
    series: FxHashMap<SeriesKey, Series>,
    /// Records that wait for the one that caused them to go first.
    pub ready: Vec<Record>,
    /// When higher counts are next recorded.
    pub due: Option<Timestamp>,
}

impl Alerts {
    pub(crate) fn new(session: SessionId, raised: u64) -> Self {
        Self {
            session,
            raised,
            open: VecDeque::new(),
            series: FxHashMap::default(),
            ready: Vec::new(),
            due: None,
        }
    }

    /// Counts `write` in the alert that it repeats, if there is one.
    pub(crate) fn repeats(
        &mut self,
        time: Timestamp,
        rule: AlertRule,
        path: &BytePath,
        write: &Write,
    ) -> bool {
        self.fold(
            time,
            keys(rule, write.call.as_ref(), Some(path), Some(write)),
            write.count.into(),
        )
    }

    /// Adds `count` to the latest alert of the first series that has used up its alerts. Returns
    /// false if none has. `open` holds consecutive alerts, up to number `raised`.
    fn fold(
        &mut self,
        time: Timestamp,
        mut keys: impl Iterator<Item = SeriesKey>,
        count: u64,
    ) -> bool {
        let first = self.raised - self.open.len() as u64 + 1;
        let repeated = keys.find_map(|key| {
            let series = self.series.get_mut(&key)?;
            let same_path = matches!(key.similarity, Similarity::Path(_));
            if series.latest < first
                || (!same_path && time.duration_since(series.time) > SERIES_TIMEOUT)
            {
                series.alerts = 0;
            }
            series.time = time;
            (series.alerts >= key.similarity.max_alerts()).then_some(series.latest)
        });
        let Some(open) = repeated.and_then(|n| self.open.get_mut((n - first) as usize)) else {
            return false;
        };
        open.alert.count = open.alert.count.saturating_add(count);
        self.due.get_or_insert_with(|| time.saturating_add(RECOUNT_INTERVAL).unwrap_or(time));
        true
    }

    /// Raises `alert` for `count` events, or adds them to the alert that they repeat.
    pub(crate) fn raise(&mut self, time: Timestamp, alert: Alert, count: u64) {
        let keys =
            || keys(alert.rule, alert.call.as_ref(), alert.path.as_ref(), alert.write.as_ref());
        if self.fold(time, keys(), count) {
            return;
        }
        if self.open.len() == MAX_OPEN_ALERTS {
            self.recount();
            self.open.pop_front();
        }
        if self.series.len() > MAX_KEYS {
            self.series.clear();
        }
        self.raised += 1;
        for key in keys() {
            let series = self.series.entry(key).or_insert(Series { alerts: 0, latest: 0, time });
            *series = Series { alerts: series.alerts + 1, latest: self.raised, time };
        }
        let alert = Alert { id: format!("{}-{}", self.session, self.raised), count, ..alert };
        self.ready.push(Record::new(time, self.session.clone(), Body::Alert(alert.clone().into())));
        self.open.push_back(OpenAlert { alert, time, recorded: count, reported: false });
    }

    /// Records again each alert whose count has risen. It keeps the time of its first event.
    pub(crate) fn recount(&mut self) {
        self.due = None;
        for open in self.open.iter_mut().filter(|open| open.recorded != open.alert.count) {
            open.recorded = open.alert.count;
            let body = Body::Alert(open.alert.clone().into());
            self.ready.push(Record::new(open.time, self.session.clone(), body));
        }
    }

    /// The alerts not yet reported to the agent, apart from those of calls that are `busy`.
    pub(crate) fn take_feedback(&mut self, busy: impl Fn(&str) -> bool) -> Option<String> {
        let mut unreported = Vec::new();
        for open in &mut self.open {
            if !open.reported && !open.alert.call.as_deref().is_some_and(&busy) {
                open.reported = true;
                unreported.extend(concerns_agent(&open.alert).then_some(&open.alert));
            }
        }
        let shown = &unreported[..unreported.len().min(MAX_ALERTS_IN_FEEDBACK)];
        let mut sentences: Vec<&str> = shown.iter().map(|alert| &*alert.message).collect();
        for alert in shown {
            if !sentences.contains(&&*alert.advice) {
                sentences.push(&alert.advice);
            }
        }
        let mut text = sentences.join(" ");
        if unreported.len() > MAX_ALERTS_IN_FEEDBACK {
            text +=
                &format!(" {} more alerts were raised.", unreported.len() - MAX_ALERTS_IN_FEEDBACK);
        }
        (!unreported.is_empty()).then(|| format!("agentwatch: {text}"))
    }
}

/// Whether the agent can do anything about it.
fn concerns_agent(alert: &Alert) -> bool {
    match alert.rule {
        AlertRule::EventsLost | AlertRule::HookSilent | AlertRule::UnexplainedWrite => false,
        _ => alert.call.is_some() || alert.write.is_some(),
    }
}
