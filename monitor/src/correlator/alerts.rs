//! Numbers alerts, folds their repeats, and tracks which have been reported to the agent.

use std::collections::VecDeque;
use std::iter;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::declared::split;
use crate::records::{Alert, AlertRule, Body, CallId, Record, SessionId, Write};
use crate::sys::BytePath;
use crate::sys::budget::{Charge, weigh};

/// How many alerts still take repeats. An older one is final.
const MAX_OPEN_ALERTS: usize = 512;
/// The most memory that they take.
const MAX_OPEN_BYTES: usize = 4 << 20;
/// Beyond this many keys they are all forgotten, and the next repeat is a new alert.
const MAX_KEYS: usize = 8192;
/// The same once its user's memory is used up.
const MIN_KEYS: usize = 64;
/// How long a higher count may wait to be recorded.
const RECOUNT_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
/// A series ends after this long with no event, unless its events are all on one path.
const SERIES_TIMEOUT: SignedDuration = SignedDuration::from_secs(10);
/// How many more paths an alert lists after its first.
const MAX_MORE_PATHS: usize = 20;
/// In an alert's advice, this stands for its id.
pub(super) const OWN_ID: &str = "\0";
/// How many alerts one piece of feedback spells out.
const MAX_ALERTS_IN_FEEDBACK: usize = 3;

/// What several forbidden changes have in common if they are one alert.
#[derive(Clone, Default)]
pub(super) struct Cause {
    /// The pid of the command that a shell started, which may have had its children write. A shell's own
    /// redirections have none, since each was typed for itself.
    pub command: Option<u32>,
    /// Where the change is: one program's changes in one such place are a loop's.
    pub places: Vec<BytePath>,
}

/// What makes two events of one call, under one rule, part of the same series.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Similarity {
    Path(Option<BytePath>),
    /// One command, by its pid.
    Command(u32),
    /// One program, and a place of [`Cause::places`].
    Place(BytePath, BytePath),
    /// One process working in one directory.
    Directory(u32, BytePath),
    /// Any two writes. This bounds the alerts of a flood.
    Any,
}

