//! Reads a session's changes, and notes which of them are undone.

use anyhow::{Context as _, Result, bail};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension as _, params};
use serde::{Deserialize, Serialize};

use super::database::Store;
use super::log::SessionKey;
use super::objects;
use crate::history::change::{Change, ChangeId, Transition};
use crate::sys::{BytePath, Owner, printable};

/// The most changes in one page.
const PAGE_CHANGES: i64 = 1000;

/// A part of a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Selection {
    All,
    /// What the call with this id did, then or later. The start of an id is enough.
    Call(String),
    /// All that happened from the start of that call on.
    From(String),
    /// What the newest undo took back.
    LastUndo,
}

/// What there is to know of a part of a session, besides its changes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub root: BytePath,
    /// For a root in a container, its device and inode. Otherwise empty.
    pub place: String,
    pub owner: Owner,
    pub started: Timestamp,
    /// Every change that was seen up to now is in the store.
    pub is_whole: bool,
    pub has_changes: bool,
    /// The limits that the session has met, a sentence each.
    pub warnings: Vec<String>,
    /// What else its calls did, likewise.
    pub notes: Vec<String>,
}

/// A selection in SQL. Its conditions take the session as `?1`, and `value` as `?2`.
struct Filter {
    changes: &'static str,
    notes: &'static str,
    value: Option<i64>,
}

impl Filter {
    fn new(db: &Connection, session: SessionKey, selection: &Selection) -> Result<Self> {
        const ALL: &str = "?2 IS NULL";
        const CALL: &str = "call = (SELECT name FROM calls WHERE id = ?2)";
        const LATER_CALLS: &str =
            "call IN (SELECT name FROM calls WHERE session = ?1 AND id >= ?2)";
        const FROM: &str = "(id > (SELECT after FROM calls WHERE id = ?2)
                            OR call IN (SELECT name FROM calls WHERE session = ?1 AND id >= ?2))";
        let (changes, notes, value) = match selection {
            Selection::All => (ALL, ALL, None),
            Selection::Call(call) => (CALL, CALL, Some(find_call(db, session, call)?)),
            Selection::From(call) => (FROM, LATER_CALLS, Some(find_call(db, session, call)?)),
            Selection::LastUndo => ("undone = ?2", "?2 < 0", last_undo(db, session)?),
        };
        Ok(Self { changes, notes, value })
    }
}

impl Store {
    pub(crate) fn has_session(&self, session: &str) -> bool {
        self.exists() && self.with(|db| find_session(db, session)).is_ok()
    }

    /// `is_followed` says that the session runs, and that its changes up to now have been stored.
    pub(crate) fn overview(
        &self,
        session: &str,
        selection: &Selection,
        is_followed: bool,
    ) -> Result<Overview> {
        self.with(|db| {
            let key = find_session(db, session)?;
            let Filter { changes, notes, value } = Filter::new(db, key, selection)?;
            let (root, place, owner, started, is_whole): (Vec<u8>, _, String, _, _) = db
                .query_row(
                    "SELECT root, place, owner, started, NOT has_hole AND (ended IS NOT NULL OR ?)
                 FROM sessions JOIN projects ON project = projects.id WHERE sessions.id = ?",
                    params![is_followed, key],
                    |row| row.try_into(),
                )?;
            let mut any =
                db.prepare(&format!("SELECT 1 FROM changes WHERE session = ?1 AND {changes}"))?;
            let texts = |condition: &str| -> Result<_> {
                let mut select = db.prepare(&format!(
                    "SELECT text FROM notes WHERE session = ?1 AND {condition}
                     GROUP BY text ORDER BY min(rowid) LIMIT 100"
                ))?;
                Ok(select
                    .query_map(params![key, value], |row| row.get(0))?
                    .collect::<Result<_, _>>()?)
            };
            Ok(Overview {
                root: root[..].into(),
                place,
                owner: serde_json::from_str(&owner)?,
                started: Timestamp::from_millisecond(started)?,
                is_whole,
                has_changes: any.exists(params![key, value])?,
                warnings: texts("call IS NULL AND ?2 IS ?2")?,
                notes: texts(&format!("call IS NOT NULL AND {notes}"))?,
            })
        })
    }

