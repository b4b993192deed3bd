//! One user's database: opening it, transactions, and what happens when it is damaged.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::schema;
use crate::files::Hash;
use crate::history::limits::Limits;
use crate::sys::budget::Budget;
use crate::sys::lock;

const FILE_NAME: &str = "copies.db";
/// While this file is there, the store is replaced the next time that it is opened.
const DAMAGE_MARKER: &str = "damaged";
/// Where the last damaged store is kept, until the next one or a purge.
const DAMAGED_DIR: &str = "last-damaged";

pub(crate) struct Store {
    dir: PathBuf,
    limits: Arc<Mutex<Limits>>,
    /// It is opened at its first use, and at each later one until that works.
    db: Mutex<Option<Connection>>,
    /// The objects that are in use though no row may name them yet, with how many use each.
    pub(super) leased: Mutex<HashMap<Hash, usize>>,
    /// How much more the user may put in the quarantine, once that is known.
    pub quarantine_room: Mutex<Option<u64>>,
    pub budget: Arc<Budget>,
    /// For a subordinate uid, the store of the user who answers for it.
    account: Option<Arc<Store>>,
}

impl Store {
    pub(super) fn new(
        dir: PathBuf,
        limits: Arc<Mutex<Limits>>,
        budget: Arc<Budget>,
        account: Option<Arc<Self>>,
    ) -> Self {
        let (db, leased, quarantine_room) = Default::default();
        Self { dir, limits, db, leased, quarantine_room, budget, account }
    }

    /// The store that keeps the counts for all of its user's uids.
    pub(crate) fn of_account(&self) -> &Self {
        self.account.as_deref().unwrap_or(self)
    }

    pub(crate) fn uids_of_account(&self) -> Vec<u32> {
        self.budget.account.uids(self.dir.ancestors().nth(2).unwrap_or(&self.dir))
    }

    /// The size of the stores of its user's other uids.
    pub(super) fn used_by_other_uids(&self) -> i64 {
        let dirs =
            self.uids_of_account().into_iter().map(|uid| self.dir.with_file_name(uid.to_string()));
        let files = dirs.filter(|dir| *dir != self.dir).flat_map(fs::read_dir).flatten().flatten();
        files.flat_map(|file| file.metadata()).map(|it| it.len().cast_signed()).sum()
    }

    pub(crate) fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    pub(super) fn exists(&self) -> bool {
        self.dir.join(FILE_NAME).exists()
    }

    /// Runs `work` with no transaction of its own.
    pub(in crate::history) fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let mut db = lock(&self.db);
        let open = match &mut *db {
            Some(db) => db,
            none => {
                // The first try may find the damage, and the second then replaces the store.
                let open = || self.open().map_err(|error| self.explain(error));
                none.insert(open().or_else(|_| open())?)
            }
        };
        work(open).map_err(|error| self.explain(error))
    }

    /// Runs `work` as one transaction.
    pub(in crate::history) fn write<T>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.with(|db| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    /// The bytes that it may still take of its disk. Some are left for the records and the system.
    pub(super) fn free_disk(&self) -> i64 {
        let Ok(disk) = rustix::fs::statvfs(&self.dir) else { return i64::MAX };
        let reserve = (disk.f_blocks * disk.f_frsize / 20).min(1 << 30);
        (disk.f_bavail * disk.f_frsize).saturating_sub(reserve).cast_signed()
    }

    pub(super) fn remove_damaged(&self) {
        let _ = fs::remove_dir_all(self.dir.join(DAMAGED_DIR));
    }

    fn open(&self) -> Result<Connection> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        if self.dir.join(DAMAGE_MARKER).exists() {
            self.set_aside()?;
        }
        let db = Connection::open(self.dir.join(FILE_NAME))?;
        db.busy_timeout(Duration::from_secs(5))?;
        db.set_prepared_statement_cache_capacity(48);
        schema::prepare(&db)?;
        Ok(db)
    }

    fn set_aside(&self) -> Result<()> {
        self.remove_damaged();
        let aside = self.dir.join(DAMAGED_DIR);
        fs::create_dir(&aside)?;
        for name in ["-wal", "-shm", ""].map(|suffix| format!("{FILE_NAME}{suffix}")) {
            let _ = fs::rename(self.dir.join(&name), aside.join(&name));
        }
        tracing::warn!("a damaged history was moved to {}, and a new one begins", aside.display());
        Ok(fs::remove_file(self.dir.join(DAMAGE_MARKER))?)
    }

    /// Says which store failed and what to do, and notes any damage for the next opening.
    fn explain(&self, error: Error) -> Error {
        let code = error.downcast_ref::<rusqlite::Error>().map(rusqlite::Error::sqlite_error_code);
        let is_full = || rustix::fs::statvfs(&self.dir).is_ok_and(|disk| disk.f_bavail == 0);
        let state = match code {
            Some(Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)) => self.note_damage(),
            None if error.is::<postcard::Error>() => self.note_damage(),
            None => return error,
            Some(code) if code == Some(ErrorCode::DiskFull) || is_full() => {
                "cannot be written, since its disk is full: free some space".into()
            }
            Some(_) => format!("cannot be used: {error}"),
        };
        anyhow!("the history in {} {state}", self.dir.display())
    }

    fn note_damage(&self) -> String {
        let _ = fs::write(self.dir.join(DAMAGE_MARKER), "");
        "is damaged: a new one begins once your running sessions have ended".into()
    }
}
