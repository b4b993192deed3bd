//! Makes copies, within the bounds, and keeps them from being removed until rows name them.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read as _, Seek as _, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};

use super::database::Store;
use super::objects::{self, PART_BYTES, Part, unpack};
use super::packer::{Packer, compress};
use crate::files::{Contents, Copies, Hash};
use crate::history::limits::Bound;
use crate::sys::budget::{Charge, Resource};
use crate::sys::lock;

/// The most bytes that wait in memory to be written.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// How far baselines may go past the user's bound, so that no history can crowd them out.
const BASELINE_RESERVE: i64 = 256 << 20;
/// After so many copies in one transaction, a second thread is worth starting.
const MIN_FOR_PACKER: usize = 24;

/// What copies are for, which decides their bounds.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// The history of the project with this id.
    History(i64),
    Baseline,
}

/// The bytes that are left beneath the nearest bound. They are negative past it.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    pub bytes: i64,
    pub bound: Bound,
}

pub(crate) struct Copier {
    store: Arc<Store>,
    purpose: Purpose,
    leased: HashSet<Hash>,
    /// Small copies, which are written together. They stay here while that fails.
    waiting: HashMap<Hash, Part>,
    /// It has more of them.
    packer: Option<Packer>,
    /// Their memory.
    memory: Charge,
    room: Option<Room>,
    compressor: Option<zstd::bulk::Compressor<'static>>,
}

impl Copier {
    pub(crate) fn new(store: Arc<Store>, purpose: Purpose) -> Self {
        let (leased, waiting, packer, room, compressor) = Default::default();
        let memory = store.budget.open(Resource::Sessions);
        Self { store, purpose, leased, waiting, packer, memory, room, compressor }
    }

    /// Reads at most `size` bytes of `file`, and copies them unless the returned bound prevents it.
    pub(crate) fn copy(
        &mut self,
        mut file: &File,
        size: u64,
    ) -> io::Result<(Contents, Option<Bound>)> {
        if size <= PART_BYTES as u64 {
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            return self.copy_bytes(bytes);
        }
        let contents = Contents::read(file.take(size))?;
        file.rewind()?;
        Ok((contents, self.copy_large(&contents, file)?))
    }

    pub(crate) fn copy_bytes(&mut self, bytes: Vec<u8>) -> io::Result<(Contents, Option<Bound>)> {
        let contents = Contents::of(&bytes);
        if bytes.len() > PART_BYTES {
            return Ok((contents, self.copy_large(&contents, &bytes[..])?));
        }
        if self.lease(&contents) {
            return Ok((contents, None));
        }
        let is_full = self.memory.amount() > MAX_WAITING_BYTES || self.memory.room() < bytes.len();
        if is_full && self.flush().is_err() {
            return Ok((contents, Some(Bound::Disk)));
        }
        // Far from every bound, the size that it will have does not matter.
        let is_one_of_many = self.project().is_some() && self.waiting.len() >= MIN_FOR_PACKER;
        if is_one_of_many && self.room().bytes > MAX_WAITING_BYTES as i64 {
            self.memory.force(self.memory.amount() + bytes.len());
            let bound = self.spend(contents.size);
            let packer = self.packer.take().map_or_else(Packer::start, Ok)?;
            self.packer.insert(packer).add(contents.hash, bytes);
            return Ok((contents, bound));
        }
        let part = compress(&mut self.compressor, &bytes)?;
        let bound = self.spend(part.len() as u64);
        if bound.is_none() {
            self.memory.force(self.memory.amount() + part.len());
            self.waiting.insert(contents.hash, part);
        }
        Ok((contents, bound))
    }

    fn copy_large(
        &mut self,
        contents: &Contents,
        source: impl io::Read,
    ) -> io::Result<Option<Bound>> {
        if self.lease(contents) {
            return Ok(None);
        }
        if let bound @ Some(_) = self.spend(contents.size) {
            return Ok(bound);
        }
        let (store, project) = (self.store.clone(), self.project());
        let (mut source, mut hasher) = (source.take(contents.size), blake3::Hasher::new());
        let mut is_changing = false;
        let written = store.write(|db| {
            let parts = (0..contents.size.div_ceil(PART_BYTES as u64)).map(|_| {
                let mut bytes = Vec::with_capacity(PART_BYTES);
                (&mut source).take(PART_BYTES as u64).read_to_end(&mut bytes)?;
                hasher.update(&bytes);
                Ok(compress(&mut self.compressor, &bytes)?)
            });
            objects::add(db, &contents.hash, project, parts)?;
            is_changing = hasher.count() > 0 && Contents::from(&hasher) != *contents;
            ensure!(!is_changing);
            Ok(())
        });
        // What is left is measured again, since the file has shrunk by compression.
        self.room = None;
        match written {
            Err(_) if is_changing => Err(io::Error::other("it changed while it was read")),
            written => Ok(written.err().map(|_| Bound::Disk)),
        }
    }

