//! The store's files: opening them, telling what is wrong with them, and setting them aside.

use std::fs::{self, OpenOptions, Permissions};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context as _, Error, Result, ensure};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::schema;

const NAME: &str = "store.db";
/// A reader that meets damage leaves this file for the writer, which alone may move the store.
const DAMAGE_NOTE: &str = "store.damaged";
/// A store up to this size is checked whole when it is opened. A larger one would hold up `run`.
const CHECKED_BYTES: u64 = 4 << 20;

/// Stored bytes that no version of agentwatch wrote.
#[derive(Debug)]
pub(crate) struct Damaged;

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("its contents are malformed")
    }
}

impl std::error::Error for Damaged {}

/// Whether `error` says that the store is corrupt.
pub(crate) fn is_damage(error: &Error) -> bool {
    use rusqlite::Error::{IntegralValueOutOfRange, InvalidColumnType};
    error.is::<Damaged>()
        || matches!(code(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
        || matches!(error.downcast_ref(), Some(InvalidColumnType(..) | IntegralValueOutOfRange(..)))
}

fn code(error: &Error) -> Option<ErrorCode> {
    error.downcast_ref::<rusqlite::Error>()?.sqlite_error_code()
}

/// The place of a store.
pub(crate) struct Files {
    dir: PathBuf,
    path: PathBuf,
}

/// An open store.
pub(crate) struct Database {
    pub db: Connection,
    inode: Option<u64>,
}

impl Files {
    pub(crate) fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), path: dir.join(NAME) }
    }

    fn inode(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().map(|metadata| metadata.ino())
    }

    /// Whether `open` is still the file at the store's path.
    pub(crate) fn holds(&self, open: &Database) -> bool {
        self.inode() == open.inode
    }

    fn connect(&self, flags: OpenFlags) -> Result<Database> {
        let inode = self.inode();
        let db = Connection::open_with_flags(&self.path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        db.busy_timeout(Duration::from_secs(5))?;
        db.set_prepared_statement_cache_capacity(48);
        Ok(Database { db, inode })
    }

    /// Opens the store for reading, or returns `None` if nothing has been stored yet.
    pub(crate) fn open_to_read(&self) -> Result<Option<Database>> {
        match rustix::fs::access(&self.path, rustix::fs::Access::READ_OK) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            result => result.map_err(io::Error::from)?,
        }
        let open = self.connect(OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let version = schema::version(&open.db, schema::MIGRATIONS.len())?;
        if version == 0 {
            return Ok(None);
        }
        ensure!(
            version == schema::MIGRATIONS.len(),
            "it has the older schema version {version}: start the daemon, which upgrades it"
        );
        open.db.execute_batch("PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY")?;
        Ok(Some(open))
    }

    /// Opens the store for writing, and makes or upgrades it as needed.
    pub(crate) fn open_to_write(&self) -> Result<Database> {
        // Never opens a file that exists: closing it would drop this process's SQLite locks.
        match OpenOptions::new().write(true).create_new(true).mode(0o600).open(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            // SQLite gives its other files the mode of this one.
            _ => fs::set_permissions(&self.path, Permissions::from_mode(0o600))?,
        }
        let mut open = self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        keep_log(&open.db, true)?;
        if schema::version(&open.db, schema::MIGRATIONS.len())? == 0 {
            open.db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        open.db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
        )?;
        schema::migrate(&mut open.db, schema::MIGRATIONS)?;
        if fs::metadata(&self.path)?.len() <= CHECKED_BYTES {
            let verdict: String = open.db.query_row("PRAGMA quick_check(1)", [], |r| r.get(0))?;
            ensure!(verdict == "ok", Damaged);
        }
        schema::head(&open.db)?;
        keep_log(&open.db, false)?;
        Ok(open)
    }

    /// Asks the writer to set the store aside.
    pub(crate) fn note_damage(&self) {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        // If this fails, the next read meets the same damage and tries again.
        let _ = options.open(self.dir.join(DAMAGE_NOTE));
    }

    pub(crate) fn damage_noted(&self) -> bool {
        self.dir.join(DAMAGE_NOTE).exists()
    }

    /// Renames the store's files as they are, and returns the new name.
    pub(crate) fn set_aside(&self, open: Option<Database>) -> Result<PathBuf> {
        if let Some(open) = open {
            keep_log(&open.db, true)?;
        }
        let aside = format!("{NAME}.corrupt-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
        // The main file goes last, so that a crash cannot leave an old log beside a new store.
        for suffix in ["-wal", "-shm", ""] {
            let [from, to] = [NAME, &aside].map(|name| self.dir.join(format!("{name}{suffix}")));
            absent_is_fine(fs::rename(from, to)).context("cannot set the corrupt store aside")?;
        }
        absent_is_fine(fs::remove_file(self.dir.join(DAMAGE_NOTE)))?;
        Ok(self.dir.join(aside))
    }

    /// Whether the store's disk is full.
    pub(crate) fn has_no_room(&self) -> bool {
        rustix::fs::statvfs(&self.dir).is_ok_and(|disk| disk.f_bavail == 0)
    }

    /// Puts the store's name, and the fix where there is one, on an error met while `doing` it.
    pub(crate) fn explain(&self, doing: &str, error: Error) -> Error {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        let fix = match code(&error) {
            _ if is_damage(&error) => "; it is corrupt, and the daemon will set it aside",
            _ if kind == Some(io::ErrorKind::PermissionDenied) => {
                "; start the daemon, or run this as root"
            }
            code if code == Some(ErrorCode::DiskFull) || self.has_no_room() => {
                "; the disk is full: free some space, and recording goes on"
            }
            _ => "",
        };
        // SQLite's errors repeat themselves as their own cause, so only the first is shown.
        let cause = if code(&error).is_some() { error.to_string() } else { format!("{error:#}") };
        anyhow::anyhow!("cannot {doing} the store {}: {cause}{fix}", self.path.display())
    }
}

/// Closing a store folds its log into it and deletes the log, which must not happen to evidence.
fn keep_log(db: &Connection, keep: bool) -> rusqlite::Result<bool> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep)
}

fn absent_is_fine(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
