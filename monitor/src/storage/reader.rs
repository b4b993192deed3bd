//! Reads records back, a page at a time.

use std::path::Path;

use anyhow::Result;
use rusqlite::{Connection, Row};

use super::block::Decoder;
use super::error::{Corrupt, is_corruption};
use super::file::{Database, StoreFiles};
use super::plan::{BATCH_ROWS, Direction, QueryPlan};
use super::row::RowClass;
use super::schema::{self, BLOCK};
use super::{Cursor, Kind, Page, Query};
use crate::records::{Body, Record, Session, SessionId};

/// A page ends with the row that takes it to this many records, or this many bytes looked at.
const MAX_PAGE_RECORDS: usize = 1024;
const MAX_PAGE_BYTES: usize = 1 << 20;

/// A read-only connection. It finds the store when that appears, or is replaced.
pub(crate) struct Reader {
    files: StoreFiles,
    open: Option<Database>,
}

impl Reader {
    /// A store that does not exist yet reads as empty.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let mut reader = Self { files: StoreFiles::new(dir), open: None };
        reader.connect().map_err(|error| reader.fail(error))?;
        Ok(reader)
    }

    /// Reads one page. `viewer` is a uid, and sees only its own sessions unless it is root.
    pub(crate) fn read(&mut self, viewer: u32, query: &Query) -> Result<Page> {
        let page = self.connect().and_then(|()| match &mut self.open {
            Some(open) => read(&*open.db.transaction()?, viewer, query),
            None => Ok(Page { done: true, ..Page::default() }),
        });
        page.map_err(|error| self.fail(error))
    }

    /// The latest state of a session, without its rules.
    pub(crate) fn session(&mut self, id: &SessionId) -> Result<Option<Session>> {
        let query =
            Query { session: Some(id.clone()), latest: true, ..Query::of(&[Kind::Session]) };
        Ok(self.read(0, &query)?.records.into_iter().find_map(|(_, record)| match record.body {
            Body::Session(session) => Some(*session),
            _ => None,
        }))
    }

    fn connect(&mut self) -> Result<()> {
        if !self.open.as_ref().is_some_and(|open| self.files.is_current(open)) {
            self.open = None;
            self.open = self.files.open_to_read()?;
        }
        Ok(())
    }

    /// Closes the connection, and marks the store as corrupt if `error` says so and the file has
    /// not been replaced since.
    fn fail(&mut self, error: anyhow::Error) -> anyhow::Error {
        let replaced = self.open.take().is_some_and(|open| !self.files.is_current(&open));
        if is_corruption(&error) && !replaced {
            self.files.mark_corrupt();
        }
        self.files.explain("read", error)
    }
}

fn read(db: &Connection, viewer: u32, query: &Query) -> Result<Page> {
    let head = schema::last_cursor(db)?;
    let mut page = Page { records: Vec::new(), next: head as Cursor, done: true };
    let mut plan = QueryPlan { db, query, session: None, uid: (viewer != 0).then_some(viewer) };
    if let Some(id) = &query.session {
        let sql = "SELECT key FROM sessions WHERE id = ? AND ?2 IN (0, uid)";
        plan.session = schema::select_integer(db, sql, (&**id, viewer))?;
        if plan.session.is_none() {
            return Ok(page);
        }
    }
    let after = match (query.after, query.last) {
        (Some(after), _) => after.min(head as Cursor) as i64,
        (None, Some(last)) => before_last(&plan, last, plan.before_since(head)?, head)?,
        (None, None) => plan.before_since(head)?,
    };
    let rows = plan.rows(after + 1..=head, Direction::Forward)?;
    let mut bytes = 0;
    for (done, &row) in (1..).zip(&rows) {
        bytes += load(&plan, row, after, &mut page.records)?;
        let full =
            done == BATCH_ROWS || page.records.len() >= MAX_PAGE_RECORDS || bytes >= MAX_PAGE_BYTES;
        if full && row < head {
            (page.next, page.done) = (row as Cursor, false);
            break;
        }
    }
    Ok(page)
}

