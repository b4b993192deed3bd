//! The summary of a session: its net changes by tool call, and its alerts.

mod activity;
mod builder;
mod diffs;
pub(crate) mod html;
pub(crate) mod json;
mod net;
mod step;
pub(crate) mod text;

use std::collections::HashMap;
use std::path::Path;

use activity::Activity;
use anyhow::Result;
use builder::SummaryBuilder;
use jiff::Timestamp;
use net::{NetChange, NetEffect};
use step::Step;

use super::excerpt::Excerpt;
use super::{lookup, noise, source, words};
use crate::records::ResponseKind;
use crate::records::{Body, CallId, Record, Session, SessionId};
use crate::storage::{Kind, Query};
use crate::sys::BytePath;

pub(crate) struct SessionSummary {
    id: SessionId,
    session: Session,
    start: Timestamp,
    end: Timestamp,
    activity: Activity,
    /// In the order of their first record. A change's `author` is an index into it.
    steps: Vec<Step>,
    /// The latest state of each.
    alerts: Vec<Record>,
    /// Its grants, losses and responses.
    events: Vec<Record>,
    /// Empty until [`Self::read_diffs`].
    diffs: HashMap<CallId, Excerpt>,
}

impl SessionSummary {
    /// Reads the session whose id starts with `id`, or else the newest.
    pub(crate) fn read(id: Option<&str>) -> Result<Self> {
        let (id, session) = lookup::session(id)?;
        let start = session.started.unwrap_or_default();
        let (mut end, mut activity) = (start, Activity::new(start));
        let (mut builder, mut alerts, mut events) =
            (SummaryBuilder::default(), Vec::new(), Vec::new());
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
                    builder.write(record.time, &write);
                }
                Body::Call(call) => builder.call(record.time, call),
                Body::Alert(_) => alerts.push(record),
                Body::Session(_) => {}
                Body::Response(ref response) => {
                    builder.response(record.time, response);
                    events.push(record);
                }
                _ => events.push(record),
            }
            Ok(())
        })?;
        activity.add(end, 0);
        Ok(Self {
            id,
            session,
            start,
            end,
            activity,
            steps: builder.finish(),
            alerts,
            events,
            diffs: HashMap::new(),
        })
    }

    /// Adds what each call changed in the files, and says whether there is anything.
    pub(crate) fn read_diffs(&mut self) -> bool {
        self.diffs = diffs::read(&self.id, self.session.uid);
        !self.diffs.is_empty()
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
        let is_handoff = |it: &Record| matches!(&it.body, Body::Response(it) if it.action == ResponseKind::NotFollowed);
        let handoffs = self.events.iter().any(is_handoff).then(|| {
            "work was handed to a service outside the session, and is not followed".into()
        });
        trimmed
            .into_iter()
            .chain(losses)
            .chain(handoffs)
            .chain(self.session.unheard_warning())
            .collect()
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
    fn files(&self) -> Vec<&NetChange> {
        let mut files: Vec<_> = self.steps.iter().flat_map(|step| &step.changes).collect();
        files.sort_by(|a, b| Path::cmp(&a.path, &b.path).then(a.effect.cmp(&b.effect)));
        files.dedup_by(|b, a| {
            a.path == b.path && (a.effect == NetEffect::Refused) == (b.effect == NetEffect::Refused)
        });
        files
    }

    /// A step's tool, and its command or paths.
    fn title(&self, step: &Step) -> (String, String) {
        match (&step.call, &step.by) {
            (Some(call), _) => {
                (words::text(&call.tool), words::call_input(call, &self.session.root))
            }
            (None, Ok(_)) => ("call".into(), String::new()),
            (None, Err(verdict)) => (words::no_call(*verdict).into(), String::new()),
        }
    }

    /// A change's path, as a person is shown it.
    fn display_path(&self, change: &NetChange) -> String {
        let root = &self.session.root;
        let slash = if change.directory { "/" } else { "" };
        let from = change.from.as_ref().map(|from| format!(" (was {})", words::path(from, root)));
        format!("{}{slash}{}", words::path(&change.path, root), from.unwrap_or_default())
    }

    /// A step's changes, with those in each directory of by-products as one.
    fn folded(&self, step: &Step) -> Vec<(NetEffect, String)> {
        let root = &self.session.root;
        let noise = |change: &NetChange| {
            let directory = noise::directory(&change.path, root)
                .filter(|_| change.effect != NetEffect::Refused);
            directory.map(|directory| (change.effect, BytePath::from(directory)))
        };
        let runs = step.changes.chunk_by(|a, b| noise(a).is_some() && noise(a) == noise(b));
        let line = |run: &[NetChange]| match noise(&run[0]).filter(|_| run.len() > 1) {
            Some((effect, directory)) => {
                let count = words::count(run.len() as u64, "path");
                (effect, format!("{count} in {}/", words::path(&directory, root)))
            }
            None => (run[0].effect, self.display_path(&run[0])),
        };
        runs.map(line).collect()
    }
}

/// How many of `changes` have each [`NetEffect`].
fn count_by_effect<'a>(
    changes: impl IntoIterator<Item = &'a NetChange>,
) -> [u64; NetEffect::ALL.len()] {
    let mut counts = [0; NetEffect::ALL.len()];
    changes.into_iter().for_each(|change| counts[change.effect as usize] += 1);
    counts
}
