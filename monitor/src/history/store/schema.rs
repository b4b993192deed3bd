//! The tables. Triggers count the references to each object, and the bytes of each project.

use anyhow::{Result, ensure};
use rusqlite::Connection;

const VERSION: u32 = 1;

/// A row is taken to cost its project 150 bytes in `files`, and 300 in `changes`. Only the `prefix` of a
/// hash is indexed, since a transaction with many new copies rewrites most pages of that index.
///
/// For a statement that has triggers and can abort, SQLite first copies each page that it changes,
/// which nearly doubles the cost. So the frequent inserts say `OR FAIL` and call no function, not even
/// in an index. A failure rolls back the whole transaction in any case.
const TABLES: &str = "
CREATE TABLE objects (
    id INTEGER PRIMARY KEY, hash BLOB NOT NULL, prefix INTEGER NOT NULL,
    refs INTEGER NOT NULL DEFAULT 0, bytes INTEGER NOT NULL, project INTEGER
);
CREATE INDEX objects_by_hash ON objects (prefix);
CREATE INDEX unused ON objects (id) WHERE refs = 0;
CREATE TABLE parts (id INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE pins (session TEXT NOT NULL, cgroup BLOB NOT NULL, object INTEGER NOT NULL);
CREATE INDEX pins_by_session ON pins (session);
CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT, root BLOB NOT NULL, place TEXT,
    bytes INTEGER NOT NULL DEFAULT 0, UNIQUE (root, place)
);
CREATE TABLE files (
    project INTEGER NOT NULL, dir BLOB NOT NULL, name BLOB NOT NULL, version BLOB NOT NULL,
    object INTEGER, stamp INTEGER, inode INTEGER NOT NULL, is_linked INTEGER NOT NULL,
    PRIMARY KEY (project, dir, name)
) WITHOUT ROWID;
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, project INTEGER NOT NULL,
    owner TEXT NOT NULL, cgroup BLOB NOT NULL, started INTEGER NOT NULL, ended INTEGER,
    is_indexed INTEGER NOT NULL DEFAULT 0, has_hole INTEGER NOT NULL DEFAULT 0
);
CREATE TABLE removed_sessions (id INTEGER PRIMARY KEY);
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, session INTEGER NOT NULL, name TEXT NOT NULL, after INTEGER NOT NULL,
    UNIQUE (session, name)
);
CREATE INDEX calls_by_session ON calls (session);
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session INTEGER NOT NULL, project INTEGER NOT NULL,
    call TEXT, path BLOB NOT NULL, did BLOB NOT NULL, before INTEGER, after INTEGER, undone INTEGER
);
CREATE INDEX changes_by_session ON changes (session);
CREATE INDEX changes_by_call ON changes (session, call);
CREATE INDEX changes_by_path ON changes (project, path);
CREATE INDEX changes_undone ON changes (session, undone) WHERE undone IS NOT NULL;
CREATE TABLE notes (
    session INTEGER NOT NULL, call TEXT, text TEXT NOT NULL
);
CREATE UNIQUE INDEX notes_by_call ON notes (session, ifnull(call, 0), text);

CREATE TRIGGER object_added AFTER INSERT ON objects BEGIN
    UPDATE projects SET bytes = bytes + new.bytes WHERE id = new.project;
END;
CREATE TRIGGER object_removed AFTER DELETE ON objects BEGIN
    UPDATE projects SET bytes = bytes - old.bytes WHERE id = old.project;
    DELETE FROM parts WHERE id >= old.id << 20 AND id < (old.id + 1) << 20;
END;
CREATE TRIGGER pin_added AFTER INSERT ON pins BEGIN
    UPDATE objects SET refs = refs + 1 WHERE id = new.object;
END;
CREATE TRIGGER pin_removed AFTER DELETE ON pins BEGIN
    UPDATE objects SET refs = refs - 1 WHERE id = old.object;
END;
CREATE TRIGGER file_added AFTER INSERT ON files BEGIN
    UPDATE objects SET refs = refs + 1 WHERE id = new.object;
    UPDATE projects SET bytes = bytes + 150 WHERE id = new.project;
END;
CREATE TRIGGER file_removed AFTER DELETE ON files BEGIN
    UPDATE objects SET refs = refs - 1 WHERE id = old.object;
    UPDATE projects SET bytes = bytes - 150 WHERE id = old.project;
END;
CREATE TRIGGER change_added AFTER INSERT ON changes BEGIN
    UPDATE objects SET refs = refs + 1 WHERE id IN (new.before, new.after);
    UPDATE projects SET bytes = bytes + 300 WHERE id = new.project;
END;
CREATE TRIGGER change_removed AFTER DELETE ON changes BEGIN
    UPDATE objects SET refs = refs - 1 WHERE id IN (old.before, old.after);
    UPDATE projects SET bytes = bytes - 300 WHERE id = old.project;
END;
CREATE TRIGGER session_removed AFTER DELETE ON sessions BEGIN
    INSERT INTO removed_sessions VALUES (old.id);
    DELETE FROM calls WHERE session = old.id;
    DELETE FROM notes WHERE session = old.id;
END;
";

/// Makes the tables of a new store, and refuses one of a later version.
pub(super) fn prepare(db: &Connection) -> Result<()> {
    let version: u32 = db.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    ensure!(version <= VERSION, "it has version {version} of the format: upgrade agentwatch");
    if version == 0 {
        // Larger pages would make a first copy no faster, and each call slower.
        db.execute_batch("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    db.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -2048;
         PRAGMA wal_autocheckpoint = 750; PRAGMA journal_size_limit = 8388608;
         PRAGMA temp_store = MEMORY",
    )?;
    if version == 0 {
        db.execute_batch(&format!("BEGIN; {TABLES} PRAGMA user_version = {VERSION}; COMMIT"))?;
    }
    Ok(())
}
