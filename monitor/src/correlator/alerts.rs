//! Numbers alerts, folds their repeats, and remembers which the agent has heard of.

use std::collections::VecDeque;
use std::iter;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;

use super::named::{split, sweeps};
use crate::records::{Alert, AlertRule, Body, CallId, Record, SessionId, Write};
use crate::sys::BytePath;

/// How many alerts still take repeats. An older one is final.
const MAX_LIVE: usize = 512;
/// Beyond this many keys they are all forgotten, and the next repeat is a new alert.
const MAX_KEYS: usize = 8192;
/// How long a higher count may wait to be recorded.
const RECOUNT_AFTER: SignedDuration = SignedDuration::from_secs(1);
/// A run of incidents ends after so long a pause.
const PAUSE: SignedDuration = SignedDuration::from_secs(10);
/// How many alerts one piece of feedback spells out.
const TOLD_AT_ONCE: usize = 3;

/// What makes two incidents of one call, under one rule, the same alert.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Likeness {
    Path(Option<BytePath>),
    /// One process going through a tree.
    Sweep(u32),
    /// One process working in one directory.
    Directory(u32, BytePath),
    /// Anything at all.
    Flood,
}

impl Likeness {
    /// How many alerts a run of such incidents gets before the rest fold into the last.
    fn allowance(&self) -> u32 {
        match self {
            Self::Path(_) | Self::Sweep(_) => 1,
            Self::Directory(..) => 4,
            Self::Flood => 32,
        }
    }
}

type Key = (AlertRule, Option<CallId>, Likeness);

/// The runs that an incident may belong to, the closest first.
fn keys(
    rule: AlertRule,
    call: Option<&CallId>,
    path: Option<&BytePath>,
    write: Option<&Write>,
) -> impl Iterator<Item = Key> {
    let wider = write.zip(path).into_iter().flat_map(|(write, path)| {
        let directory = || Likeness::Directory(write.pid, split(path.as_bytes()).0.into());
        let sweep = sweeps(write.op).then_some(Likeness::Sweep(write.pid));
        sweep.into_iter().chain(iter::once_with(directory)).chain([Likeness::Flood])
    });
    iter::once(Likeness::Path(path.cloned()))
        .chain(wider)
        .map(move |like| (rule, call.cloned(), like))
}

/// A run of like incidents.
struct Run {
    alerts: u32,
    /// The number of its latest alert.
    latest: u64,
    time: Timestamp,
}

struct Live {
    alert: Alert,
    time: Timestamp,
    /// The count in the record.
    recorded: u64,
    /// The agent has heard of it.
    told: bool,
}

pub(crate) struct Alerts {
    session: SessionId,
    /// How many have been raised. The last of `live` has this number.
    pub raised: u64,
    live: VecDeque<Live>,
    runs: FxHashMap<Key, Run>,
    /// Records that wait for the one that caused them to go first.
    pub ready: Vec<Record>,
    /// When higher counts are next recorded.
    pub due: Option<Timestamp>,
}

impl Alerts {
    pub(crate) fn new(session: SessionId, raised: u64) -> Self {
        let (live, runs) = Default::default();
        Self { session, raised, live, runs, ready: Vec::new(), due: None }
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

    fn fold(&mut self, time: Timestamp, mut keys: impl Iterator<Item = Key>, count: u64) -> bool {
        let first = self.raised - self.live.len() as u64 + 1;
        let repeated = keys.find_map(|key| {
            let run = self.runs.get_mut(&key)?;
            let same_path = matches!(key.2, Likeness::Path(_));
            if run.latest < first || (!same_path && time.duration_since(run.time) > PAUSE) {
                run.alerts = 0;
            }
            run.time = time;
            (run.alerts >= key.2.allowance()).then_some(run.latest)
        });
        let Some(live) = repeated.and_then(|n| self.live.get_mut((n - first) as usize)) else {
            return false;
        };
        live.alert.count = live.alert.count.saturating_add(count);
        self.due.get_or_insert_with(|| time.saturating_add(RECOUNT_AFTER).unwrap_or(time));
        true
    }

    /// Raises `alert` for `count` incidents, or adds them to the alert that they repeat.
    pub(crate) fn raise(&mut self, time: Timestamp, alert: Alert, count: u64) {
        let keys =
            || keys(alert.rule, alert.call.as_ref(), alert.path.as_ref(), alert.write.as_ref());
        if self.fold(time, keys(), count) {
            return;
        }
        if self.live.len() == MAX_LIVE {
            self.recount();
            self.live.pop_front();
        }
        if self.runs.len() > MAX_KEYS {
            self.runs.clear();
        }
        self.raised += 1;
        for key in keys() {
            let run = self.runs.entry(key).or_insert(Run { alerts: 0, latest: 0, time });
            *run = Run { alerts: run.alerts + 1, latest: self.raised, time };
        }
        let alert = Alert { id: format!("{}-{}", self.session, self.raised), count, ..alert };
        self.ready.push(Record::new(time, self.session.clone(), Body::Alert(alert.clone().into())));
        self.live.push_back(Live { alert, time, recorded: count, told: false });
    }

    /// Records again each alert whose count has risen. It keeps the time of its first incident.
    pub(crate) fn recount(&mut self) {
        self.due = None;
        for live in self.live.iter_mut().filter(|live| live.recorded != live.alert.count) {
            live.recorded = live.alert.count;
            let body = Body::Alert(live.alert.clone().into());
            self.ready.push(Record::new(live.time, self.session.clone(), body));
        }
    }

    /// What the agent has not heard yet, apart from the alerts of calls that are `busy`.
    pub(crate) fn tell(&mut self, busy: impl Fn(&str) -> bool) -> Option<String> {
        let mut news = Vec::new();
        for live in &mut self.live {
            if !live.told && !live.alert.call.as_deref().is_some_and(&busy) {
                live.told = true;
                news.extend(concerns_agent(&live.alert).then_some(&live.alert));
            }
        }
        let told = &news[..news.len().min(TOLD_AT_ONCE)];
        let mut sentences: Vec<&str> = told.iter().map(|alert| &*alert.message).collect();
        for alert in told {
            if !sentences.contains(&&*alert.advice) {
                sentences.push(&alert.advice);
            }
        }
        let mut text = sentences.join(" ");
        if news.len() > TOLD_AT_ONCE {
            text += &format!(" {} more alerts were raised.", news.len() - TOLD_AT_ONCE);
        }
        (!news.is_empty()).then(|| format!("agentwatch: {text}"))
    }
}

/// Whether the agent can do anything about it.
fn concerns_agent(alert: &Alert) -> bool {
    match alert.rule {
        AlertRule::EventsLost | AlertRule::HookSilent | AlertRule::UnexplainedWrite => false,
        _ => alert.call.is_some() || alert.write.is_some(),
    }
}
