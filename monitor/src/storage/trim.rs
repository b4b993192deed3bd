//! Retention: removes what is too old or too much, a bounded step at a time.
//!
//! Each public function takes one step, and returns false if it had nothing to do.

use std::collections::HashMap;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;

use super::row::{ROW_OVERHEAD_BYTES, RowClass};
use super::schema::{BLOCK, select_integer, select_integers};
use super::{Kind, Retention, paths};
use crate::sys::Account;

/// The most that one step removes.
const STEP_ROWS: i64 = 512;
const STEP_BYTES: i64 = 1 << 20;
const STEP_PAGES: i64 = 512;

const ALERT: i64 = Kind::Alert as i64;
const SESSION: i64 = Kind::Session as i64;

pub(crate) fn by_age(db: &Connection, retention: &Retention, now: Timestamp) -> Result<bool> {
    let now = now.as_microsecond();
    let ago =
        |age: SignedDuration| now.saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
    if remove_expired_routine(db, ago(retention.max_age), now)? {
        return Ok(true);
    }
    let cutoff = ago(retention.alert_age.max(retention.max_age));
    let sql = "SELECT cursor FROM (SELECT cursor, time FROM rows WHERE kind != 0 AND kind = ?
               ORDER BY cursor LIMIT 1) WHERE time < ?";
    if let Some(alert) = select_integer(db, sql, [ALERT, cutoff])? {
        return remove_alert(db, alert).map(|_| true);
    }
    match select_integer(db, "SELECT key FROM sessions WHERE ended < ? LIMIT 1", [cutoff])? {
        Some(session) => remove_session(db, session).map(|()| true),
        None => Ok(false),
    }
}

fn remove_expired_routine(db: &Connection, cutoff: i64, now: i64) -> Result<bool> {
    let mut select = db.prepare_cached(
        "SELECT cursor, kind, time FROM rows WHERE cursor > (SELECT aged FROM progress)
         ORDER BY cursor LIMIT ?",
    )?;
    let (mut old, mut passed) = (Vec::new(), None);
    for row in select.query_map([STEP_ROWS], |row| <(i64, i64, i64)>::try_from(row))? {
        let (cursor, kind, time) = row?;
        // A row from the future, left by a wrong clock, must not shield the old ones behind it.
        if time < cutoff {
            old.extend((RowClass::of(kind) == RowClass::Routine).then_some(cursor));
            passed = Some(cursor);
        } else if time <= now {
            break;
        }
    }
    let Some(passed) = passed else { return Ok(false) };
    old.into_iter().try_for_each(|cursor| remove(db, cursor).map(drop))?;
    db.execute("UPDATE progress SET aged = ?", [passed])?;
    Ok(true)
}

/// Takes from the user who holds the most, and from that user's largest session. Alerts go only
/// when they fill half of the store or nothing else is left, and sessions likewise at a quarter.
pub(crate) fn by_size(db: &Connection, max_size: u64) -> Result<bool> {
    let (size, free) = (pragma(db, "page_count")?, pragma(db, "freelist_count")?);
    let max_size = i64::try_from(max_size).unwrap_or(i64::MAX);
    if (size - free) * pragma(db, "page_size")? <= max_size {
        return Ok(false);
    }
    let sql = "SELECT total(routine_bytes), total(alert_bytes), total(session_bytes) FROM sessions";
    let (routine, alerts, sessions): (f64, f64, f64) = db.query_row(sql, [], |r| r.try_into())?;
    let all = routine + alerts + sessions;
    let step = STEP_BYTES.min(max_size / 32);
    Ok(alerts > all / 2.0 && remove_oldest_alerts(db, step)?
        || sessions > all / 4.0 && remove_oldest_session(db, "alert_bytes = 0")?
        || remove_oldest_routine(db, step)?
        || remove_oldest_session(db, "true")?
        || remove_oldest_alerts(db, step)?)
}

/// The session with the most bytes in `column`, among those of the user with the most.
fn largest_session(db: &Connection, column: &str) -> Result<Option<i64>> {
    let Some(uid) = largest_user(db, column, "true")? else { return Ok(None) };
    let sql = format!(
        "SELECT key FROM sessions WHERE {column} > 0 AND uid IS ? ORDER BY {column} DESC LIMIT 1"
    );
    select_integer(db, &sql, [uid])
}

/// The uid with the most bytes in `column` of the sessions that pass `filter`, among the uids of the account
/// with the most. A session whose first record is missing has none.
fn largest_user(db: &Connection, column: &str, filter: &str) -> Result<Option<Option<u32>>> {
    let sql = format!("SELECT uid, sum({column}) FROM sessions WHERE {filter} GROUP BY uid");
    let mut select = db.prepare_cached(&sql)?;
    let users: Vec<(Option<u32>, i64)> =
        select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let mut accounts = HashMap::<_, i64>::new();
    users
        .iter()
        .for_each(|&(uid, bytes)| *accounts.entry(uid.map(Account::of)).or_default() += bytes);
    let rank =
        |&(uid, bytes): &(Option<u32>, i64)| (accounts.get(&uid.map(Account::of)).copied(), bytes);
    Ok(users.into_iter().max_by_key(rank).map(|(uid, _)| uid))
}

