//! The one writer, and its recovery from a corrupt or removed store.

use std::path::Path;

use anyhow::{Error, Result};
use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior};
use rustc_hash::FxHashMap;

use super::append::append;
use super::error::{Corrupt, is_corruption};
use super::file::{Database, StoreFiles};
use super::{Cursor, Kind, Retention, paths, reader, trim};
use crate::records::{Body, Record, SessionId, SessionState};

/// The one writer. It lives on a thread of its own.
pub(crate) struct Store {
    files: StoreFiles,
    /// `None` until the store is opened, and between losing a store and creating the next.
    open: Option<Database>,
    /// The next store replaces a lost one.
    replacing: bool,
    retention: Retention,
    /// The first record of each running session, so that a new store knows whose they are.
    running: FxHashMap<SessionId, Record>,
}

impl Store {
    /// Sets a corrupt store aside, logs that, and starts a new one.
    pub(crate) fn open(dir: &Path, retention: Retention) -> Result<Self> {
        let (files, running) = (StoreFiles::new(dir), FxHashMap::default());
        std::fs::create_dir_all(dir).map_err(|error| files.explain("open", error.into()))?;
        let mut store = Self { files, open: None, replacing: false, retention, running };
        match store.transact("open", running_sessions) {
            Ok(starts) => store.track(&starts),
            // Each append tries again, and reports it.
            Err(_) if store.files.is_disk_full() => {}
            Err(error) => return Err(error),
        }
        Ok(store)
    }

    /// Commits the records, of any sessions, in one transaction, and returns the last cursor. A
    /// session's first record names its owner. On an error (a full disk) nothing was stored.
    ///
    /// Each session's records keep their order; those of different sessions may not.
    pub(crate) fn append(&mut self, records: &[Record]) -> Result<Cursor> {
        let last = self.transact("write to", |db| append(db, records))?;
        self.track(records);
        Ok(last as Cursor)
    }

    /// Does a bounded piece of deferred work (indexing, retention). Returns true while there is
    /// more. Call it when no records are waiting.
    pub(crate) fn maintain(&mut self, now: Timestamp) -> Result<bool> {
        let retention = self.retention.clone();
        self.transact("tidy", |db| {
            // The size is checked only after the index has dropped the entries of trimmed blocks.
            Ok(trim::by_age(db, &retention, now)?
                || paths::reindex_stale(db)?
                || trim::by_size(db, retention.max_size)?
                || paths::index_next(db)?
                || trim::shrink(db, retention.max_size)?)
        })
    }

    /// Takes effect at the next [`Store::maintain`].
    pub(crate) fn set_retention(&mut self, retention: Retention) {
        self.retention = retention;
    }

    #[cfg(test)]
    pub(super) fn connection(&self) -> &Connection {
        &self.open.as_ref().unwrap().db
    }

    fn track(&mut self, records: &[Record]) {
        for record in records {
            let Body::Session(session) = &record.body else { continue };
            if session.state == SessionState::Ended {
                self.running.remove(&record.session);
            } else {
                self.running.entry(record.session.clone()).or_insert_with(|| record.clone());
            }
        }
    }

    /// Runs `work` in a transaction. If the store proves corrupt, sets it aside and retries in a
    /// new one.
    fn transact<T>(&mut self, doing: &str, work: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let result = match self.attempt(&work) {
            Err(error) if is_corruption(&error) => {
                self.set_aside(&error).and_then(|()| self.attempt(&work))
            }
            result => result,
        };
        result.map_err(|error| self.files.explain(doing, error))
    }

    fn attempt<T>(&mut self, work: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        anyhow::ensure!(!self.files.is_marked_corrupt(), Corrupt);
        if self.open.take_if(|open| !self.files.is_current(open)).is_some() {
            tracing::warn!("the store was removed or replaced; opening it anew");
            self.replacing = true;
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => none.insert(self.files.open_to_write()?),
        };
        let transaction = open.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if self.replacing {
            // The old store's last cursor may be unreadable, but it is below the microseconds since
            // 1970. Starting there means that a reader who resumes from an old cursor misses
            // nothing of the new store.
            let sql = "UPDATE progress SET floor = max(floor, ?)";
            transaction.execute(sql, [Timestamp::now().as_microsecond()])?;
            append(&transaction, &self.running.values().cloned().collect::<Vec<_>>())?;
        }
        let value = work(&transaction)?;
        transaction.commit()?;
        self.replacing = false;
        Ok(value)
    }

    fn set_aside(&mut self, cause: &Error) -> Result<()> {
        let aside = self.files.set_aside(self.open.take())?;
        self.replacing = true;
        tracing::error!(
            "the store is corrupt ({cause}); it is set aside as {}, and a new one is started",
            aside.display()
        );
        Ok(())
    }
}

fn running_sessions(db: &Connection) -> Result<Vec<Record>> {
    let mut select = db.prepare(
        "SELECT data FROM sessions CROSS JOIN rows INDEXED BY rows_by_session_kind ON session = key
         WHERE ended IS NULL AND kind != 0 AND kind = ? ORDER BY key DESC LIMIT 1000",
    )?;
    let rows = select.query_map([Kind::Session as i64], |row| row.get::<_, Vec<u8>>(0))?;
    rows.map(|data| Ok(reader::parse(&data?)?)).collect()
}
