//! Keeps records in SQLite, and reads them back by cursor.
#![allow(unused_variables, missing_docs)]

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::record::{Name, Record, SessionId};

/// The `[retention]` table of the host policy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Retention {}

/// A place in the store. Every record has its own, and they only rise.
pub type Cursor = u64;

/// Which records to read. Sent over the socket as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Query {
    pub session: Option<SessionId>,
    pub path: Option<Name>,
    pub since: Option<jiff::Timestamp>,
    /// Only records after this one.
    pub after: Option<Cursor>,
}

/// Some of the answer to a query, of bounded size and bounded work.
pub struct Page {
    pub records: Vec<(Cursor, Record)>,
    /// The `after` for the next page.
    pub next: Cursor,
    /// There is nothing after `next` at present.
    pub done: bool,
}

/// The one writer. It lives on a thread of its own.
pub struct Store;

impl Store {
    /// Sets a corrupt store aside, logs that, and starts a new one.
    pub fn open(dir: &Path, retention: Retention) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// Commits the records, of any sessions, in one transaction, and returns the last cursor. A
    /// session's first record names its owner. On an error (a full disk) nothing was stored.
    pub fn append(&mut self, records: &[Record]) -> anyhow::Result<Cursor> {
        unimplemented!()
    }

    /// Does a bounded piece of deferred work (indexing, retention). Returns true while there is more.
    /// Call it when no records are waiting.
    pub fn maintain(&mut self, now: jiff::Timestamp) -> anyhow::Result<bool> {
        unimplemented!()
    }

    pub fn set_retention(&mut self, retention: Retention) {
        unimplemented!()
    }
}

/// A read-only connection.
pub struct Reader;

impl Reader {
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// Only the sessions of `viewer`, unless that is root.
    pub fn read(&mut self, viewer: u32, query: &Query) -> anyhow::Result<Page> {
        unimplemented!()
    }
}
