//! Turns a batch of records into rows.

use std::mem;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension as _, params};
use rustc_hash::FxHashMap;

use super::Kind;
use super::block::Encoder;
use super::row::{ROW_OVERHEAD_BYTES, RowClass};
use super::schema::{self, BLOCK};
use crate::records::{Body, Outcome, Record, SessionState};

/// Adds `records`, session by session so that blocks are long, and returns the last cursor.
pub(crate) fn append(db: &Connection, records: &[Record]) -> Result<i64> {
    let mut indexes = FxHashMap::default();
    let mut sessions: Vec<Vec<&[Record]>> = Vec::new();
    for run in records.chunk_by(|a, b| a.session == b.session) {
        let index = *indexes.entry(&run[0].session).or_insert(sessions.len());
        sessions.resize_with(indexes.len(), Vec::new);
        sessions[index].push(run);
    }
    let clock =
        schema::select_integer(db, "SELECT clock FROM rows ORDER BY cursor DESC LIMIT 1", [])?;
    let mut end = StoreEnd { cursor: schema::last_cursor(db)?, clock: clock.unwrap_or(i64::MIN) };
    for runs in sessions {
        let mut rows = SessionRows::new(db, &mut end, &runs[0][0].session)?;
        runs.into_iter().flatten().try_for_each(|record| rows.add(record))?;
        rows.finish()?;
    }
    Ok(end.cursor)
}

/// The `cursor` and `clock` columns of the store's last row.
struct StoreEnd {
    cursor: i64,
    clock: i64,
}

/// One session's part of a batch.
struct SessionRows<'a> {
    db: &'a Connection,
    end: &'a mut StoreEnd,
    session: i64,
    /// Until a record names the owner, only root sees the session.
    uid: Option<u32>,
    block: Encoder,
    block_time: Option<i64>,
    added: Counts,
}

#[derive(Default)]
struct Counts {
    writes: i64,
    denied: i64,
    alerts: i64,
    lost: i64,
    /// By [`RowClass`].
    bytes: [i64; 3],
}

impl<'a> SessionRows<'a> {
    fn new(db: &'a Connection, end: &'a mut StoreEnd, id: &str) -> Result<Self> {
        let mut find = db.prepare_cached("SELECT key, uid FROM sessions WHERE id = ?")?;
        let known = find.query_row([id], |row| row.try_into()).optional()?;
        let (session, uid) = match known {
            Some(known) => known,
            None => {
                (db.prepare_cached("INSERT INTO sessions (id) VALUES (?)")?.insert([id])?, None)
            }
        };
        Ok(Self {
            db,
            end,
            session,
            uid,
            block: Encoder::default(),
            block_time: None,
            added: Counts::default(),
        })
    }

    fn add(&mut self, record: &Record) -> Result<()> {
        let time = record.time.as_microsecond();
        match &record.body {
            Body::Write(write) => {
                self.added.writes += i64::from(write.count);
                if write.outcome == Outcome::Denied {
                    self.added.denied += i64::from(write.count);
                }
                self.block.write(time, write);
            }
            Body::Process(process) => self.block.process(time, process),
            _ => return self.add_row(time, record),
        }
        self.block_time = self.block_time.max(Some(time));
        if self.block.is_full() { self.close_block() } else { Ok(()) }
    }

    fn add_row(&mut self, time: i64, record: &Record) -> Result<()> {
        self.close_block()?;
        let mut kind = Kind::of(&record.body) as i64;
        let id = match &record.body {
            Body::Call(call) => Some(&*call.call),
            Body::Alert(alert) => Some(&*alert.id),
            Body::Session(session) => {
                self.set_state(
                    session.uid,
                    (session.state == SessionState::Ended).then_some(time),
                )?;
                Some(&*record.session)
            }
            Body::Loss(loss) => {
                self.added.lost += loss.count.min(u32::MAX.into()) as i64;
                None
            }
            _ => None,
        };
        if RowClass::of(kind) != RowClass::Routine {
            let sql = "SELECT 1 FROM rows WHERE id = ? AND session = ? AND kind = ?";
            if schema::select_integer(self.db, sql, params![id, self.session, kind])?.is_some() {
                // A later state of a stored alert or session has its kind negated.
                kind = -kind;
            }
        }
        self.added.alerts += i64::from(kind == Kind::Alert as i64);
        self.insert(kind, 1, time, id, &serde_json::to_vec(record)?)
    }

    fn set_state(&mut self, uid: u32, ended: Option<i64>) -> Result<()> {
        if self.uid.is_none() {
            self.db.execute("UPDATE rows SET uid = ? WHERE session = ?", (uid, self.session))?;
        }
        let uid = *self.uid.get_or_insert(uid);
        let sql = "UPDATE sessions SET uid = ?, ended = ? WHERE key = ?";
        self.db.prepare_cached(sql)?.execute((uid, ended, self.session))?;
        Ok(())
    }

    fn close_block(&mut self) -> Result<()> {
        let Some(time) = self.block_time.take() else { return Ok(()) };
        let block = mem::take(&mut self.block);
        self.insert(BLOCK, block.count() as i64, time, None, block.bytes())
    }

    fn insert(
        &mut self,
        kind: i64,
        count: i64,
        time: i64,
        id: Option<&str>,
        data: &[u8],
    ) -> Result<()> {
        self.end.cursor += count;
        self.end.clock = self.end.clock.max(time);
        self.added.bytes[RowClass::of(kind) as usize] += data.len() as i64 + ROW_OVERHEAD_BYTES;
        let (StoreEnd { cursor, clock }, uid) = (&*self.end, self.uid.unwrap_or(0));
        self.db
            .prepare_cached("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute((cursor, count, self.session, uid, kind, time, clock, id, data))?;
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.close_block()?;
        let Counts { writes, denied, alerts, lost, bytes: [routine, alert, session] } = self.added;
        let sql = "UPDATE sessions SET writes = writes + ?, denied = denied + ?,
                   alerts = alerts + ?, lost = lost + ?, routine_bytes = routine_bytes + ?,
                   alert_bytes = alert_bytes + ?, session_bytes = session_bytes + ? WHERE key = ?";
        let values = [writes, denied, alerts, lost, routine, alert, session, self.session];
        self.db.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }
}
