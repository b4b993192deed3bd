//! What a store holds, and what the bounds and a purge remove from it.
//!
//! Nothing here removes what a running session has: its changes, its project's index, or its
//! baseline.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, OptionalExtension as _, params};
use serde::{Deserialize, Serialize};

use super::copier::{Purpose, used_and_free};
use super::database::Store;
use crate::history::limits::Bound;
use crate::sys::BytePath;

/// To make room, only the history of sessions that ended this long ago is removed. So what a session
/// writes cannot push out what it, or the one before it, has destroyed.
const MIN_AGE: SignedDuration = SignedDuration::from_hours(24);

/// Between two steps of a long removal, so that others get the store's lock.
const PAUSE: Duration = Duration::from_millis(1);

/// How much a user's store holds, beside its bounds. Sizes are in bytes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub enabled: bool,
    pub bytes: i64,
    pub projects: Vec<ProjectUsage>,
    pub max_file: u64,
    pub max_project: u64,
    pub max_user: u64,
    pub max_age_seconds: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ProjectUsage {
    pub root: BytePath,
    pub bytes: i64,
    pub sessions: i64,
    pub running: i64,
}

impl Store {
    pub(crate) fn usage(&self) -> Result<Usage> {
        self.tidy()?;
        let limits = self.limits();
        self.with(|db| {
            let mut select = db.prepare(
                "SELECT root, bytes, count(*), sum(ended IS NULL) FROM projects
                 JOIN sessions ON project = projects.id GROUP BY project ORDER BY bytes DESC",
            )?;
            let projects = select.query_map([], |row| {
                let (root, bytes, sessions, running): (Vec<u8>, _, _, _) = row.try_into()?;
                Ok(ProjectUsage { root: root[..].into(), bytes, sessions, running })
            })?;
            Ok(Usage {
                enabled: limits.enabled,
                bytes: used_and_free(db)?.0,
                projects: projects.collect::<Result<_, _>>()?,
                max_file: limits.max_file,
                max_project: limits.max_project,
                max_user: limits.max_user,
                max_age_seconds: limits.max_age.as_secs(),
            })
        })
    }

    /// Removes the history of every session that has ended, and overwrites its copies.
    pub(crate) fn purge(&self) -> Result<()> {
        self.remove_damaged();
        self.with(|db| Ok(db.execute_batch("PRAGMA secure_delete = ON")?))?;
        let purged = self.remove_ended(i64::MAX).and_then(|_| self.shrink());
        self.with(|db| Ok(db.execute_batch("PRAGMA secure_delete = OFF")?)).and(purged)
    }

    /// Removes what is too old.
    pub(in crate::history) fn tidy(&self) -> Result<()> {
        if self.remove_ended(ago(self.limits().max_age))? { self.shrink() } else { Ok(()) }
    }

    /// Removes the oldest history while `project` has less than a fifth of a bound left.
    pub(in crate::history) fn make_room(&self, project: i64) -> Result<()> {
        let limits = self.limits();
        loop {
            let room = self.room(Purpose::History(project))?;
            let own = (room.bound == Bound::Project).then_some(project);
            let most = if own.is_some() { limits.max_project } else { limits.max_user };
            if room.bytes > 0
                && (room.bound == Bound::Disk || room.bytes.cast_unsigned() > most / 5)
            {
                return Ok(());
            }
            let has_removed = self.write(|db| {
                let oldest = "DELETE FROM sessions WHERE id = (SELECT id FROM sessions
                              WHERE ended < ? AND project = ifnull(?, project) ORDER BY ended LIMIT 1)
                              RETURNING id";
                let oldest = db.query_row(oldest, params![ago(MIN_AGE), own], |_| Ok(())).optional()?;
                Ok(oldest.is_some())
            })?;
            self.remove_unused()?;
            if !has_removed {
                return Ok(());
            }
        }
    }

    /// Removes the sessions that ended before `time`, and says whether there were any.
    fn remove_ended(&self, time: i64) -> Result<bool> {
        let count = self.write(|db| {
            end_unseen(db)?;
            Ok(db.execute("DELETE FROM sessions WHERE ended < ?", [time])?)
        })?;
        Ok(self.remove_unused()? || count > 0)
    }

    /// Removes what no session has any more, and says whether there was any. It takes many small
    /// transactions, so that running sessions are not held up and the write-ahead log stays small.
    fn remove_unused(&self) -> Result<bool> {
        // A project loses its place first, so that no new session takes up half of its index.
        const STEPS: [&str; 4] = [
            "UPDATE projects SET place = NULL
             WHERE place IS NOT NULL AND id NOT IN (SELECT project FROM sessions)",
            "DELETE FROM changes WHERE id IN (SELECT id FROM changes
             WHERE session IN (SELECT id FROM removed_sessions) LIMIT 1000)",
            "DELETE FROM files WHERE (project, dir, name) IN (SELECT project, dir, name FROM files
             WHERE project IN (SELECT id FROM projects WHERE place IS NULL) LIMIT 1000)",
            "DELETE FROM projects WHERE place IS NULL",
        ];
        let step = |db: &Connection| -> Result<bool> {
            for step in STEPS {
                if db.execute(step, [])? > 0 {
                    return Ok(true);
                }
            }
            db.execute("DELETE FROM removed_sessions", [])?;
            Ok(false)
        };
        let mut has_removed = false;
        while self.write(|db| Ok(self.sweep(db)? || step(db)?))? {
            has_removed = true;
            thread::sleep(PAUSE);
        }
        Ok(has_removed)
    }

    /// Gives the free pages and the write-ahead log back to the file system.
    pub(in crate::history) fn shrink(&self) -> Result<()> {
        let some_pages = |db: &mut Connection| {
            // It takes a step for each page.
            let mut vacuum = db.prepare("PRAGMA incremental_vacuum(500)")?;
            vacuum.query_map([], |_| Ok(()))?.collect::<Result<(), _>>()?;
            Ok(used_and_free(db)?.1 > 0)
        };
        while self.with(some_pages)? {
            thread::sleep(PAUSE);
        }
        self.with(|db| Ok(db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?))
    }
}

/// Ends the sessions, and lets go of the baselines, whose cgroups went while no daemon looked.
fn end_unseen(db: &Connection) -> Result<()> {
    let select = "SELECT cgroup FROM sessions WHERE ended IS NULL UNION SELECT cgroup FROM pins";
    let mut select = db.prepare(select)?;
    let cgroups: Vec<Vec<u8>> =
        select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for gone in cgroups.iter().filter(|it| !Path::new(OsStr::from_bytes(it)).exists()) {
        let end = "UPDATE sessions SET ended = ?, has_hole = 1 WHERE cgroup = ? AND ended IS NULL";
        db.execute(end, params![ago(SignedDuration::ZERO), gone])?;
        db.execute("DELETE FROM pins WHERE cgroup = ?", [gone])?;
    }
    Ok(())
}

fn ago(age: SignedDuration) -> i64 {
    Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN).as_millisecond()
}
