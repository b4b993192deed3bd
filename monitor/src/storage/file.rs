//! The store's files: opening them, explaining errors, and renaming them when they are corrupt.

use std::fs::{self, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _, PermissionsExt as _};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Error, Result, ensure};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::error::{Corrupt, is_corruption, sqlite_code};
use super::schema;

const FILE_NAME: &str = "store.db";
/// A reader that finds corruption creates this file. Only the writer may move the store.
const CORRUPTION_MARKER: &str = "store.damaged";
/// A store up to this size is checked whole when it is opened. A larger one would hold up `run`.
const MAX_CHECKED_BYTES: u64 = 4 << 20;

/// The paths of a store's files.
pub(crate) struct StoreFiles {
    dir: PathBuf,
    path: PathBuf,
}

/// An open store.
pub(crate) struct Database {
    pub db: Connection,
    inode: Option<u64>,
}

impl StoreFiles {
    pub(crate) fn new(dir: &Path) -> Self {
        Self { dir: dir.into(), path: dir.join(FILE_NAME) }
    }

    fn inode(&self) -> Option<u64> {
        fs::metadata(&self.path).ok().map(|metadata| metadata.ino())
    }

    /// Whether `open` is still the file at the store's path.
    pub(crate) fn is_current(&self, open: &Database) -> bool {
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
        keep_wal(&open.db, true)?;
        if schema::version(&open.db, schema::MIGRATIONS.len())? == 0 {
            open.db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        open.db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
        )?;
        schema::migrate(&mut open.db, schema::MIGRATIONS)?;
        if fs::metadata(&self.path)?.len() <= MAX_CHECKED_BYTES {
            let verdict: String = open.db.query_row("PRAGMA quick_check(1)", [], |r| r.get(0))?;
            ensure!(verdict == "ok", Corrupt);
        }
        schema::last_cursor(&open.db)?;
        keep_wal(&open.db, false)?;
        Ok(open)
    }

    /// Asks the writer to set the store aside.
    pub(crate) fn mark_corrupt(&self) {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true).mode(0o600);
        // If this fails, the next read finds the same corruption and tries again.
        let _ = options.open(self.dir.join(CORRUPTION_MARKER));
    }

    pub(crate) fn is_marked_corrupt(&self) -> bool {
        self.dir.join(CORRUPTION_MARKER).exists()
    }

    /// Renames the store's files without changing them, and returns the new path.
    pub(crate) fn set_aside(&self, open: Option<Database>) -> Result<PathBuf> {
        if let Some(open) = open {
            keep_wal(&open.db, true)?;
        }
        let aside =
            format!("{FILE_NAME}.corrupt-{}", Timestamp::now().strftime("%Y%m%dT%H%M%S%.6fZ"));
        // The main file goes last, so that a crash cannot leave an old WAL beside a new store.
        for suffix in ["-wal", "-shm", ""] {
            let [from, to] =
                [FILE_NAME, &aside].map(|name| self.dir.join(format!("{name}{suffix}")));
            ignore_not_found(fs::rename(from, to)).context("cannot set the corrupt store aside")?;
        }
        ignore_not_found(fs::remove_file(self.dir.join(CORRUPTION_MARKER)))?;
        Ok(self.dir.join(aside))
    }

    /// Whether the store's disk is full.
    pub(crate) fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(&self.dir).is_ok_and(|disk| disk.f_bavail == 0)
    }

    /// Adds the store's path, and the fix if there is one, to an error. `doing` is a verb, such as
    /// "read".
    pub(crate) fn explain(&self, doing: &str, error: Error) -> Error {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        let fix = match sqlite_code(&error) {
            _ if is_corruption(&error) => "; it is corrupt, and the daemon will set it aside",
            _ if kind == Some(io::ErrorKind::PermissionDenied) => {
                "; start the daemon, or run this as root"
            }
            code if code == Some(ErrorCode::DiskFull) || self.is_disk_full() => {
                "; the disk is full: free some space, and recording goes on"
            }
            _ => "",
        };
        // SQLite's errors repeat themselves as their own cause, so only the first is shown.
        let cause =
            if sqlite_code(&error).is_some() { error.to_string() } else { format!("{error:#}") };
        anyhow::anyhow!("cannot {doing} the store {}: {cause}{fix}", self.path.display())
    }
}

/// Closing a store checkpoints its WAL and deletes it. `keep` prevents that, so that a store which
/// may be corrupt stays as it was found.
fn keep_wal(db: &Connection, keep: bool) -> rusqlite::Result<bool> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep)
}

fn ignore_not_found(result: io::Result<()>) -> io::Result<()> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