    /// Keeps any copy of `contents` from being removed, and says whether there is one.
    pub(crate) fn lease(&mut self, Contents { hash, size }: &Contents) -> bool {
        if self.leased.insert(*hash) {
            *lock(&self.store.leased).entry(*hash).or_default() += 1;
        }
        *size == 0
            || self.waiting.contains_key(hash)
            || self.packer.as_ref().is_some_and(|packer| packer.has(hash))
            || self.store.with(|db| objects::has(db, hash)).unwrap_or(false)
    }

    /// Takes `bytes` from the room, or else returns the bound that is in the way.
    pub(crate) fn spend(&mut self, bytes: u64) -> Option<Bound> {
        let room = self.room();
        let left = room.bytes.saturating_sub_unsigned(bytes);
        self.room = Some(Room { bytes: if left < 0 { room.bytes } else { left }, ..room });
        (left < 0).then_some(room.bound)
    }

    pub(crate) fn room(&mut self) -> Room {
        // A store that cannot be read has no known bound, and writing to it will fail.
        let unknown = Room { bytes: i64::MAX, bound: Bound::Disk };
        *self.room.get_or_insert_with(|| self.store.room(self.purpose).unwrap_or(unknown))
    }

    /// Whether enough is waiting for one transaction.
    pub(crate) fn is_full(&self) -> bool {
        self.memory.amount() >= MAX_WAITING_BYTES / 2
    }

    fn project(&self) -> Option<i64> {
        if let Purpose::History(project) = self.purpose { Some(project) } else { None }
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.compressor = None;
        if self.waiting.is_empty() { Ok(()) } else { self.flush_with(|_| Ok(())) }
    }

    /// Writes the waiting copies, and then does `more` in the same transaction.
    pub(in crate::history) fn flush_with(
        &mut self,
        more: impl FnOnce(&Connection) -> Result<()>,
    ) -> Result<()> {
        self.room = None;
        self.waiting
            .extend(self.packer.take().map(Packer::finish).transpose()?.unwrap_or_default());
        self.store.write(|db| {
            for (hash, part) in &self.waiting {
                objects::add(db, hash, self.project(), [Ok(part.clone())].into_iter())?;
            }
            more(db)
        })?;
        self.waiting = HashMap::new();
        self.memory.force(0);
        Ok(())
    }

    /// Keeps exactly `wanted` for the baseline of `session`, until its `cgroup` has gone, and lets
    /// go of all else that it has copied.
    pub(crate) fn pin(
        &mut self,
        session: &str,
        cgroup: &Path,
        wanted: &HashSet<Hash>,
    ) -> Result<()> {
        self.waiting.retain(|hash, _| wanted.contains(hash));
        self.memory.force(self.waiting.values().map(Vec::len).sum());
        self.release(|hash| !wanted.contains(hash));
        let store = self.store.clone();
        self.flush_with(|db| {
            db.execute("DELETE FROM pins WHERE session = ?", [session])?;
            let mut pin = db.prepare_cached("INSERT INTO pins VALUES (?, ?, ?)")?;
            let cgroup = cgroup.as_os_str().as_encoded_bytes();
            for hash in wanted {
                if let Some(id) = objects::find(db, hash)? {
                    pin.execute(params![session, cgroup, id])?;
                }
            }
            store.sweep(db).map(drop)
        })
    }

    fn release(&mut self, is_released: impl Fn(&Hash) -> bool) {
        let mut all = lock(&self.store.leased);
        for hash in self.leased.extract_if(is_released) {
            match all.get_mut(&hash) {
                Some(users @ 2..) => *users -= 1,
                _ => drop(all.remove(&hash)),
            }
        }
    }
}

impl Copies for Copier {
    fn write_to(&self, contents: &Contents, out: &mut dyn Write) -> io::Result<()> {
        match self.waiting.get(&contents.hash) {
            Some(part) => unpack(contents, |_| Ok(Some(part.clone())), out),
            None => self.store.write_to(contents, out),
        }
    }
}

impl Drop for Copier {
    fn drop(&mut self) {
        self.release(|_| true);
    }
}

impl Store {
    pub(super) fn room(&self, purpose: Purpose) -> Result<Room> {
        let limits = self.limits();
        let left = |bound, most: u64, used: i64| Room {
            bytes: i64::try_from(most).unwrap_or(i64::MAX) - used,
            bound,
        };
        self.with(|db| {
            let (used, free) = used_and_free(db)?;
            let user = left(Bound::User, limits.max_user, used + self.used_by_other_uids());
            let Purpose::History(project) = purpose else {
                return Ok(Room { bytes: user.bytes.saturating_add(BASELINE_RESERVE), ..user });
            };
            let mut select = db.prepare_cached("SELECT bytes FROM projects WHERE id = ?")?;
            let project = left(
                Bound::Project,
                limits.max_project,
                select.query_row([project], |row| row.get(0))?,
            );
            let disk = Room { bytes: self.free_disk().saturating_add(free), bound: Bound::Disk };
            Ok([project, disk].into_iter().fold(user, |a, b| if b.bytes < a.bytes { b } else { a }))
        })
    }
}

/// The bytes of the database's pages that are in use, and of those that are free.
pub(super) fn used_and_free(db: &Connection) -> Result<(i64, i64)> {
    let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    let (size, free) = (pragma("page_size")?, pragma("freelist_count")?);
    Ok(((pragma("page_count")? - free) * size, free * size))
}
