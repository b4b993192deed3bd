//! The daemon's ends of the programs' maps.

use std::borrow::Borrow;
use std::io::ErrorKind;
use std::os::fd::AsFd as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use aya::Ebpf;
use aya::maps::{self, IterableMap as _, MapData, MapError};
use monitor_common::Plain;
use monitor_common::facts::Facts;
use monitor_common::maps::{Key, Mount, PAGE_CELLS, Process, Session, Slot};
use monitor_common::watch::Patterns;

use crate::sys::{Account, memory};

/// How often room is made for one entry. Another thread or process can take it first.
const MAX_RETRIES: u32 = 32;

/// A plain value, as aya wants it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Raw<T>(pub T);

// SAFETY: `Plain` promises what `Pod` asks for.
unsafe impl<T: Plain> aya::Pod for Raw<T> {}

/// Splits a plain value off the front of `bytes`.
pub(crate) fn split<T: Plain>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (value, rest) = bytes.split_at_checked(size_of::<T>())?;
    // SAFETY: `value` has the size of a `T`, and any bits are one.
    Some((unsafe { value.as_ptr().cast::<T>().read_unaligned() }, rest))
}

/// A hash map of plain keys and values.
pub(crate) struct Map<K, V>(maps::HashMap<MapData, Raw<K>, Raw<V>>);

impl<K: Plain, V: Plain> Map<K, V> {
    pub(crate) fn get(&self, key: K) -> Option<V> {
        self.0.get(&Raw(key), 0).ok().map(|value| value.0)
    }

    /// The kernel allocates entries in an interrupt, where it cannot reclaim memory. So `ENOMEM` may
    /// only mean that the page cache is full. A full map gives `E2BIG`.
    pub(crate) fn insert(&mut self, key: K, value: impl Borrow<V>) -> Result<(), MapError> {
        let mut insert = || self.0.insert(Raw(key), Raw(*value.borrow()), 0);
        for _ in 0..MAX_RETRIES {
            match insert() {
                Err(MapError::SyscallError(it)) if it.io_error.kind() == ErrorKind::OutOfMemory => {
                    memory::make_room();
                }
                result => return result,
            }
        }
        insert()
    }

    /// A key that is not there is no error.
    pub(crate) fn remove(&mut self, key: K) {
        let _ = self.0.remove(&Raw(key));
    }

    /// The values that stay in the map meanwhile, and perhaps others, some of them twice.
    pub(crate) fn values(&self) -> impl Iterator<Item = V> {
        self.0.iter().flatten().map(|(_, value)| value.0)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = K> {
        self.0.keys().flatten().map(|key| key.0)
    }

    /// Another handle on the same map.
    pub(crate) fn try_clone(&self) -> Result<Self> {
        Self::of(MapData::from_fd(self.0.map().fd().as_fd().try_clone_to_owned()?)?)
    }

    pub(crate) fn pin(&self, path: &Path) -> Result<()> {
        Ok(self.0.map().pin(path)?)
    }

    pub(crate) fn from_pin(path: &Path) -> Result<Self> {
        Self::of(MapData::from_pin(path)?)
    }

    fn of(data: MapData) -> Result<Self> {
        Ok(Self(maps::Map::HashMap(data).try_into()?))
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&V) -> bool) {
        let entries = self.0.iter().flatten().filter(|(_, value)| !keep(&value.0));
        for key in entries.map(|(key, _)| key.0).collect::<Vec<_>>() {
            self.remove(key);
        }
    }
}

/// The maps that change as sessions come and go.
pub(crate) struct Maps {
    pub sessions: Map<u64, Session>,
    pub processes: Map<u32, Process>,
    pub tables: Map<Key, [u64; PAGE_CELLS]>,
    pub linked: Map<Key, u32>,
    pub helpers: Map<Key, u16>,
    pub mounts: Map<Key, Mount>,
    pub aliases: Map<Key, u32>,
    pub reserve: Map<u32, u64>,
    pub awaited: Map<u64, u64>,
    pub held: Map<u32, u64>,
    patterns: maps::Array<MapData, Raw<Patterns>>,
    accounts: maps::Array<MapData, u32>,
    slots: maps::Array<MapData, Raw<Slot>>,
    facts: maps::Array<MapData, Raw<Facts>>,
}

impl Maps {
    pub(crate) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            sessions: Map(take(ebpf, "SESSIONS")?),
            processes: Map(take(ebpf, "PROCESSES")?),
            tables: Map(take(ebpf, "TABLES")?),
            linked: Map(take(ebpf, "LINKED")?),
            helpers: Map(take(ebpf, "HELPERS")?),
            mounts: Map(take(ebpf, "MOUNTS")?),
            aliases: Map(take(ebpf, "ALIASES")?),
            reserve: Map(take(ebpf, "RESERVE")?),
            awaited: Map(take(ebpf, "AWAITED")?),
            held: Map(take(ebpf, "HELD")?),
            patterns: take(ebpf, "PATTERNS")?,
            accounts: take(ebpf, "ACCOUNTS")?,
            slots: take(ebpf, "SLOTS")?,
            facts: take(ebpf, "FACTS")?,
        })
    }

    pub(crate) fn slot(&self, index: u32) -> Slot {
        self.slots.get(&index, 0).map(|slot| slot.0).unwrap_or_default()
    }

    pub(crate) fn set_facts(&mut self, facts: Facts) -> Result<(), MapError> {
        self.facts.set(0, Raw(facts), 0)
    }

    /// `top` is the id of the cgroup at which `patterns` start.
    pub(crate) fn set_patterns(&mut self, top: u64, patterns: &[String]) -> Result<()> {
        let mut value = Patterns { top: if patterns.is_empty() { 0 } else { top }, text: [0; _] };
        let text = patterns.join("\0") + "\0\0";
        let room = value
            .text
            .get_mut(..text.len())
            .context("the kernel has no room for so many watches")?;
        room.copy_from_slice(text.as_bytes());
        Ok(self.patterns.set(0, Raw(value), 0)?)
    }

    /// Readies a slot for a new session of `account`.
    pub(crate) fn open_slot(&mut self, index: u32, account: Account) -> Result<(), MapError> {
        self.accounts.set(index, account.0, 0)?;
        self.slots.set(index, Raw(Slot::default()), 0)
    }
}

/// Takes one map out of the loaded object.
pub(crate) fn take<M: TryFrom<maps::Map, Error = MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<M> {
    let map = ebpf.take_map(name).with_context(|| format!("the programs have no map {name}"))?;
    map.try_into().with_context(|| format!("the map {name} is of the wrong kind"))
}
