use std::path::Path;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::convert::{freeze, thaw};
use super::record::{Body, Name, Record, SessionId};
use crate::storage;

pub type Cursor = u64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    pub session: Option<SessionId>,
    pub path: Option<Name>,
    pub since: Option<Timestamp>,
    pub after: Option<Cursor>,
    pub kinds: Vec<Kind>,
    pub id: Option<String>,
    pub latest: bool,
    pub last: Option<usize>,
}

impl Query {
    pub fn of(kinds: &[Kind]) -> Self {
        freeze(&storage::Query::of(&thaw::<Vec<_>>(&kinds))).expect("it is made of frozen values")
    }
}

#[derive(Debug, Default)]
pub struct Page {
    pub records: Vec<(Cursor, Record)>,
    pub next: Cursor,
    pub done: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Write = 1,
    Process = 2,
    Call = 3,
    CallEnd = 4,
    Hook = 5,
    Alert = 6,
    Session = 7,
    Grant = 8,
    Loss = 9,
    Response = 10,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Write,
        Self::Process,
        Self::Call,
        Self::CallEnd,
        Self::Hook,
        Self::Alert,
        Self::Session,
        Self::Grant,
        Self::Loss,
        Self::Response,
    ];

    pub const fn of(body: &Body) -> Self {
        match body {
            Body::Write(_) => Self::Write,
            Body::Process(_) => Self::Process,
            Body::Call(_) => Self::Call,
            Body::CallEnd(_) => Self::CallEnd,
            Body::Hook(_) => Self::Hook,
            Body::Alert(_) => Self::Alert,
            Body::Session(_) => Self::Session,
            Body::Grant(_) => Self::Grant,
            Body::Loss(_) => Self::Loss,
            Body::Response(_) => Self::Response,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, from = "storage::Retention")]
pub struct Retention {
    pub max_age: SignedDuration,
    pub alert_age: SignedDuration,
    pub max_size: u64,
}

impl Default for Retention {
    fn default() -> Self {
        storage::Retention::default().into()
    }
}

impl From<storage::Retention> for Retention {
    fn from(storage::Retention { max_age, alert_age, max_size, .. }: storage::Retention) -> Self {
        Self { max_age, alert_age, max_size }
    }
}

impl Retention {
    fn thaw(self) -> storage::Retention {
        let Self { max_age, alert_age, max_size } = self;
        storage::Retention { max_age, alert_age, max_size, ..Default::default() }
    }
}

pub struct Store {
    inner: storage::Store,
}

impl Store {
    pub fn open(dir: &Path, retention: Retention) -> Result<Self> {
        Ok(Self { inner: storage::Store::open(dir, retention.thaw())? })
    }

    pub fn append(&mut self, records: &[Record]) -> Result<Cursor> {
        self.inner.append(&Vec::from_iter(records.iter().map(Record::thaw)))
    }

    pub fn set_retention(&mut self, retention: Retention) {
        self.inner.set_retention(retention.thaw());
    }

    forward! { fn maintain(&mut self, now: Timestamp) -> Result<bool> = inner.maintain; }
}

pub struct Reader {
    inner: storage::Reader,
}

impl Reader {
    pub fn open(dir: &Path) -> Result<Self> {
        Ok(Self { inner: storage::Reader::open(dir)? })
    }

    pub fn read(&mut self, viewer: u32, query: &Query) -> Result<Page> {
        let storage::Page { records, next, done, .. } = self.inner.read(viewer, &thaw(query))?;
        let records = records.into_iter().filter_map(|(at, it)| Some((at, Record::freeze(it)?)));
        Ok(Page { records: records.collect(), next, done })
    }
}
