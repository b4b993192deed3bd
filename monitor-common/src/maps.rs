//! The keys and values of the maps that the daemon and the programs share.

#[doc(hidden)]
pub use crate::compat::Stance;

/// The most sessions at once. Slot 0 is not a session: it counts the losses of them all.
pub const SLOTS: u32 = 4096;
/// The most sessions that can lie one inside another.
pub const MAX_NESTING: u32 = 8;
/// The cells of a matcher table that one map value holds.
pub const PAGE_CELLS: usize = 256;
/// How many scratch areas a program tries, from the first one of its CPU.
pub const SCRATCH_TRIES: u32 = 8;
/// How far apart the first scratch areas of two CPUs are.
pub const SCRATCH_PER_CPU: u32 = 2;

/// The size of the ring, which holds about 50,000 events. It is mapped twice, so it counts double in the
/// daemon's resident size.
#[doc(hidden)]
pub const RING_BYTES: u32 = 8 << 20;

/// What the programs do about a forbidden change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum EnforcementMode {
    /// They only record it.
    Record,
    /// They kill the process as the call returns, unless it has a [`Role`].
    Kill,
    /// They refuse it, which needs BPF LSM or `fmod_ret` programs.
    Refuse,
}

/// What a process is to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum Role {
    /// A client: each child starts a subtree, it may save its settings, and it is never killed.
    Client = 1,
    /// A process that is never killed, and has no other privilege.
    Spared = 2,
}

crate::plain! {
    /// A session, keyed by the id of its cgroup. Only the daemon writes it.
    pub struct Session {
        /// The cgroup id of the session around it, or 0.
        pub outer: u64,
        /// The Unix time of the boot, in nanoseconds: deadlines run on the boot clock from there.
        pub epoch: u64,
        /// The id that its events carry, which is never reused.
        pub id: u32,
        /// The index of its [`Slot`].
        pub slot: u32,
        /// The id of its matcher table, as the [`Key::owner`] of the pages.
        pub table: u32,
        /// The [`EnforcementMode::bit`] of its own mode, and that of each session around it.
        pub stances: u16,
        /// The discriminant of its own [`EnforcementMode`].
        pub stance: u16,
    }

    /// A session's loss counters and root, which the programs write. The counters must stay first:
    /// the programs find them by position.
    #[derive(Default)]
    pub struct Slot {
        /// The writes that did not reach the ring.
        pub lost_writes: u64,
        /// The process events that did not.
        pub lost_processes: u64,
        /// The mount at which the session's paths start.
        pub root_mount: u64,
        /// The dentry at which they start.
        pub root_dentry: u64,
        /// The mount namespace that they belong to.
        pub namespace: u64,
        /// The address in the last key that the survey added to the map of mounts.
        pub last_mount_key: u64,
    }

    /// A process of a session, keyed by its pid.
    #[derive(Default)]
    pub struct Process {
        /// Its [`crate::event::process_key`].
        pub key: u64,
        /// The process's subtree, as the key of its first process: the child of a client that this
        /// process is or descends from. 0 if there is none.
        pub branch: u64,
        /// The cgroup id of its innermost session.
        pub cgroup: u64,
        /// The [`Session::id`] of that session.
        pub session: u32,
        /// Its [`Role`], one of a helper, or 0.
        pub role: u16,
        /// How many programs it has started.
        pub execs: u16,
    }

    /// The key of something that belongs to one session or matcher table.
    pub struct Key {
        /// The id of the session or table.
        pub owner: u32,
        /// The device, for an inode; otherwise 0.
        pub device: u32,
        /// A page, an inode, a mount's id, or the address of a mount or dentry.
        pub item: u64,
    }

    /// Where a mount is attached, as `struct mount` has it.
    #[derive(Default, PartialEq, Eq)]
    pub struct Attachment {
        /// The address of the parent mount.
        pub parent: u64,
        /// The dentry of the mount point, in the parent.
        pub point: u64,
        /// The dentry of the mount's own root.
        pub root: u64,
    }

    /// A mount that the session had at its start, keyed by its address and by that of its root.
    pub struct Mount {
        /// The address of the `struct mount`.
        pub mount: u64,
        /// Where it was attached, which tells it from a later mount at that address.
        pub attachment: Attachment,
        /// The address in the key added before this one, so that all can be found and removed.
        pub previous_key: u64,
    }
}

impl Key {
    /// The key of an item that is not an inode.
    pub const fn new(owner: u32, item: u64) -> Self {
        Self { owner, device: 0, item }
    }
}

impl EnforcementMode {
    /// Its bit in [`Session::stances`].
    pub const fn bit(self) -> u16 {
        1 << self as u16
    }
}
