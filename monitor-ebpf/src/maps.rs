//! The maps, but for the scratch areas. The keys and values that the daemon shares are in
//! `monitor_common::maps`.

use aya_ebpf::bindings::BPF_F_NO_PREALLOC as ON_DEMAND;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, RingBuf};
use monitor_common::Plain;
use monitor_common::facts::Facts;
use monitor_common::maps::{Key, Mount, PAGE_CELLS, Process, SLOTS as SLOT_COUNT, Session, Slot};
use monitor_common::syscall::{NUMBERS, Syscall};
use monitor_common::watch::Patterns;

/// How many directories an [`Ancestry`] holds for each of a rename's two paths.
pub const ANCESTRY_DEPTH: usize = 16;

/// For each path, the dentry of the directory that it starts from, then those above it.
pub type Ancestry = [u64; 2 * ANCESTRY_DEPTH];

/// Events, on their way to the daemon, which sets the size.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// What each system call does.
#[map]
pub static SYSCALLS: Array<Syscall> = Array::with_max_entries(2 * NUMBERS as u32, 0);

/// What the daemon has found out about the kernel.
#[map]
pub static FACTS: Array<Facts> = Array::with_max_entries(1, 0);

/// The sessions, by cgroup id.
#[map]
pub static SESSIONS: HashMap<u64, Session> = HashMap::with_max_entries(SLOT_COUNT, ON_DEMAND);

/// Each session's counters and root.
#[map]
pub static SLOTS: Array<Slot> = Array::with_max_entries(SLOT_COUNT, 0);

/// The account of each session's owner, by slot.
#[map]
pub static ACCOUNTS: Array<u32> = Array::with_max_entries(SLOT_COUNT, 0);

/// How many bytes each account has put in the last quarter of the ring. The daemon clears it.
#[map]
pub static RESERVE: HashMap<u32, u64> = HashMap::with_max_entries(256, 0);

/// The processes of all sessions, by pid. The daemon makes room for as many as the machine can have.
#[map]
pub static PROCESSES: HashMap<u32, Process> = HashMap::with_max_entries(1 << 15, ON_DEMAND);

/// How many processes have been moved out of their session's cgroup, or were born outside it.
#[map]
pub static MOVES: Array<u64> = Array::with_max_entries(1, 0);

/// Which cgroups the host policy watches.
#[map]
pub static PATTERNS: Array<Patterns> = Array::with_max_entries(1, 0);

/// The ids of those that have no session yet.
#[map]
pub static AWAITED: HashMap<u64, u64> = HashMap::with_max_entries(1 << 14, ON_DEMAND);

/// The key of each process that is stopped until its cgroup has one, by pid.
#[map]
pub static HELD: HashMap<u32, u64> = HashMap::with_max_entries(1 << 15, ON_DEMAND);

/// Tells the daemon that an awaited cgroup has a process.
#[map]
pub static WAKEUPS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The matcher tables, by table and page.
#[map]
pub static TABLES: HashMap<Key, [u64; PAGE_CELLS]> = HashMap::with_max_entries(6 << 15, ON_DEMAND);

/// The verdict on each guarded file that has other hard links, by table and inode.
#[map]
pub static LINKED: HashMap<Key, u32> = HashMap::with_max_entries(1 << 18, ON_DEMAND);

/// The role that each key of a helper's command gives, by session.
#[map]
pub static HELPERS: HashMap<Key, u16> = HashMap::with_max_entries(1 << 18, ON_DEMAND);

/// The mounts that each session started with.
#[map]
pub static MOUNTS: HashMap<Key, Mount> = HashMap::with_max_entries(1 << 18, ON_DEMAND);

/// The ids of the mounts that a survey is to leave out, by session.
#[map]
pub static ALIASES: HashMap<Key, u32> = HashMap::with_max_entries(1024, ON_DEMAND);

/// Directory entries found before, by parent and hash of the name. Each hit is checked again.
#[map]
pub static CHILDREN: LruHashMap<[u64; 2], u64> = LruHashMap::with_max_entries(4096, 0);

/// The threads whose current system call a check has refused and reported.
#[map]
pub static REFUSED: LruHashMap<u32, u32> = LruHashMap::with_max_entries(1024, 0);

/// The ancestry of each thread's latest rename, by thread id.
#[map]
pub static ANCESTRY: LruHashMap<u32, Ancestry> = LruHashMap::with_max_entries(1024, 0);

/// A copy of a value, which may change or go at any time.
#[inline(always)]
pub fn copy<T: Plain>(value: Option<*const T>) -> Option<T> {
    // SAFETY: a map value stays readable until the program ends, and any bits are a `T`.
    value.map(|value| unsafe { *value })
}
