//! Turns a batch of records into rows.

use std::mem;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension as _, params};
use rustc_hash::FxHashMap;

use super::Kind;
use super::block::Encoder;
use super::schema::{self, BLOCK};
use crate::records::{Body, Outcome, Record, SessionState};

/// About what a row takes beside its data, with its indexes.
pub(crate) const ROW_BYTES: i64 = 64;

/// The kinds of row that retention counts apart.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Routine,
    Alert,
    Session,
}

impl Class {
    /// The class of a row with this `kind`.
    pub(crate) fn of(kind: i64) -> Self {
        match kind.abs() {
            kind if kind == Kind::Alert as i64 => Self::Alert,
            kind if kind == Kind::Session as i64 => Self::Session,
            _ => Self::Routine,
        }
    }
}

/// Adds `records`, session by session so that blocks are long, and returns the last cursor.
pub(crate) fn append(db: &Connection, records: &[Record]) -> Result<i64> {
    let mut places = FxHashMap::default();
    let mut sessions: Vec<Vec<&[Record]>> = Vec::new();
    for run in records.chunk_by(|a, b| a.session == b.session) {
        let place = *places.entry(&run[0].session).or_insert(sessions.len());
        sessions.resize_with(places.len(), Vec::new);
        sessions[place].push(run);
    }
    let clock = schema::number(db, "SELECT clock FROM rows ORDER BY cursor DESC LIMIT 1", [])?;
    let mut end = End { cursor: schema::head(db)?, clock: clock.unwrap_or(i64::MIN) };
    for runs in sessions {
        let mut rows = Rows::new(db, &mut end, &runs[0][0].session)?;
        runs.into_iter().flatten().try_for_each(|record| rows.add(record))?;
        rows.finish()?;
    }
    Ok(end.cursor)
}

/// Where the store ends.
struct End {
    cursor: i64,
    clock: i64,
}

/// One session's part of a batch.
struct Rows<'a> {
    db: &'a Connection,
    end: &'a mut End,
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
    /// By [`Class`].
    bytes: [i64; 3],
}

impl<'a> Rows<'a> {
    fn new(db: &'a Connection, end: &'a mut End, id: &str) -> Result<Self> {
        let mut find = db.prepare_cached("SELECT key, uid FROM sessions WHERE id = ?")?;
        let known = find.query_row([id], |row| row.try_into()).optional()?;
        let (session, uid) = match known {
            Some(known) => known,
            None => {
                (db.prepare_cached("INSERT INTO sessions (id) VALUES (?)")?.insert([id])?, None)
            }
        };
        let (block, added) = Default::default();
        Ok(Self { db, end, session, uid, block, block_time: None, added })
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
        if Class::of(kind) != Class::Routine {
            let sql = "SELECT 1 FROM rows WHERE id = ? AND session = ? AND kind = ?";
            if schema::number(self.db, sql, params![id, self.session, kind])?.is_some() {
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
        self.added.bytes[Class::of(kind) as usize] += data.len() as i64 + ROW_BYTES;
        let (End { cursor, clock }, uid) = (&*self.end, self.uid.unwrap_or(0));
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
