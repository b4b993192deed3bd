//! The index from a path to the blocks that touch it.
//!
//! A row for each path would cost more than the records do. So cursors are cut into segments, and a
//! finished segment gets one row for each bucket of hashes, listing (hash, block) pairs. A bucket's
//! rows lie together, so a look-up reads a small, contiguous part of the index. Every directory
//! above a path is listed too. Hashes can collide: the reader checks the blocks that it is given.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::Connection;

use super::block::Decoder;
use super::schema::{self, BLOCK};

/// A block belongs to the segment of its last cursor, shifted by this.
const SEGMENT_BITS: u32 = 15;
/// The number of buckets for changed paths. As many again follow for the two paths of renames.
const BUCKETS: u64 = 128;
/// Four bytes of hash, then two for the block's offset in the segment.
const ENTRY_BYTES: usize = 6;

/// The first cursor whose block is not in the index yet.
pub(crate) fn first_unindexed(db: &Connection) -> Result<i64> {
    Ok(schema::select_integer(db, "SELECT indexed FROM progress", [])?.unwrap_or(0) << SEGMENT_BITS)
}

/// Notes that the block at `cursor` is gone, so that its entries go too.
pub(crate) fn mark_stale(db: &Connection, cursor: i64) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO stale_segments SELECT ?1 FROM progress WHERE ?1 < indexed";
    db.prepare_cached(sql)?.execute([cursor >> SEGMENT_BITS])?;
    Ok(())
}

/// Indexes a segment that has lost blocks again, or returns false if there is none.
pub(crate) fn reindex_stale(db: &Connection) -> Result<bool> {
    let stale = schema::select_integer(db, "SELECT min(segment) FROM stale_segments", [])?;
    let Some(segment) = stale else { return Ok(false) };
    let mut delete = db.prepare_cached("DELETE FROM paths WHERE key = ?")?;
    (0..2 * BUCKETS).try_for_each(|bucket| delete.execute([key(bucket, segment)]).map(drop))?;
    build(db, segment)?;
    db.execute("DELETE FROM stale_segments WHERE segment = ?", [segment])?;
    Ok(true)
}

/// Indexes the next finished segment, or returns false if there is none.
pub(crate) fn index_next(db: &Connection) -> Result<bool> {
    let sql = "SELECT min(cursor) FROM rows WHERE cursor >= ?";
    let Some(first) = schema::select_integer(db, sql, [first_unindexed(db)?])? else {
        return Ok(false);
    };
    let segment = first >> SEGMENT_BITS;
    if segment == schema::last_cursor(db)? >> SEGMENT_BITS {
        return Ok(false);
    }
    build(db, segment)?;
    db.execute("UPDATE progress SET indexed = ?", [segment + 1])?;
    Ok(true)
}

fn build(db: &Connection, segment: i64) -> Result<()> {
    let start = segment << SEGMENT_BITS;
    let sql = "SELECT cursor, data FROM rows WHERE cursor >= ? AND cursor < ? AND kind = ?";
    let mut select = db.prepare_cached(sql)?;
    let mut blocks = select.query([start, (segment + 1) << SEGMENT_BITS, BLOCK])?;
    let mut buckets = vec![Vec::new(); 2 * BUCKETS as usize];
    while let Some(row) = blocks.next()? {
        let offset = (row.get::<_, i64>(0)? - start) as u16;
        for term in terms(&row.get::<_, Vec<u8>>(1)?)? {
            let entries = &mut buckets[term.bucket() as usize];
            entries.extend(term.hash_bytes());
            entries.extend(offset.to_le_bytes());
        }
    }
    let mut insert = db.prepare_cached("INSERT INTO paths VALUES (?, ?)")?;
    for (bucket, entries) in (0..).zip(buckets).filter(|(_, entries)| !entries.is_empty()) {
        insert.execute((key(bucket, segment), entries))?;
    }
    Ok(())
}

