//! Groups a session's records into steps.

use std::collections::BTreeSet;
use std::path::Path;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::net::{Author, NetChange, NetChanges, NetEffect};
use super::step::Step;
use crate::cli::view::noise;
use crate::records::{Call, CallId, Outcome, Response, ResponseKind, Verdict, Write};
use crate::sys::BytePath;

/// What is needed only while the records are read.
#[derive(Default)]
pub(super) struct SummaryBuilder {
    steps: Vec<Step>,
    authors: FxHashMap<Result<CallId, Verdict>, Author>,
    net: NetChanges,
    refused: BTreeSet<(BytePath, Author)>,
}

impl SummaryBuilder {
    fn author(&mut self, time: Timestamp, by: Result<CallId, Verdict>) -> Author {
        *self.authors.entry(by).or_insert_with_key(|by| {
            let (by, changes) = (by.clone(), Vec::new());
            self.steps.push(Step {
                time,
                by,
                call: None,
                writes: 0,
                uncertain: false,
                not_followed: false,
                changes,
            });
            self.steps.len() as Author - 1
        })
    }

    pub(super) fn call(&mut self, time: Timestamp, call: Box<Call>) {
        let author = self.author(time, Ok(call.call.clone()));
        call.absent.iter().for_each(|path| self.net.note_absent(path));
        self.refused.extend(call.refused.iter().map(|path| (path.clone(), author)));
        self.steps[author as usize].call = Some(call);
    }

    pub(super) fn write(&mut self, time: Timestamp, write: &Write) {
        if noise::changed_no_file(write) {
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

    /// A change that was restored counts as refused.
    pub(super) fn response(&mut self, time: Timestamp, response: &Response) {
        if let (ResponseKind::NotFollowed, Some(call)) = (response.action, &response.call) {
            let author = self.author(time, Ok(call.clone()));
            self.steps[author as usize].not_followed = true;
        }
        if response.action == ResponseKind::Restored
            && let Some(path) = &response.path
            && let Some(author) = match &response.moved_to {
                Some(to) => self.net.move_back(path, to),
                None => self.net.undo(path),
            }
        {
            self.refused.insert((path.clone(), author));
        }
    }

    pub(super) fn finish(mut self) -> Vec<Step> {
        let refused = self.refused.into_iter().map(|(path, author)| NetChange {
            path,
            effect: NetEffect::Refused,
            author,
            from: None,
            directory: false,
        });
        for change in self.net.changes().into_iter().chain(refused) {
            self.steps[change.author as usize].changes.push(change);
        }
        for step in &mut self.steps {
            step.changes
                .sort_by(|a, b| a.effect.cmp(&b.effect).then_with(|| Path::cmp(&a.path, &b.path)));
        }
        self.steps
    }
}
