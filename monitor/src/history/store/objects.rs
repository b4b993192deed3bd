//! The copies. Each is a run of parts, which are compressed one by one.

use std::io::{self, Write};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension as _, params};

use super::database::Store;
use crate::files::{Contents, Copies, Hash};
use crate::sys::lock;

/// How many bytes of a file one part holds.
pub(super) const PART_BYTES: usize = 1 << 20;
/// The id of a part is that of its object, shifted by this, plus its own number.
const PART_BITS: u32 = 20;

/// Twice what one transaction of small copies adds.
const SWEEP_BYTES: i64 = 4 << 20;

pub(super) type ObjectId = i64;
/// One part, compressed.
pub(crate) type Part = Vec<u8>;

pub(super) fn find(db: &Connection, hash: &Hash) -> Result<Option<ObjectId>> {
    let mut select = db.prepare_cached("SELECT id FROM objects WHERE prefix = ? AND hash = ?")?;
    Ok(select.query_row(params![prefix(hash), hash.0], |row| row.get(0)).optional()?)
}

fn prefix(&Hash([a, b, c, d, e, f, ..]): &Hash) -> i64 {
    i64::from_be_bytes([a, b, c, d, e, f, 0, 0]) >> 16
}

/// Adds an object unless it is there. A damaged one, whose parts were removed, gets them again.
pub(super) fn add(
    db: &Connection,
    hash: &Hash,
    project: Option<i64>,
    parts: impl Iterator<Item = Result<Part>>,
) -> Result<()> {
    let known = find(db, hash)?;
    if known.map_or(Ok(false), |id| is_whole(db, id))? {
        return Ok(());
    }
    let mut next = db.prepare_cached("SELECT ifnull(max(id), 0) + 1 FROM objects")?;
    let id = known.map_or_else(|| next.query_row([], |row| row.get(0)), Ok)?;
    let mut bytes = 0;
    for (number, part) in (0..).zip(parts) {
        let part = part?;
        bytes += part.len() as i64;
        let mut insert = db.prepare_cached("INSERT INTO parts VALUES (?, ?)")?;
        insert.execute(params![id << PART_BITS | number, part])?;
    }
    if known.is_none() {
        let mut insert =
            db.prepare_cached("INSERT OR FAIL INTO objects VALUES (?, ?, ?, 0, ?, ?)")?;
        insert.execute(params![id, hash.0, prefix(hash), bytes, project])?;
    }
    Ok(())
}

/// Whether there is a copy that is not known to be damaged.
pub(super) fn has(db: &Connection, hash: &Hash) -> Result<bool> {
    find(db, hash)?.map_or(Ok(false), |id| is_whole(db, id))
}

fn is_whole(db: &Connection, id: ObjectId) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM parts WHERE id = ?")?.exists([id << PART_BITS])?)
}

/// Writes out the contents whose parts `part` gives, and fails unless they are exactly `contents`.
pub(crate) fn unpack(
    contents: &Contents,
    mut part: impl FnMut(u32) -> io::Result<Option<Part>>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "its copy is damaged");
    let mut hasher = blake3::Hasher::new();
    for number in 0..contents.size.div_ceil(PART_BYTES as u64) as u32 {
        let part = part(number)?.ok_or_else(|| io::Error::other("its copy is missing"))?;
        let size = (contents.size - hasher.count()).min(PART_BYTES as u64);
        let bytes = zstd::bulk::decompress(&part, size as usize).map_err(|_| damaged())?;
        hasher.update(&bytes);
        out.write_all(&bytes)?;
    }
    if Contents::from(&hasher) == *contents { Ok(()) } else { Err(damaged()) }
}

impl Store {
    pub(crate) fn part(&self, hash: &Hash, number: u32) -> Result<Option<Part>> {
        self.with(|db| {
            let id = find(db, hash)?.filter(|_| number >> PART_BITS == 0);
            let id = id.map(|id| id << PART_BITS | i64::from(number));
            let mut select =
                db.prepare_cached("SELECT CAST(data AS BLOB) FROM parts WHERE id = ?")?;
            Ok(select.query_row([id], |row| row.get(0)).optional()?)
        })
    }

    /// Drops the parts of a copy if it is damaged, so that it is made again from the next file that
    /// has these contents. `contents` may come from anyone, so only its hash is believed.
    pub(crate) fn drop_if_damaged(&self, hash: &Hash) -> Result<()> {
        let mut hasher = blake3::Hasher::new();
        for number in 0.. {
            let Some(part) = self.part(hash, number)? else { break };
            hasher.update(&zstd::bulk::decompress(&part, PART_BYTES).unwrap_or_default());
        }
        if Contents::from(&hasher).hash == *hash {
            return Ok(());
        }
        self.write(|db| {
            let Some(id) = find(db, hash)? else { return Ok(()) };
            let ends = [id << PART_BITS, (id + 1) << PART_BITS];
            db.execute("DELETE FROM parts WHERE id >= ? AND id < ?", ends)?;
            db.execute("UPDATE files SET stamp = NULL WHERE object = ?", [id])?;
            Ok(())
        })
    }

    /// Removes some megabytes of the objects that nothing uses, and says whether there were any.
    pub(in crate::history) fn sweep(&self, db: &Connection) -> Result<bool> {
        let mut select = db.prepare_cached("SELECT id, hash, bytes FROM objects WHERE refs = 0")?;
        let mut unused = select.query([])?;
        let (mut chosen, mut bytes) = (Vec::<ObjectId>::new(), 0);
        while let Some(row) = unused.next()?.filter(|_| bytes < SWEEP_BYTES) {
            if !lock(&self.leased).contains_key(&Hash(row.get(1)?)) {
                chosen.push(row.get(0)?);
                bytes += row.get::<_, i64>(2)?.max(1024);
            }
        }
        drop(unused);
        let mut delete = db.prepare_cached("DELETE FROM objects WHERE id = ?")?;
        chosen.iter().try_for_each(|id| delete.execute([id]).map(drop))?;
        Ok(!chosen.is_empty())
    }
}

impl Copies for Store {
    fn write_to(&self, contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
        let part = |number| self.part(&contents.hash, number).map_err(io::Error::other);
        unpack(contents, part, out).inspect_err(|_| drop(self.drop_if_damaged(&contents.hash)))
    }
}
