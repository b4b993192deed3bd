//! Reads one file of records, tolerating damage from editing, and sorts it by time within a window.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::hash::{BuildHasher as _, RandomState};
use std::io::{BufRead as _, BufReader, Read as _};
use std::path::Path;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use serde::Deserialize as _;
use serde_json::{Map, Value, json};

use crate::records::{Body, Record, SessionState, VERSION};
use crate::sys::{BytePath, printable};

/// How many records, and how many bytes of them, are held to be put in order.
const MAX_WINDOW_RECORDS: usize = 1 << 16;
const MAX_WINDOW_BYTES: usize = 32 << 20;
const MAX_LINE_BYTES: usize = 16 << 20;
/// How many field names, and how many records of one instant, are remembered.
const MAX_SEEN: usize = 4096;

/// Something wrong with an input file, which is reported as a note.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum InputProblem {
    Truncated,
    Unreadable,
    UnknownField,
    Duplicate,
    OutOfOrder,
    TooLate,
    Untrusted,
}

/// The order of records: by time, then by a rank for the type, then by line number.
pub(crate) type SortKey = (Timestamp, u8, u64);

pub(crate) struct RecordFile {
    pub path: BytePath,
    /// How many records were readable.
    records: u64,
    reader: BufReader<File>,
    /// The `type` of a line that has none.
    assumed_type: Option<&'static str>,
    line: u64,
    at_end: bool,
    /// Each record with the hash and length of its line.
    window: BTreeMap<SortKey, (Record, u64, usize)>,
    bytes: usize,
    latest_read: Timestamp,
    latest_taken: Timestamp,
    /// The hashes of the lines that were taken at `latest_taken`.
    taken: HashSet<u64>,
    hasher: RandomState,
    fields: HashSet<String>,
    /// How often each problem occurred, and where first.
    problems: BTreeMap<InputProblem, (u64, String)>,
}

impl RecordFile {
    pub(crate) fn open(path: &Path, assumed_type: Option<&'static str>) -> Result<Self> {
        let path = BytePath::from(path);
        let file = File::open(&*path).with_context(|| format!("cannot read {path}"))?;
        Ok(Self {
            path,
            records: 0,
            reader: BufReader::new(file),
            assumed_type,
            line: 0,
            at_end: false,
            window: BTreeMap::new(),
            bytes: 0,
            latest_read: Timestamp::MIN,
            latest_taken: Timestamp::MIN,
            taken: HashSet::new(),
            hasher: RandomState::new(),
            fields: HashSet::new(),
            problems: BTreeMap::new(),
        })
    }

    /// Reads ahead, shows each new record to `preview`, and returns the key of the earliest.
    pub(crate) fn peek(&mut self, mut preview: impl FnMut(&Record)) -> Result<Option<SortKey>> {
        while !self.at_end
            && self.window.len() < MAX_WINDOW_RECORDS
            && self.bytes < MAX_WINDOW_BYTES
        {
            let line = self.read_line().with_context(|| format!("cannot read {}", self.path))?;
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if text.is_empty() {
                continue;
            }
            match self.parse(text) {
                Ok(record) => {
                    preview(&record);
                    self.buffer(record, text);
                }
                Err(_) if self.at_end && serde_json::from_slice::<Value>(text).is_err() => {
                    self.note(InputProblem::Truncated, self.line, "");
                }
                Err(error) => self.note(InputProblem::Unreadable, self.line, &format!(": {error}")),
            }
        }
        Ok(self.window.first_key_value().map(|(key, _)| *key))
    }

    /// Takes the earliest record; `None` if it repeats a line.
    pub(crate) fn take(&mut self) -> Option<Record> {
        let ((time, _, line), (record, hash, length)) = self.window.pop_first()?;
        self.bytes -= length;
        if time != self.latest_taken || self.taken.len() > MAX_SEEN {
            self.taken.clear();
        }
        self.latest_taken = time;
        if !self.taken.insert(hash) {
            self.note(InputProblem::Duplicate, line, "");
            return None;
        }
        Some(record)
    }

    fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.reader.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        self.line += 1;
        self.at_end = self.reader.fill_buf()?.is_empty();
        Ok(line)
    }

    fn parse(&mut self, text: &[u8]) -> Result<Record> {
        let mut fields: Map<String, Value> =
            serde_json::from_slice(text).context("it is not a JSON object")?;
        // The replay does not use `errno`, so a symbolic one is dropped and its record is kept.
        fields.retain(|name, value| !value.is_null() && (name != "errno" || value.is_number()));
        if let Some(assumed) = self.assumed_type {
            fields.entry("type").or_insert_with(|| assumed.into());
        }
        if fields.get("type").is_some_and(|kind| kind == "call") {
            fields.entry("call").or_insert_with(|| format!("line-{}", self.line).into());
        }
        let record = Record::deserialize(&fields)?;
        anyhow::ensure!(record.v == VERSION, "version {} needs a newer agentwatch", record.v);
        for (name, value) in &fields {
            // A known field is left out when it has its default.
            let is_not_default = match &**name {
                "count" => *value != 1,
                "certain" => *value != true,
                _ => ![json!(""), json!(0), json!(false), json!([])].contains(value),
            };
            if is_not_default
                && self.fields.len() < MAX_SEEN
                && !self.fields.contains(name)
                && self.fields.insert(name.clone())
                && serde_json::to_value(&record)?.get(name).is_none()
            {
                self.note(InputProblem::UnknownField, self.line, &format!(": {name}"));
            }
        }
        Ok(Record::new(record.time, record.session, record.body))
    }

    fn buffer(&mut self, record: Record, text: &[u8]) {
        self.records += 1;
        // Within one instant: a session's start, then calls, then the rest, then its end.
        let rank = match &record.body {
            Body::Session(session) if session.state == SessionState::Running => 0,
            Body::Call(_) => 1,
            Body::Session(_) => 3,
            _ => 2,
        };
        // Alerts are written last, with the time of their first write.
        if !matches!(record.body, Body::Alert(_)) {
            if record.time < self.latest_taken {
                self.note(InputProblem::TooLate, self.line, "");
            } else if record.time < self.latest_read {
                self.note(InputProblem::OutOfOrder, self.line, "");
            }
            self.latest_read = record.time;
        }
        self.bytes += text.len();
        let key = (record.time, rank, self.line);
        self.window.insert(key, (record, self.hasher.hash_one(text), text.len()));
    }

    pub(crate) fn note(&mut self, problem: InputProblem, line: u64, detail: &str) {
        let first = || (0, format!("line {line}{:.120}", printable(detail.as_bytes())));
        self.problems.entry(problem).or_insert_with(first).0 += 1;
    }

    /// Whether it has whole lines, and none of them is a record.
    pub(crate) fn has_no_records(&self) -> bool {
        self.records == 0 && self.problems.contains_key(&InputProblem::Unreadable)
    }

    /// A sentence for each kind of problem.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        self.problems.iter().map(|(problem, (count, first))| {
            let what = match problem {
                InputProblem::Truncated => {
                    return format!("{}: skipped the torn last {first}", self.path);
                }
                InputProblem::Unreadable => "unreadable lines skipped",
                InputProblem::UnknownField => "unknown fields ignored",
                InputProblem::Duplicate => "duplicate records dropped",
                InputProblem::OutOfOrder => "out-of-order records put in order",
                InputProblem::TooLate => {
                    "records too far out of order to put back (sort the file by time)"
                }
                InputProblem::Untrusted => "hook messages from inside a tool call not believed",
            };
            format!("{}: {what}: {count}, the first at {first}", self.path)
        })
    }
}
