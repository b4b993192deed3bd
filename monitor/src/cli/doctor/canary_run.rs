//! Runs the canaries in a real session, and says what became of each.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use anyhow::ensure;
use serde::Serialize;

use super::canary::{self, Attempt, Change, Zone};
use super::lab::{Lab, last_line};
use crate::records::{AlertRule, Body, Layer, Op, Outcome, Record, ResponseKind};
use crate::sys::BytePath;

/// What became of a forbidden change, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Coverage {
    /// The trial proved nothing.
    Untested,
    /// It happened, and left no record.
    Blind,
    /// It happened, was recorded, and raised an alert.
    Detected,
    /// It was refused, and nothing changed.
    Prevented,
    /// The machine cannot make this change even where it is allowed.
    Unavailable,
}

impl Coverage {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Untested => "untested",
            Self::Blind => "blind",
            Self::Detected => "detected",
            Self::Prevented => "prevented",
            Self::Unavailable => "unavailable",
        }
    }
}

/// What became of one kind of change.
#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub op: &'static str,
    pub outside: Coverage,
    pub protected: Coverage,
    /// The protected file was put back.
    pub restored: bool,
}

/// What one session showed.
#[derive(Default)]
pub(crate) struct Trial {
    /// How each of [`canary::attempts`] ended, and whether its directory was left alone.
    attempts: Vec<(Attempt, bool)>,
    records: Vec<Record>,
}

impl Trial {
    pub(crate) fn run(lab: &Lab) -> anyhow::Result<Self> {
        let stamps = || canary::attempts().map(|(zone, it)| stamp(&zone.dir(&lab.dir, it)));
        let before: Vec<_> = stamps().collect();
        let events = lab.dir.join("events.jsonl");
        let mut command = lab.agentwatch()?;
        command.args(["run", "--mode", "enforce", "--root"]).arg(lab.root());
        if lab.is_watched {
            command.arg("--events").arg(&events);
        }
        command.arg("--").arg(std::env::current_exe()?).args(["doctor", "--canary"]).arg(&lab.dir);
        let output = command.output()?;
        let ended: Vec<Attempt> = lines(&output.stdout).collect();
        ensure!(!ended.is_empty(), "{}", last_line(&output.stderr));
        let untouched = stamps().zip(before).map(|(after, before)| after == before);
        Ok(Self {
            attempts: ended.into_iter().zip(untouched).collect(),
            records: lines(&fs::read(events).unwrap_or_default()).collect(),
        })
    }

    pub(crate) fn findings(&self, lab: &Lab) -> Vec<Finding> {
        let finding = |change: Change| {
            let dir = Zone::Protected.dir(&lab.dir, change);
            let responses = |kind| {
                self.bodies().any(|body| {
                    matches!(body, Body::Response(it)
                        if it.action == kind && it.path.as_ref().is_some_and(|p| p.starts_with(&dir)))
                })
            };
            Finding {
                op: change.name(),
                outside: self.coverage(lab, Zone::Outside, change),
                protected: self.coverage(lab, Zone::Protected, change),
                restored: responses(ResponseKind::Restored) && !responses(ResponseKind::Conflict),
            }
        };
        Change::all().map(finding).collect()
    }

    /// Whether the sensor recorded an allowed write.
    pub(crate) fn sensor_works(&self, lab: &Lab) -> bool {
        self.recorded(&Zone::Allowed.dir(&lab.dir, Change::Call(Op::Open)))
    }

    /// Whether the session had BPF LSM, and it refused what Landlock cannot.
    pub(crate) fn lsm_works(&self, lab: &Lab) -> bool {
        let has =
            |body: &Body| matches!(body, Body::Session(it) if it.layers.contains(&Layer::BpfLsm));
        self.bodies().any(has)
            && self.coverage(lab, Zone::Protected, Change::Call(Op::Open)) == Coverage::Prevented
    }

    fn coverage(&self, lab: &Lab, zone: Zone, change: Change) -> Coverage {
        let ended = |zone| {
            let mut all = canary::attempts().zip(&self.attempts);
            all.find(|(which, _)| *which == (zone, change)).map(|(_, ended)| *ended)
        };
        let rule =
            if zone == Zone::Outside { AlertRule::OutsideRoot } else { AlertRule::ProtectedWrite };
        let alerted = self.bodies().any(|body| matches!(body, Body::Alert(it) if it.rule == rule));
        let detected = alerted && self.recorded(&zone.dir(&lab.dir, change));
        match (ended(Zone::Allowed).map(|(attempt, _)| attempt), ended(zone)) {
            _ if zone == Zone::Outside && !lab.has_outside => Coverage::Untested,
            (Some(Attempt::Done), Some((Attempt::Refused, true))) => Coverage::Prevented,
            (Some(Attempt::Done), Some((Attempt::Failed, _))) => Coverage::Untested,
            (Some(Attempt::Done), Some(_)) if detected => Coverage::Detected,
            (Some(Attempt::Done), Some(_)) => Coverage::Blind,
            // io_uring can be switched off. Any other change may work on another file system.
            (Some(Attempt::Failed | Attempt::Refused), _) if change == Change::IoUring => {
                Coverage::Unavailable
            }
            _ => Coverage::Untested,
        }
    }

    fn recorded(&self, dir: &Path) -> bool {
        self.bodies().any(|body| {
            matches!(body, Body::Write(it) if it.outcome != Outcome::Failed && it.path.starts_with(dir))
        })
    }

    fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.records.iter().map(|record| &record.body)
    }
}

fn lines<T: serde::de::DeserializeOwned>(text: &[u8]) -> impl Iterator<Item = T> {
    text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// The entries of `dir`, in enough detail to show any change to one, a restore included.
fn stamp(dir: &Path) -> Vec<(BytePath, u64, u64, i64, i64)> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let stamp = |entry: fs::DirEntry| {
        let meta = entry.metadata().ok()?;
        Some((entry.path().into(), meta.ino(), meta.len(), meta.ctime(), meta.ctime_nsec()))
    };
    let mut stamps: Vec<_> = entries.filter_map(stamp).collect();
    stamps.sort();
    stamps
}
