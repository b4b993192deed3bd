//! The tables, and the steps that bring an older store up to date.

use anyhow::{Result, ensure};
use rusqlite::{Connection, TransactionBehavior};

/// The `kind` of a row that holds a block. Any other row has the number of its [`super::Kind`],
/// negated if it is a later state of an alert or session.
pub(crate) const BLOCK: i64 = 0;

/// Step N takes a store from version N to N + 1. Add steps; never change one.
pub(crate) const MIGRATIONS: &[&str] = &["
    CREATE TABLE progress (
        floor INTEGER NOT NULL,   -- no cursor up to this one is given out again
        indexed INTEGER NOT NULL, -- the segments before this one are in `paths`
        aged INTEGER NOT NULL     -- retention by age has passed the rows up to this cursor
    );
    INSERT INTO progress VALUES (0, 0, 0);

    CREATE TABLE sessions (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        uid INTEGER,
        ended INTEGER,
        writes INTEGER NOT NULL DEFAULT 0,
        denied INTEGER NOT NULL DEFAULT 0,
        alerts INTEGER NOT NULL DEFAULT 0,
        lost INTEGER NOT NULL DEFAULT 0,
        trimmed INTEGER NOT NULL DEFAULT 0,
        routine_bytes INTEGER NOT NULL DEFAULT 0,
        alert_bytes INTEGER NOT NULL DEFAULT 0,
        session_bytes INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX sessions_by_end ON sessions (ended);

    CREATE TABLE rows (
        cursor INTEGER PRIMARY KEY, -- of its last record
        count INTEGER NOT NULL,
        session INTEGER NOT NULL,
        uid INTEGER NOT NULL,
        kind INTEGER NOT NULL,
        time INTEGER NOT NULL,      -- of its newest record, in microseconds
        clock INTEGER NOT NULL,     -- the highest `time` so far, which can be bisected
        id TEXT,
        data BLOB NOT NULL
    );
    CREATE INDEX rows_by_session ON rows (session);
    CREATE INDEX rows_by_uid ON rows (uid) WHERE uid != 0;
    CREATE INDEX rows_by_kind ON rows (kind) WHERE kind != 0;
    CREATE INDEX rows_by_session_kind ON rows (session, kind) WHERE kind != 0;
    CREATE INDEX rows_by_id ON rows (id, session, kind) WHERE id IS NOT NULL;

    CREATE TABLE paths (key INTEGER PRIMARY KEY, entries BLOB NOT NULL);
    CREATE TABLE stale_segments (segment INTEGER PRIMARY KEY);
"];

/// The version of the store, which is 0 while it is empty. Refuses one newer than `known`.
pub(crate) fn version(db: &Connection, known: usize) -> Result<usize> {
    let version = db.pragma_query_value(None, "user_version", |row| row.get::<_, i32>(0))?;
    let version = version.cast_unsigned() as usize;
    ensure!(
        version <= known,
        "it has schema version {version}, and this agentwatch knows only {known}: upgrade \
         agentwatch, or move the store away"
    );
    Ok(version)
}

/// Applies the migrations that the store lacks, in one transaction.
pub(crate) fn migrate(db: &mut Connection, steps: &[&str]) -> Result<()> {
    let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let version = version(&transaction, steps.len())?;
    if version < steps.len() {
        steps[version..].iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", steps.len() as i64)?;
    }
    Ok(transaction.commit()?)
}

/// The last cursor that was given out.
pub(crate) fn last_cursor(db: &Connection) -> Result<i64> {
    let sql = "SELECT max(floor, coalesce((SELECT max(cursor) FROM rows), 0)) FROM progress";
    select_integer(db, sql, [])?.ok_or_else(|| super::error::Corrupt.into())
}

/// The integer in the first row of the result, if there is one.
pub(crate) fn select_integer(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> Result<Option<i64>> {
    let mut statement = db.prepare_cached(sql)?;
    Ok(statement.query(params)?.next()?.map(|row| row.get(0)).transpose()?.flatten())
}

/// The integer in each row of the result.
pub(crate) fn select_integers(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> Result<Vec<i64>> {
    Ok(db.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
}
