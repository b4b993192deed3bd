//! The last known version of each path in a project.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension as _, params};

use super::objects::{self, ObjectId};
use crate::history::change::Version;
use crate::sys::BytePath;

/// A root, as one user's store knows it.
#[derive(Clone)]
pub(in crate::history) struct Project {
    pub id: i64,
    pub root: BytePath,
}

#[derive(Clone, Debug, PartialEq)]
pub(in crate::history) struct Row {
    pub version: Version,
    /// A hash of its metadata. While that is the same, the file is not read again.
    pub stamp: Option<i64>,
    pub inode: u64,
    /// It is a file with other hard links.
    pub is_linked: bool,
}

pub(in crate::history) struct Index<'a> {
    pub db: &'a Connection,
    pub project: &'a Project,
}

impl Project {
    /// `place` tells apart the roots of one name in different containers.
    pub(in crate::history) fn open(db: &Connection, root: &BytePath, place: &str) -> Result<Self> {
        let key = params![root.as_bytes(), place];
        db.execute("INSERT OR IGNORE INTO projects (root, place) VALUES (?, ?)", key)?;
        let select = "SELECT id FROM projects WHERE root = ? AND place = ?";
        Ok(Self { id: db.query_row(select, key, |row| row.get(0))?, root: root.clone() })
    }

    pub(super) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }
}

impl Index<'_> {
    pub(in crate::history) fn get(&self, path: &Path) -> Result<Option<Row>> {
        let select = "SELECT version, stamp, inode, is_linked FROM files WHERE (project, dir, name) = (?, ?, ?)";
        let row = self
            .db
            .prepare_cached(select)?
            .query_row(self.key(path), |row| row.try_into())
            .optional()?;
        let Some::<(Vec<u8>, _, i64, _)>((version, stamp, inode, is_linked)) = row else {
            return Ok(None);
        };
        Ok(Some(Row {
            version: postcard::from_bytes(&version)?,
            stamp,
            inode: inode.cast_unsigned(),
            is_linked,
        }))
    }

    pub(in crate::history) fn children(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let select = "SELECT name FROM files WHERE project = ? AND dir = ? AND length(name) > 0";
        let mut select = self.db.prepare_cached(select)?;
        let key = params![self.project.id, bytes(self.project.relative(dir))];
        let paths = select.query_map(key, |row| Ok(dir.join(name(row, 0)?)))?;
        Ok(paths.collect::<Result<_, _>>()?)
    }

    /// The paths of these inodes. It reads every row of the project.
    pub(in crate::history) fn names_of(&self, inodes: &[u64]) -> Result<Vec<(u64, PathBuf)>> {
        let inodes: Vec<_> = inodes.iter().map(|inode| inode.cast_signed()).collect();
        let mut select = self.db.prepare_cached(
            "SELECT inode, dir, name FROM files
             WHERE project = ? AND inode IN (SELECT value FROM json_each(?))",
        )?;
        let names =
            select.query_map(params![self.project.id, serde_json::to_string(&inodes)?], |row| {
                let path = self.project.root.join(name(row, 1)?).join(name(row, 2)?);
                Ok((row.get::<_, i64>(0)?.cast_unsigned(), path))
            })?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    pub(in crate::history) fn remove(&self, path: &Path) -> Result<()> {
        let delete = "DELETE FROM files WHERE (project, dir, name) = (?, ?, ?)";
        Ok(self.db.prepare_cached(delete)?.execute(self.key(path)).map(drop)?)
    }

    /// Adds the row of a path that has none.
    pub(in crate::history) fn add(&self, path: &Path, row: &Row) -> Result<()> {
        let (project, dir, name) = self.key(path);
        let (version, object) =
            (postcard::to_stdvec(&row.version)?, object_of(self.db, &row.version)?);
        let mut insert =
            self.db.prepare_cached("INSERT OR FAIL INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let (stamp, inode) = (row.stamp, row.inode.cast_signed());
        insert.execute(params![
            project,
            dir,
            name,
            version,
            object,
            stamp,
            inode,
            row.is_linked
        ])?;
        Ok(())
    }

    fn key<'a>(&self, path: &'a Path) -> (i64, &'a [u8], &'a [u8]) {
        let path = self.project.relative(path);
        let name = path.file_name().unwrap_or_default().as_bytes();
        (self.project.id, path.parent().map_or(&[], bytes), name)
    }
}

pub(super) fn object_of(db: &Connection, version: &Version) -> Result<Option<ObjectId>> {
    version.contents().map_or(Ok(None), |contents| objects::find(db, &contents.hash))
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn name<'a>(row: &'a rusqlite::Row, column: usize) -> rusqlite::Result<&'a OsStr> {
    Ok(OsStr::from_bytes(row.get_ref(column)?.as_blob()?))
}