fn remove_oldest_routine(db: &Connection, step: i64) -> Result<bool> {
    let Some(session) = largest_session(db, "routine_bytes")? else { return Ok(false) };
    let sql = "SELECT cursor FROM rows WHERE session = ? AND abs(kind) NOT IN (?, ?)
               ORDER BY cursor LIMIT ?";
    remove_some(db, select_integers(db, sql, [session, ALERT, SESSION, STEP_ROWS])?, step, remove)
}

fn remove_oldest_alerts(db: &Connection, step: i64) -> Result<bool> {
    let Some(session) = largest_session(db, "alert_bytes")? else { return Ok(false) };
    let sql = "SELECT cursor FROM rows INDEXED BY rows_by_session_kind
               WHERE kind != 0 AND session = ? AND kind = ? ORDER BY cursor LIMIT ?";
    // An alert's superseded updates are removed before any alert is.
    let superseded = "SELECT cursor FROM rows a INDEXED BY rows_by_session_kind
        WHERE kind != 0 AND session = ?1 AND kind = ?2 AND EXISTS (SELECT 1 FROM rows b
        INDEXED BY rows_by_id WHERE id = a.id AND session = ?1 AND kind = ?2 AND cursor > a.cursor)
        ORDER BY cursor LIMIT ?3";
    Ok(remove_some(
        db,
        select_integers(db, superseded, [session, -ALERT, STEP_ROWS])?,
        step,
        remove,
    )? || remove_some(
        db,
        select_integers(db, sql, [session, ALERT, STEP_ROWS])?,
        step,
        remove_alert,
    )?)
}

fn remove_oldest_session(db: &Connection, filter: &str) -> Result<bool> {
    let filter = format!("ended IS NOT NULL AND {filter}");
    let Some(uid) = largest_user(db, "session_bytes", &filter)? else { return Ok(false) };
    let sql =
        format!("SELECT key FROM sessions WHERE {filter} AND uid IS ? ORDER BY ended LIMIT 1");
    let Some(session) = select_integer(db, &sql, [uid])? else { return Ok(false) };
    remove_session(db, session).map(|()| true)
}

/// Removes rows until `bytes` are gone. Returns false if there were none.
fn remove_some(
    db: &Connection,
    rows: Vec<i64>,
    mut bytes: i64,
    remove: fn(&Connection, i64) -> Result<i64>,
) -> Result<bool> {
    for &row in &rows {
        bytes -= remove(db, row)?;
        if bytes <= 0 {
            break;
        }
    }
    Ok(!rows.is_empty())
}

/// Removes some of a session's rows, and the session itself with the last of them.
fn remove_session(db: &Connection, session: i64) -> Result<()> {
    let sql = "SELECT cursor FROM rows WHERE session = ? ORDER BY cursor DESC LIMIT ?";
    if !remove_some(db, select_integers(db, sql, [session, STEP_ROWS])?, STEP_BYTES, remove)? {
        db.execute("DELETE FROM sessions WHERE key = ?", [session])?;
    }
    Ok(())
}

/// Removes every state of the alert whose first is at `cursor`.
fn remove_alert(db: &Connection, cursor: i64) -> Result<i64> {
    let sql =
        "SELECT b.cursor FROM rows a CROSS JOIN rows b INDEXED BY rows_by_id USING (id, session)
               WHERE a.cursor = ? AND b.kind = -a.kind";
    select_integers(db, sql, [cursor])?.into_iter().chain([cursor]).map(|row| remove(db, row)).sum()
}

/// Removes a row, and returns its bytes.
fn remove(db: &Connection, cursor: i64) -> Result<i64> {
    let sql = "DELETE FROM rows WHERE cursor = ? RETURNING session, kind, count, length(data)";
    let (session, kind, count, length): (i64, i64, i64, i64) =
        db.prepare_cached(sql)?.query_row([cursor], |row| row.try_into())?;
    let mut freed = [0; 3];
    freed[RowClass::of(kind) as usize] = length + ROW_OVERHEAD_BYTES;
    let sql = "UPDATE sessions SET trimmed = trimmed + ?, routine_bytes = routine_bytes - ?,
               alert_bytes = alert_bytes - ?, session_bytes = session_bytes - ? WHERE key = ?";
    db.prepare_cached(sql)?.execute([count, freed[0], freed[1], freed[2], session])?;
    db.prepare_cached("UPDATE progress SET floor = max(floor, ?)")?.execute([cursor])?;
    if kind == BLOCK {
        paths::mark_stale(db, cursor)?;
    }
    Ok(length + ROW_OVERHEAD_BYTES)
}

/// Gives free pages back to the file system, unless new records will soon fill them.
pub(crate) fn shrink(db: &Connection, max_size: u64) -> Result<bool> {
    let (size, free) = (pragma(db, "page_count")?, pragma(db, "freelist_count")?);
    let too_large = (size * pragma(db, "page_size")?) as u64 > max_size;
    if free == 0 || !too_large && free < STEP_PAGES.max(size / 4) {
        return Ok(false);
    }
    // It frees one page for each row that is fetched.
    let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({STEP_PAGES})"))?;
    vacuum.query_map([], |_| Ok(()))?.try_for_each(|step| step)?;
    Ok(pragma(db, "freelist_count")? < free)
}

fn pragma(db: &Connection, name: &str) -> Result<i64> {
    Ok(select_integer(db, &format!("PRAGMA {name}"), [])?.unwrap_or(0))
}