/// The cursor after which `wanted` records match, or `floor` if fewer do.
fn before_last(plan: &QueryPlan, mut wanted: usize, floor: i64, head: i64) -> Result<i64> {
    let mut end = head;
    while wanted > 0 {
        let rows = plan.rows(floor + 1..=end, Direction::Backward)?;
        for &row in &rows {
            let mut records = Vec::new();
            load(plan, row, floor, &mut records)?;
            if let Some(first) = records.len().checked_sub(wanted) {
                return Ok(records[first].0 as i64 - 1);
            }
            wanted -= records.len();
            end = row - 1;
        }
        if rows.len() < BATCH_ROWS {
            return Ok(floor);
        }
    }
    Ok(head)
}

/// Adds the matching records of the row at `cursor` that come after `after`, and returns the cost
/// in bytes.
fn load(
    plan: &QueryPlan,
    cursor: i64,
    after: i64,
    out: &mut Vec<(Cursor, Record)>,
) -> Result<usize> {
    let QueryPlan { db, query, session, uid } = plan;
    let mut select = db.prepare_cached(
        "SELECT kind, data, count, sessions.id, rows.id, session FROM rows
         JOIN sessions ON key = session WHERE cursor = ?1
         AND (?2 IS NULL OR session = ?2) AND (?3 IS NULL OR rows.uid = ?3)",
    )?;
    let mut rows = select.query((cursor, session, uid))?;
    let Some(row) = rows.next()? else { return Ok(0) };
    let (kind, data) = (row.get::<_, i64>(0)?, blob(row, 1)?);
    if kind == BLOCK {
        let session = SessionId::from(row.get::<_, String>(3)?);
        let first = cursor.saturating_sub(row.get(2)?) + 1;
        return load_block(query, &session, data, first..cursor + 1, after, out);
    }
    let record = match RowClass::of(kind) {
        RowClass::Alert | RowClass::Session if query.latest && kind < 0 => return Ok(0),
        RowClass::Alert | RowClass::Session if query.latest => {
            latest(db, parse(data)?, kind, &row.get::<_, String>(4)?, row.get(5)?)?
        }
        _ => parse(data)?,
    };
    if query.admits(&record) {
        out.push((cursor as Cursor, record));
    }
    Ok(data.len())
}

fn load_block(
    query: &Query,
    session: &SessionId,
    data: &[u8],
    cursors: std::ops::Range<i64>,
    after: i64,
    out: &mut Vec<(Cursor, Record)>,
) -> Result<usize> {
    let since = query.since.map_or(i64::MIN, |since| since.as_microsecond());
    let mut block = Decoder::new(data)?;
    let mut bytes = data.len();
    for cursor in cursors {
        anyhow::ensure!(block.advance()?, Corrupt);
        if cursor > after
            && block.time() >= since
            && query.wants(block.kind())
            && (query.path.is_none() || block.paths().any(|p| query.covers(p, block.is_rename())))
        {
            bytes += block.paths().map(<[u8]>::len).sum::<usize>();
            out.push((cursor as Cursor, block.record(session)?));
        }
    }
    Ok(bytes)
}

/// The present state of the alert or session that `first` began.
fn latest(db: &Connection, first: Record, kind: i64, id: &str, session: i64) -> Result<Record> {
    let started = first.time;
    let mut select = db.prepare_cached(
        "SELECT data FROM rows INDEXED BY rows_by_id WHERE id = ? AND session = ? AND kind = ?
         ORDER BY cursor DESC LIMIT 1",
    )?;
    let mut record = match select.query((id, session, -kind))?.next()? {
        Some(row) => parse(blob(row, 0)?)?,
        None => first,
    };
    if let Body::Session(state) = &mut record.body {
        let sql = "SELECT writes, denied, alerts, lost, trimmed FROM sessions WHERE key = ?";
        let counts: (i64, i64, i64, i64, i64) =
            db.prepare_cached(sql)?.query_row([session], |row| row.try_into())?;
        let stated = [
            &mut state.writes,
            &mut state.denied,
            &mut state.alerts,
            &mut state.lost,
            &mut state.trimmed,
        ];
        for (stated, counted) in stated.into_iter().zip(<[i64; 5]>::from(counts)) {
            *stated = (counted as u64).max(*stated);
        }
        (state.started, state.rules) = (Some(started), None);
    }
    Ok(record)
}

fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob().map_err(|_| Corrupt)?)
}

/// Parses a row of JSON.
pub(crate) fn parse(data: &[u8]) -> Result<Record, Corrupt> {
    serde_json::from_slice(data).map_err(|_| Corrupt)
}
