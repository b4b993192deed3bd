//! What a session came to: its net changes by tool call, and its alerts.

mod activity;
pub(crate) mod html;
pub(crate) mod json;
mod net;
pub(crate) mod text;

use std::collections::BTreeSet;
use std::path::Path;

use activity::Activity;
use anyhow::Result;
use jiff::Timestamp;
use net::{Author, Change, Fate, Net};
use rustc_hash::FxHashMap;

use super::{lookup, noise, source, words};
use crate::records::{
    Body, Call, CallId, Decision, Outcome, Record, Response, ResponseKind, Session, SessionId,
    Verdict, Write,
};
use crate::storage::{Kind, Query};
use crate::sys::BytePath;

/// A session, summed up.
pub(crate) struct Summary {
    id: SessionId,
    session: Session,
    start: Timestamp,
    end: Timestamp,
    activity: Activity,
    /// In the order of their first record. An [`Author`] is a place in it.
    steps: Vec<Step>,
    /// The latest state of each.
    alerts: Vec<Record>,
    /// Its grants, losses and responses.
    events: Vec<Record>,
}

/// A tool call, or the writes of one verdict that have none.
struct Step {
    time: Timestamp,
    by: Result<CallId, Verdict>,
    /// Absent if there is no call, or its record is gone.
    call: Option<Box<Call>>,
    writes: u64,
    /// Some write's path or call is in doubt.
    uncertain: bool,
    /// In the order of fate and then path.
    changes: Vec<Change>,
}

/// What is needed only while the records are read.
#[derive(Default)]
struct Reading {
    steps: Vec<Step>,
    authors: FxHashMap<Result<CallId, Verdict>, Author>,
    net: Net,
    refused: BTreeSet<(BytePath, Author)>,
}

impl Summary {
    /// Reads the session whose id starts with `id`, or else the newest.
    pub(crate) fn read(id: Option<&str>) -> Result<Self> {
        let (id, session) = lookup::session(id)?;
        let start = session.started.unwrap_or_default();
        let (mut end, mut activity) = (start, Activity::new(start));
        let (mut reading, mut alerts, mut events) = (Reading::default(), Vec::new(), Vec::new());
        let kinds = [
            Kind::Write,
            Kind::Call,
            Kind::Alert,
            Kind::Session,
            Kind::Grant,
            Kind::Loss,
            Kind::Response,
        ];
        let query = Query { session: Some(id.clone()), latest: true, ..Query::of(&kinds) };
        source::each(query, |_, record| {
            end = end.max(record.time);
            match record.body {
                Body::Write(write) => {
                    activity.add(record.time, write.count.into());
                    reading.write(record.time, &write);
                }
                Body::Call(call) => reading.call(record.time, call),
                Body::Alert(_) => alerts.push(record),
                Body::Session(_) => {}
                Body::Response(ref response) => {
                    reading.response(response);
                    events.push(record);
                }
                _ => events.push(record),
            }
            Ok(())
        })?;
        activity.add(end, 0);
        Ok(Self { id, session, start, end, activity, steps: reading.finish(), alerts, events })
    }

    /// Why the report may be missing something.
    fn caveats(&self) -> Vec<String> {
        let trimmed = (self.session.trimmed > 0).then(|| {
            let records = words::count(self.session.trimmed, "record");
            format!(
                "retention has trimmed {records} of this session, so its changes are incomplete"
            )
        });
        let losses = self.events.iter().filter_map(|record| match &record.body {
            Body::Loss(loss) => Some(words::loss(loss)),
            _ => None,
        });
        trimmed.into_iter().chain(losses).collect()
    }

    /// Its grants and responses, in words.
    fn other_events(&self) -> Vec<(Timestamp, String)> {
        let in_words = |record: &Record| match &record.body {
            Body::Grant(change) => Some((record.time, words::grant(change, &self.session.root))),
            Body::Response(response) => Some((record.time, words::text(&response.message))),
            _ => None,
        };
        self.events.iter().filter_map(in_words).collect()
    }

    /// Each path once for its net change, and once more if it was refused; in the order of a tree.
    fn files(&self) -> Vec<&Change> {
        let mut files: Vec<_> = self.steps.iter().flat_map(|step| &step.changes).collect();
        files.sort_by(|a, b| Path::cmp(&a.path, &b.path).then(a.fate.cmp(&b.fate)));
        files.dedup_by(|b, a| {
            a.path == b.path && (a.fate == Fate::Refused) == (b.fate == Fate::Refused)
        });
        files
    }

