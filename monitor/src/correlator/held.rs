//! Holds back the alerts about files that can be restored, until their contents have been compared.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::alerts::Cause;
use super::calls::KnownCall;
use super::tree::Lineage;
use crate::records::{Class, Effect, Write};
use crate::sys::BytePath;
use crate::sys::budget::{Charge, Part};
use crate::sys::path::beneath;

/// How long the responder may take, beyond the time for which it lets a command finish.
const GRACE: SignedDuration = SignedDuration::from_secs(30);
/// Past this many paths, an alert is raised at once.
const MAX_PATHS: usize = 10_000;

/// A forbidden effect on a path.
pub(super) struct Violation {
    pub path: BytePath,
    pub effect: Effect,
    pub class: Class,
    /// The baseline has what it destroys.
    pub is_restorable: bool,
    /// How long the responder may wait for the writer.
    pub wait: SignedDuration,
}

/// A violation, with all that its alert needs to know of that moment.
pub(super) struct Finding {
    pub violation: Violation,
    pub time: Timestamp,
    pub write: Write,
    /// How many writes it stands for. Of the two paths of one write, the second has none.
    pub count: u64,
    pub cause: Cause,
    pub call: Option<Arc<KnownCall>>,
    /// The call that the gate had refused for the path.
    pub refused: Option<Arc<KnownCall>>,
    pub writer: Option<Arc<Lineage>>,
    /// The responder puts back all that the write has done wrong.
    pub is_restored: bool,
}

#[derive(Default)]
pub(super) struct HeldFindings {
    by_path: BTreeMap<PathBuf, Held>,
    /// No finding is due before this.
    deadline: Option<Timestamp>,
    /// Each path has a charge beside this one.
    pub memory: Charge,
}

struct Held {
    /// The first of each call.
    findings: Vec<Finding>,
    /// When the path was last changed.
    latest: Timestamp,
    due: Timestamp,
    memory: Charge,
}

impl HeldFindings {
    /// Gives the finding back if there is no room.
    pub(super) fn hold(&mut self, finding: Finding) -> Option<Finding> {
        let bytes = size_of::<Finding>() + 4 * finding.violation.path.as_bytes().len();
        if self.by_path.len() == MAX_PATHS || !self.memory.beside(0).add_within(bytes, Part::Half) {
            return Some(finding);
        }
        let (latest, due) = (
            finding.time,
            finding.time.saturating_add(finding.violation.wait + GRACE).unwrap_or(finding.time),
        );
        let new = || Held { findings: Vec::new(), latest, due, memory: self.memory.beside(0) };
        let held = self.by_path.entry(finding.violation.path.to_path_buf()).or_insert_with(new);
        held.latest = latest;
        match held.findings.iter_mut().find(|it| it.write.call == finding.write.call) {
            Some(first) => first.count += finding.count,
            None => {
                held.memory.force(held.memory.amount() + bytes);
                held.findings.push(finding);
            }
        }
        self.deadline = self.deadline.into_iter().chain([held.due]).min();
        None
    }

    /// Forgets the findings at `path`, unless it has been changed again since `through`.
    pub(super) fn dismiss(&mut self, path: &Path, through: Timestamp) {
        if self.by_path.get(path).is_some_and(|held| held.latest <= through) {
            self.by_path.remove(path);
        }
    }

    /// Takes those at and beneath `top`.
    pub(super) fn take_beneath(&mut self, top: &Path) -> Vec<Finding> {
        let paths = Vec::from_iter(beneath(&self.by_path, top).map(|(path, _)| path.clone()));
        oldest_first(paths.iter().filter_map(|path| self.by_path.remove(path)))
    }

    /// Takes those that have waited too long.
    pub(super) fn take_due(&mut self, now: Timestamp) -> Vec<Finding> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Vec::new();
        }
        let due = oldest_first(
            self.by_path.extract_if(.., |_, held| held.due <= now).map(|(_, held)| held),
        );
        self.deadline = self.by_path.values().map(|held| held.due).min();
        due
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.deadline.filter(|_| !self.by_path.is_empty())
    }
}

fn oldest_first(held: impl Iterator<Item = Held>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(held.flat_map(|held| held.findings));
    findings.sort_by_key(|finding| (finding.time, finding.count == 0));
    findings
}
