//! Writes a project's sessions, with their calls, changes and notes.

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension as _, params};

use super::index::{Project, bytes, object_of};
use crate::history::change::{ChangeId, Transition};
use crate::records::CallId;
use crate::sys::Owner;

/// The most notes of one session.
const MAX_NOTES: i64 = 10_000;

/// A session's number in the store.
pub(in crate::history) type SessionKey = i64;

pub(in crate::history) struct NewSession<'a> {
    pub name: &'a str,
    pub owner: &'a Owner,
    pub cgroup: &'a Path,
}

pub(in crate::history) struct Log<'a> {
    pub db: &'a Connection,
    pub project: &'a Project,
}

/// The newest change to a path.
struct Latest {
    id: ChangeId,
    session: SessionKey,
    call: Option<CallId>,
    did: Transition,
    /// It is not undone, and no call has begun since.
    is_open: bool,
}

impl Log<'_> {
    /// Adds a session, and says whether an earlier daemon had done so already.
    pub(in crate::history) fn begin(&self, new: &NewSession) -> Result<(SessionKey, bool)> {
        let owner = serde_json::to_string(new.owner)?;
        let added = self.db.execute(
            "INSERT OR IGNORE INTO sessions (name, project, owner, cgroup, started) VALUES (?, ?, ?, ?, ?)",
            params![new.name, self.project.id, owner, bytes(new.cgroup), Timestamp::now().as_millisecond()],
        )?;
        let reopen = "UPDATE sessions SET ended = NULL WHERE name = ? RETURNING id";
        Ok((self.db.query_row(reopen, [new.name], |row| row.get(0))?, added == 0))
    }

    pub(in crate::history) fn end(&self, session: SessionKey) -> Result<()> {
        let now = Timestamp::now().as_millisecond();
        Ok(self
            .db
            .execute("UPDATE sessions SET ended = ? WHERE id = ?", [now, session])
            .map(drop)?)
    }

    /// Notes that some of a session's changes are missing for good.
    pub(in crate::history) fn mark_hole(&self, session: SessionKey) -> Result<()> {
        Ok(self.db.execute("UPDATE sessions SET has_hole = 1 WHERE id = ?", [session]).map(drop)?)
    }

    /// Notes for which running sessions the index has every path as they last left it.
    pub(in crate::history) fn set_indexed(&self, sessions: &[SessionKey]) -> Result<()> {
        let update = "UPDATE sessions SET is_indexed = id IN (SELECT value FROM json_each(?))
                      WHERE project = ? AND ended IS NULL";
        self.db.execute(update, params![serde_json::to_string(sessions)?, self.project.id])?;
        Ok(())
    }

    pub(in crate::history) fn indexed(&self) -> Result<Vec<SessionKey>> {
        let select = "SELECT id FROM sessions WHERE project = ? AND ended IS NULL AND is_indexed";
        let mut select = self.db.prepare(select)?;
        Ok(select.query_map([self.project.id], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Notes that `call` begins after the changes so far.
    pub(in crate::history) fn begin_call(&self, session: SessionKey, call: &str) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO calls (session, name, after) VALUES (?, ?,
                      ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'changes'), 0))";
        Ok(self.db.prepare_cached(insert)?.execute(params![session, call]).map(drop)?)
    }

    /// A note with no call is a warning about all of the session.
    pub(in crate::history) fn note(
        &self,
        session: SessionKey,
        call: Option<&str>,
        text: &str,
    ) -> Result<()> {
        let insert = "INSERT OR IGNORE INTO notes SELECT ?1, ?2, ?3
                      WHERE (SELECT count(*) FROM notes WHERE session = ?1) < ?4";
        let note = params![session, call, text, MAX_NOTES];
        Ok(self.db.prepare_cached(insert)?.execute(note).map(drop)?)
    }

    /// Adds the changes that one reading of `path` has shown. One that goes on from the newest
    /// change of the same call is joined to that.
    pub(in crate::history) fn add(
        &self,
        path: &Path,
        changes: Vec<(SessionKey, Option<CallId>, Transition)>,
    ) -> Result<()> {
        let path = bytes(self.project.relative(path));
        let latest = self.latest(path)?;
        for (session, call, mut did) in changes {
            if let Some(latest) =
                latest.as_ref().filter(|it| it.did.after.version == did.before.version)
            {
                did.before.is_forbidden |= latest.did.after.is_forbidden;
                if latest.is_open && (latest.session, &latest.call) == (session, &call) {
                    self.db
                        .prepare_cached("DELETE FROM changes WHERE id = ?")?
                        .execute([latest.id])?;
                    did.before = latest.did.before.clone();
                    did.doubt = did.doubt.or(latest.did.doubt);
                }
            }
            if did.before.version == did.after.version {
                continue;
            }
            let (before, after) =
                (object_of(self.db, &did.before.version)?, object_of(self.db, &did.after.version)?);
            let insert = "INSERT OR FAIL INTO changes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, NULL)";
            let row = params![
                session,
                self.project.id,
                call,
                path,
                postcard::to_stdvec(&did)?,
                before,
                after
            ];
            self.db.prepare_cached(insert)?.execute(row)?;
        }
        Ok(())
    }

    fn latest(&self, path: &[u8]) -> Result<Option<Latest>> {
        let mut select = self.db.prepare_cached(
            "SELECT id, session, call, did, undone IS NULL AND id > ifnull(
                 (SELECT after FROM calls WHERE session = changes.session ORDER BY id DESC LIMIT 1), 0)
             FROM changes WHERE project = ? AND path = ? ORDER BY id DESC LIMIT 1",
        )?;
        let row =
            select.query_row(params![self.project.id, path], |row| row.try_into()).optional()?;
        let Some::<(_, _, _, Vec<u8>, _)>((id, session, call, did, is_open)) = row else {
            return Ok(None);
        };
        Ok(Some(Latest { id, session, call, did: postcard::from_bytes(&did)?, is_open }))
    }
}
