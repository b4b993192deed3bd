//! Picks the rows that may answer a query, through whichever index is narrowest.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Connection, ToSql};

use super::row::RowClass;
use super::{Kind, Query, paths, schema};

/// How many rows are picked at a time.
pub(crate) const BATCH_ROWS: usize = 512;

/// Which end of a range to start from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Forward,
    Backward,
}

/// A query with its session and viewer looked up.
pub(crate) struct QueryPlan<'a> {
    pub db: &'a Connection,
    pub query: &'a Query,
    pub session: Option<i64>,
    /// `None` for root, who sees everything.
    pub uid: Option<u32>,
}

impl QueryPlan<'_> {
    /// The cursors of the next [`BATCH_ROWS`] rows in `range` that may match; fewer only at its
    /// end.
    pub(crate) fn rows(
        &self,
        range: RangeInclusive<i64>,
        direction: Direction,
    ) -> Result<Vec<i64>> {
        let order = if direction == Direction::Forward { "ASC" } else { "DESC" };
        let routine = self.query.wants(Kind::Write) || self.query.wants(Kind::Process);
        let mut rows = if let Some(id) = &self.query.id {
            let filter = "INDEXED BY rows_by_id WHERE id >= ? AND id < ? AND";
            self.select(filter, &[id, &format!("{id}{}", char::MAX)], &range, order)?
        } else if !routine {
            self.by_kind(&range, order)?
        } else if let Some(path) = self.query.path_bytes() {
            let unindexed = paths::first_unindexed(self.db)?.max(*range.start())..=*range.end();
            let indexed = paths::find(self.db, path, &range, order, BATCH_ROWS)?;
            [indexed, self.by_owner(&unindexed, order)?, self.by_kind(&range, order)?].concat()
        } else {
            self.by_owner(&range, order)?
        };
        rows.sort_unstable();
        rows.dedup();
        if direction == Direction::Backward {
            rows.reverse();
        }
        rows.truncate(BATCH_ROWS);
        Ok(rows)
    }

    fn by_owner(&self, range: &RangeInclusive<i64>, order: &str) -> Result<Vec<i64>> {
        match (&self.session, &self.uid) {
            (Some(session), _) => self.select("WHERE session = ? AND", &[session], range, order),
            (None, Some(uid)) => {
                self.select("WHERE uid != 0 AND uid = ? AND", &[uid], range, order)
            }
            (None, None) => self.select("WHERE", &[], range, order),
        }
    }

    /// The rows that are not blocks.
    fn by_kind(&self, range: &RangeInclusive<i64>, order: &str) -> Result<Vec<i64>> {
        let mut rows = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|&k| !k.is_routine() && self.query.wants(k)) {
            let first = kind as i64;
            let later =
                (!self.query.latest && RowClass::of(first) != RowClass::Routine).then_some(-first);
            for kind in later.iter().chain([&first]) {
                rows.extend(match &self.session {
                    Some(session) => {
                        let filter = "INDEXED BY rows_by_session_kind
                                      WHERE kind != 0 AND session = ? AND kind = ? AND";
                        self.select(filter, &[session, kind], range, order)?
                    }
                    None => {
                        self.select("WHERE kind != 0 AND kind = ? AND", &[kind], range, order)?
                    }
                });
            }
        }
        Ok(rows)
    }

    fn select(
        &self,
        filter: &str,
        values: &[&dyn ToSql],
        range: &RangeInclusive<i64>,
        order: &str,
    ) -> Result<Vec<i64>> {
        let sql = format!(
            "SELECT cursor FROM rows {filter} cursor BETWEEN ? AND ?
             ORDER BY cursor {order} LIMIT {BATCH_ROWS}"
        );
        schema::select_integers(
            self.db,
            &sql,
            &[values, &[range.start(), range.end()]].concat()[..],
        )
    }

    /// A cursor up to which every record is older than `since`.
    pub(crate) fn before_since(&self, head: i64) -> Result<i64> {
        // The latest state of an alert or session can be far newer than its first row.
        let Some(since) = self.query.since.filter(|_| !self.query.latest) else { return Ok(0) };
        let sql = "SELECT cursor FROM (SELECT cursor, clock FROM rows WHERE cursor >= ?
                   ORDER BY cursor LIMIT 1) WHERE clock < ?";
        let (mut low, mut high) = (0, head);
        while low < high {
            let middle = high - (high - low) / 2;
            match schema::select_integer(self.db, sql, [middle, since.as_microsecond()])? {
                Some(older) => low = older,
                None => high = middle - 1,
            }
        }
        Ok(low)
    }
}