impl Similarity {
    /// How many alerts a series gets before further events fold into the last.
    fn max_alerts(&self) -> u32 {
        match self {
            Self::Path(_) | Self::Command(_) | Self::Place(..) => 1,
            Self::Directory(..) => 4,
            Self::Any => 32,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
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
    write: Option<(&Write, &Cause)>,
) -> impl Iterator<Item = SeriesKey> {
    let wider = write.zip(path).into_iter().flat_map(|((write, cause), path)| {
        let directory = || Similarity::Directory(write.pid, split(path.as_bytes()).0.into());
        let places =
            cause.places.iter().map(|place| Similarity::Place(write.exe.clone(), place.clone()));
        let command = cause.command.map(Similarity::Command).into_iter();
        // An alert that is in doubt must not take in the changes that are not.
        command
            .chain(places)
            .filter(|_| !write.doubtful_path)
            .chain(iter::once_with(directory))
            .chain([Similarity::Any])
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
    /// It has changed since it was last recorded.
    has_changed: bool,
    /// It has been considered for feedback to the agent.
    reported: bool,
    memory: Charge,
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
    /// That of `series`.
    pub memory: Charge,
}

impl Alerts {
    pub(crate) fn new(session: SessionId) -> Self {
        Self {
            session,
            raised: 0,
            memory: Charge::default(),
            open: VecDeque::new(),
            series: FxHashMap::default(),
            ready: Vec::new(),
            due: None,
        }
    }

    /// Counts a change to `path` in the alert that it repeats, if there is one.
    pub(super) fn repeats(
        &mut self,
        time: Timestamp,
        rule: AlertRule,
        path: &BytePath,
        write: (&Write, &Cause),
        count: u64,
    ) -> bool {
        self.fold(
            time,
            keys(rule, write.0.call.as_ref(), Some(path), Some(write)),
            Some(path),
            count,
        )
        .is_some()
    }

    /// Adds `count` to the latest alert of the first series that has used up its alerts, and returns
    /// its number. `open` holds consecutive alerts, up to number `raised`.
    fn fold(
        &mut self,
        time: Timestamp,
        mut keys: impl Iterator<Item = SeriesKey>,
        path: Option<&BytePath>,
        count: u64,
    ) -> Option<u64> {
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
        let OpenAlert { alert, has_changed, .. } =
            self.open.get_mut((repeated? - first) as usize)?;
        alert.count = alert.count.saturating_add(count);
        let is_new = |path: &&BytePath| {
            alert.more_paths.len() < MAX_MORE_PATHS
                && !alert.path.iter().chain(&alert.more_paths).any(|it| it == *path)
        };
        alert.more_paths.extend(path.filter(is_new).cloned());
        *has_changed = true;
        self.due.get_or_insert_with(|| time.saturating_add(RECOUNT_INTERVAL).unwrap_or(time));
        repeated
    }

    /// Raises `alert` for `count` events, or adds them to the alert that they repeat.
    pub(crate) fn raise(&mut self, time: Timestamp, alert: Alert, count: u64) {
        self.raise_for(time, alert, &Cause::default(), count);
    }

    /// Raises `alert`, though there is one like it.
    pub(crate) fn raise_anew(&mut self, time: Timestamp, alert: Alert) {
        self.series.retain(|key, _| key.rule != alert.rule);
        self.raise(time, alert, 1);
    }

    /// The same for an alert about a write.
    pub(super) fn raise_for(&mut self, time: Timestamp, alert: Alert, cause: &Cause, count: u64) {
        let write = alert.write.as_ref().map(|write| (write, cause));
        let keys =
            Vec::from_iter(keys(alert.rule, alert.call.as_ref(), alert.path.as_ref(), write));
        let key_bytes = size_of::<(SeriesKey, Series)>()
            + alert.path.as_ref().map_or(0, |it| it.as_bytes().len());
        let is_full = self.memory.room() < key_bytes && self.series.len() > MIN_KEYS;
        if self.series.len() > MAX_KEYS || is_full {
            self.series = FxHashMap::default();
            self.memory.force(0);
        }
        self.memory.force(self.memory.amount().max(self.series.len() * key_bytes));
        if let Some(latest) = self.fold(time, keys.iter().cloned(), alert.path.as_ref(), count) {
            // So that `repeats` knows the next one, which saves wording it.
            let narrow = keys.into_iter().filter(|key| key.similarity.max_alerts() == 1);
            return self.series.extend(narrow.map(|key| (key, Series { alerts: 1, latest, time })));
        }
        let memory = self.memory.beside(weigh(&alert));
        let is_full = |open: &VecDeque<OpenAlert>| {
            let bytes: usize = open.iter().map(|it| it.memory.amount()).sum();
            open.len() == MAX_OPEN_ALERTS
                || bytes > MAX_OPEN_BYTES
                || bytes > 0 && memory.room() == 0
        };
        while is_full(&self.open) {
            self.recount();
            self.open.pop_front();
        }
        self.raised += 1;
        for key in keys {
            let series = self.series.entry(key).or_insert(Series { alerts: 0, latest: 0, time });
            *series = Series { alerts: series.alerts + 1, latest: self.raised, time };
        }
        let id = format!("{}-{}", self.session, self.raised);
        let alert =
            Alert { advice: alert.advice.replace(OWN_ID, &id), id, count: count.max(1), ..alert };
        self.ready.push(Record::new(time, self.session.clone(), Body::Alert(alert.clone().into())));
        self.open.push_back(OpenAlert { alert, time, has_changed: false, reported: false, memory });
    }

    /// Records again each alert whose count has risen. It keeps the time of its first event.
    pub(crate) fn recount(&mut self) {
        self.due = None;
        for open in self.open.iter_mut().filter(|open| open.has_changed) {
            open.has_changed = false;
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
            if !alert.agent_advice.is_empty() && !sentences.contains(&&*alert.agent_advice) {
                sentences.push(&alert.agent_advice);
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
        AlertRule::EventsLost
        | AlertRule::HookSilent
        | AlertRule::UnexplainedWrite
        | AlertRule::NotGuarded => false,
        _ => alert.call.is_some() || alert.write.is_some(),
    }
}