/// The terms under which a block is indexed: its paths, and every directory above them.
fn terms(block: &[u8]) -> Result<Vec<IndexTerm>> {
    let mut terms = Vec::new();
    let mut decoder = Decoder::new(block)?;
    // Consecutive paths mostly share their directory, which is then hashed only once.
    let (mut directory, mut above) = (None::<Vec<u8>>, Hash::EMPTY);
    while decoder.advance()? {
        for path in decoder.paths() {
            let (parent, name) = path.split_at(path.iter().rposition(|&b| b == b'/').unwrap_or(0));
            if directory.as_deref() != Some(parent) {
                above = Hash::walk(parent, |hash| terms.push(hash.changed()));
                terms.push(above.changed());
                parent.clone_into(directory.get_or_insert_default());
            }
            let hash = name.iter().fold(above, |hash, &byte| hash.then(byte));
            terms.push(hash.changed());
            if decoder.is_rename() {
                terms.push(hash.renamed());
            }
        }
    }
    terms.sort_unstable();
    terms.dedup();
    Ok(terms)
}

/// The indexed blocks in `range` that may touch `path`: at least the `limit` first, or last.
pub(crate) fn find(
    db: &Connection,
    path: &[u8],
    range: &RangeInclusive<i64>,
    order: &str,
    limit: usize,
) -> Result<Vec<i64>> {
    let mut terms = Vec::new();
    // A path is affected by a change at or beneath it, and by a rename of any directory above it.
    let whole = Hash::walk(path, |above| terms.push(above.renamed()));
    terms.push(whole.changed());
    let sql =
        format!("SELECT key, entries FROM paths WHERE key BETWEEN ? AND ? ORDER BY key {order}");
    let mut select = db.prepare_cached(&sql)?;
    let mut found = Vec::new();
    for term in terms {
        let ends = [range.start(), range.end()].map(|end| key(term.bucket(), end >> SEGMENT_BITS));
        let mut rows = select.query(ends)?;
        let enough = found.len() + limit;
        while found.len() < enough
            && let Some(row) = rows.next()?
        {
            let start = (row.get::<_, i64>(0)? - key(term.bucket(), 0)) << SEGMENT_BITS;
            let entries = row.get_ref(1)?.as_blob().map_err(|_| super::error::Corrupt)?;
            for &[a, b, c, d, low, high] in entries.as_chunks::<ENTRY_BYTES>().0 {
                let cursor = start + i64::from(u16::from_le_bytes([low, high]));
                if [a, b, c, d] == term.hash_bytes() && range.contains(&cursor) {
                    found.push(cursor);
                }
            }
        }
    }
    Ok(found)
}

fn key(bucket: u64, segment: i64) -> i64 {
    (bucket as i64) << 48 | segment
}

/// FNV-1a. The hashes are stored, so they cannot come from a library that may change them. The hash
/// of a path continues from that of its directory.
#[derive(Clone, Copy)]
struct Hash(u64);

impl Hash {
    const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    fn then(self, byte: u8) -> Self {
        Self((self.0 ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
    }

    /// Hashes `path`, and shows `visit` each directory above it.
    fn walk(path: &[u8], mut visit: impl FnMut(Self)) -> Self {
        let mut hash = Self::EMPTY;
        for &byte in path {
            if byte == b'/' {
                visit(hash);
            }
            hash = hash.then(byte);
        }
        hash
    }

    fn changed(self) -> IndexTerm {
        // FNV leaves the last byte in the low bits; this spreads it over the high ones.
        let mixed = self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        IndexTerm(mixed >> (32 - BUCKETS.ilog2()))
    }

    fn renamed(self) -> IndexTerm {
        IndexTerm(self.changed().0 + (BUCKETS << 32))
    }
}

/// A path's key in the index: its bucket in the high half, and 32 bits of hash in the low half.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IndexTerm(u64);

impl IndexTerm {
    fn bucket(self) -> u64 {
        self.0 >> 32
    }

    fn hash_bytes(self) -> [u8; 4] {
        (self.0 as u32).to_le_bytes()
    }
}
