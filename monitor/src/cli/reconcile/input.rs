//! Reads one file of records as people and their scripts leave it, and puts it in order of time.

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
const WINDOW: (usize, usize) = (1 << 16, 32 << 20);
const MAX_LINE: usize = 16 << 20;
/// How many field names, and how many records of one instant, are remembered.
const MAX_SEEN: usize = 4096;

/// What was odd about a file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Oddity {
    Torn,
    Unreadable,
    UnknownField,
    Duplicate,
    OutOfOrder,
    TooLate,
    NotBelieved,
}

/// The place of a record: its time, its rank within that instant, and its line.
pub(crate) type Position = (Timestamp, u8, u64);

pub(crate) struct Input {
    pub name: BytePath,
    /// How many records were readable.
    records: u64,
    reader: BufReader<File>,
    /// The `type` of a line that has none.
    assumed_type: Option<&'static str>,
    line: u64,
    at_end: bool,
    /// Each record with the hash and length of its line.
    window: BTreeMap<Position, (Record, u64, usize)>,
    bytes: usize,
    latest_read: Timestamp,
    latest_taken: Timestamp,
    /// The hashes of the lines that were taken at `latest_taken`.
    taken: HashSet<u64>,
    hasher: RandomState,
    fields: HashSet<String>,
    /// How often each oddity came up, and where first.
    oddities: BTreeMap<Oddity, (u64, String)>,
}

impl Input {
    pub(crate) fn open(path: &Path, assumed_type: Option<&'static str>) -> Result<Self> {
        let name = BytePath::from(path);
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        Ok(Self {
            name,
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
            oddities: BTreeMap::new(),
        })
    }

    /// Reads ahead, shows each new record to `preview`, and returns the place of the earliest.
    pub(crate) fn peek(&mut self, mut preview: impl FnMut(&Record)) -> Result<Option<Position>> {
        while !self.at_end && self.window.len() < WINDOW.0 && self.bytes < WINDOW.1 {
            let line = self.read_line().with_context(|| format!("cannot read {}", self.name))?;
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if text.is_empty() {
                continue;
            }
            match self.parse(text) {
                Ok(record) => {
                    preview(&record);
                    self.hold(record, text);
                }
                Err(_) if self.at_end && serde_json::from_slice::<Value>(text).is_err() => {
                    self.note(Oddity::Torn, self.line, "");
                }
                Err(error) => self.note(Oddity::Unreadable, self.line, &format!(": {error}")),
            }
        }
        Ok(self.window.first_key_value().map(|(position, _)| *position))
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
            self.note(Oddity::Duplicate, line, "");
            return None;
        }
        Some(record)
    }

    fn read_line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        self.reader.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
        if line.len() == MAX_LINE && !line.ends_with(b"\n") {
            self.reader.skip_until(b'\n')?;
        }
        self.line += 1;
        self.at_end = self.reader.fill_buf()?.is_empty();
        Ok(line)
    }

    fn parse(&mut self, text: &[u8]) -> Result<Record> {
        let mut fields: Map<String, Value> =
            serde_json::from_slice(text).context("it is not a JSON object")?;
        // Nothing here goes by the error, so one that is given by name costs no record.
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
            let telling = match &**name {
                "count" => *value != 1,
                "certain" => *value != true,
                _ => ![json!(""), json!(0), json!(false), json!([])].contains(value),
            };
            if telling
                && self.fields.len() < MAX_SEEN
                && !self.fields.contains(name)
                && self.fields.insert(name.clone())
                && serde_json::to_value(&record)?.get(name).is_none()
            {
                self.note(Oddity::UnknownField, self.line, &format!(": {name}"));
            }
        }
        Ok(Record::new(record.time, record.session, record.body))
    }

    fn hold(&mut self, record: Record, text: &[u8]) {
        self.records += 1;
        let rank = match &record.body {
            Body::Session(session) if session.state == SessionState::Running => 0,
            Body::Call(_) => 1,
            Body::Session(_) => 3,
            _ => 2,
        };
        // Alerts are written last, with the time of their first write.
        if !matches!(record.body, Body::Alert(_)) {
            if record.time < self.latest_taken {
                self.note(Oddity::TooLate, self.line, "");
            } else if record.time < self.latest_read {
                self.note(Oddity::OutOfOrder, self.line, "");
            }
            self.latest_read = record.time;
        }
        self.bytes += text.len();
        let position = (record.time, rank, self.line);
        self.window.insert(position, (record, self.hasher.hash_one(text), text.len()));
    }

    pub(crate) fn note(&mut self, oddity: Oddity, line: u64, detail: &str) {
        let first = || (0, format!("line {line}{:.120}", printable(detail.as_bytes())));
        self.oddities.entry(oddity).or_insert_with(first).0 += 1;
    }

    /// Whether it has whole lines, and none of them is a record.
    pub(crate) fn is_of_another_kind(&self) -> bool {
        self.records == 0 && self.oddities.contains_key(&Oddity::Unreadable)
    }

    /// A sentence for each kind of oddity.
    pub(crate) fn notes(&self) -> impl Iterator<Item = String> {
        self.oddities.iter().map(|(oddity, (count, first))| {
            let what = match oddity {
                Oddity::Torn => return format!("{}: skipped the torn last {first}", self.name),
                Oddity::Unreadable => "unreadable lines skipped",
                Oddity::UnknownField => "unknown fields ignored",
                Oddity::Duplicate => "duplicate records dropped",
                Oddity::OutOfOrder => "out-of-order records put in order",
                Oddity::TooLate => {
                    "records too far out of order to put back (sort the file by time)"
                }
                Oddity::NotBelieved => "hook messages from inside a tool call not believed",
            };
            format!("{}: {what}: {count}, the first at {first}", self.name)
        })
    }
}