    /// The next page of changes, oldest first. The last page is empty.
    pub(crate) fn changes(
        &self,
        session: &str,
        selection: &Selection,
        after: ChangeId,
    ) -> Result<Vec<Change>> {
        self.with(|db| {
            let key = find_session(db, session)?;
            let Filter { changes, value, .. } = Filter::new(db, key, selection)?;
            let mut select = db.prepare(&format!(
                "SELECT id, call, path, did FROM changes
                 WHERE session = ?1 AND {changes} AND id > ?3 ORDER BY id LIMIT ?4"
            ))?;
            let rows =
                select.query_map(params![key, value, after, PAGE_CHANGES], |row| row.try_into())?;
            let change = |row: rusqlite::Result<(_, _, Vec<u8>, Vec<u8>)>| {
                let (id, call, path, did) = row?;
                let mut did: Transition = postcard::from_bytes(&did)?;
                for side in [&mut did.before, &mut did.after] {
                    if let Some(contents) = side.version.contents().filter(|it| it.size > 0) {
                        side.lacks_copy = !objects::has(db, &contents.hash)?;
                    }
                }
                Ok(Change { id, call, path: path[..].into(), did })
            };
            rows.map(change).collect()
        })
    }

    pub(crate) fn has(&self, session: &str) -> Result<bool> {
        self.with(|db| {
            Ok(db.prepare("SELECT 1 FROM sessions WHERE name = ?")?.exists([session])?)
        })
    }

    /// Notes that `changes` are being undone, or else that they have been redone. An undo that has
    /// a change in common with the newest one goes on with that.
    pub(crate) fn mark(&self, session: &str, changes: &[ChangeId], is_undone: bool) -> Result<()> {
        self.write(|db| {
            let (key, ids) = (find_session(db, session)?, serde_json::to_string(changes)?);
            let chosen = "id IN (SELECT value FROM json_each(?2)) AND +session = ?1";
            let last = last_undo(db, key)?.unwrap_or(0);
            let mut common =
                db.prepare(&format!("SELECT 1 FROM changes WHERE {chosen} AND +undone = ?3"))?;
            let undo = last + i64::from(!common.exists(params![key, ids, last])?);
            let update = format!("UPDATE changes SET undone = ?3 WHERE {chosen}");
            Ok(db.execute(&update, params![key, ids, is_undone.then_some(undo)]).map(drop)?)
        })
    }
}

fn find_session(db: &Connection, name: &str) -> Result<SessionKey> {
    let key = db.query_row("SELECT id FROM sessions WHERE name = ?", [name], |row| row.get(0));
    key.optional()?.with_context(|| {
        format!(
            "there is no history of session {}: a session has one if it has a hook or was started \
             with `run --history`, until that expires or is purged",
            printable(name.as_bytes())
        )
    })
}

fn find_call(db: &Connection, session: SessionKey, start: &str) -> Result<i64> {
    let mut select = db.prepare(
        "SELECT id, name FROM calls WHERE session = ? AND name >= ? ORDER BY name LIMIT 2",
    )?;
    let found = select.query_map(params![session, start], |row| row.try_into())?;
    let mut found: Vec<(i64, String)> = found.collect::<Result<_, _>>()?;
    found.retain(|(_, name)| name.starts_with(start));
    let shown = printable(start.as_bytes());
    match &found[..] {
        [(id, name), rest @ ..] if name == start || rest.is_empty() => Ok(*id),
        [] => bail!("the session has no call `{shown}`: `agentwatch report` lists them"),
        _ => bail!(
            "several calls start with `{shown}`: give more of the id from `agentwatch report`"
        ),
    }
}

fn last_undo(db: &Connection, session: SessionKey) -> Result<Option<i64>> {
    let select = "SELECT max(undone) FROM changes WHERE session = ? AND undone IS NOT NULL";
    Ok(db.query_row(select, [session], |row| row.get(0))?)
}