    /// What a step is called, and what it said.
    fn title(&self, step: &Step) -> (String, String) {
        match (&step.call, &step.by) {
            (Some(call), _) => (words::text(&call.tool), words::said(call, &self.session.root)),
            (None, Ok(_)) => ("call".into(), String::new()),
            (None, Err(verdict)) => (words::no_call(*verdict).into(), String::new()),
        }
    }

    /// A change's path, as a person is shown it.
    fn name(&self, change: &Change) -> String {
        let root = &self.session.root;
        let slash = if change.directory { "/" } else { "" };
        let from = change.from.as_ref().map(|from| format!(" (was {})", words::path(from, root)));
        format!("{}{slash}{}", words::path(&change.path, root), from.unwrap_or_default())
    }

    /// A step's changes, with those in each directory of by-products as one.
    fn folded(&self, step: &Step) -> Vec<(Fate, String)> {
        let root = &self.session.root;
        let noise = |change: &Change| {
            let directory =
                noise::directory(&change.path, root).filter(|_| change.fate != Fate::Refused);
            directory.map(|directory| (change.fate, BytePath::from(directory)))
        };
        let runs = step.changes.chunk_by(|a, b| noise(a).is_some() && noise(a) == noise(b));
        let line = |run: &[Change]| match noise(&run[0]).filter(|_| run.len() > 1) {
            Some((fate, directory)) => {
                let count = words::count(run.len() as u64, "path");
                (fate, format!("{count} in {}/", words::path(&directory, root)))
            }
            None => (run[0].fate, self.name(&run[0])),
        };
        runs.map(line).collect()
    }
}

impl Step {
    fn id(&self) -> Option<String> {
        let agent = self.call.as_ref().and_then(|call| call.agent.as_deref());
        self.by.as_ref().ok().map(|id| words::call_id(id, agent))
    }

    fn is_denied(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.decision == Decision::Deny)
    }

    /// Whether a report has anything to say of it.
    fn matters(&self) -> bool {
        self.is_denied() || !self.changes.is_empty()
    }
}

/// How many of `changes` have each [`Fate`].
fn tally<'a>(changes: impl IntoIterator<Item = &'a Change>) -> [u64; Fate::ALL.len()] {
    let mut counts = [0; Fate::ALL.len()];
    changes.into_iter().for_each(|change| counts[change.fate as usize] += 1);
    counts
}

impl Reading {
    fn author(&mut self, time: Timestamp, by: Result<CallId, Verdict>) -> Author {
        *self.authors.entry(by).or_insert_with_key(|by| {
            let (by, changes) = (by.clone(), Vec::new());
            self.steps.push(Step { time, by, call: None, writes: 0, uncertain: false, changes });
            self.steps.len() as Author - 1
        })
    }

    fn call(&mut self, time: Timestamp, call: Box<Call>) {
        let author = self.author(time, Ok(call.call.clone()));
        call.absent.iter().for_each(|path| self.net.note_absent(path));
        self.refused.extend(call.refused.iter().map(|path| (path.clone(), author)));
        self.steps[author as usize].call = Some(call);
    }

    fn write(&mut self, time: Timestamp, write: &Write) {
        if noise::is_void(write) {
            return;
        }
        let author = self.author(time, write.call.clone().ok_or(write.verdict));
        let step = &mut self.steps[author as usize];
        step.writes += u64::from(write.count);
        step.uncertain |= !write.certain;
        if write.outcome == Outcome::Denied {
            self.refused
                .extend(write.to.iter().chain([&write.path]).map(|path| (path.clone(), author)));
        } else {
            self.net.apply(write, author);
        }
    }

    /// A change that was put back counts as refused.
    fn response(&mut self, response: &Response) {
        if response.action == ResponseKind::Restored
            && let Some(path) = &response.path
            && let Some(author) = self.net.undo(path)
        {
            self.refused.insert((path.clone(), author));
        }
    }

    fn finish(mut self) -> Vec<Step> {
        let refused = self.refused.into_iter().map(|(path, author)| Change {
            path,
            fate: Fate::Refused,
            author,
            from: None,
            directory: false,
        });
        for change in self.net.changes().into_iter().chain(refused) {
            self.steps[change.author as usize].changes.push(change);
        }
        for step in &mut self.steps {
            step.changes
                .sort_by(|a, b| a.fate.cmp(&b.fate).then_with(|| Path::cmp(&a.path, &b.path)));
        }
        self.steps
    }
}
