//! What the programs put in the ring.

#[doc(hidden)]
#[expect(deprecated)]
pub use crate::compat::{Place, place};

/// The most bytes of arguments that an exec event carries.
pub const ARGS_MAX: usize = 16 * 1024;

const PID_BITS: u32 = 22;

/// Identifies a process even after its pid is reused. `start` is its start time, in the clock ticks
/// of `/proc/PID/stat`.
pub const fn process_key(pid: u32, start: u64) -> u64 {
    start << PID_BITS | pid as u64
}

/// The pid and start time in a [`process_key`].
pub const fn split_process_key(key: u64) -> (u32, u64) {
    (key as u32 & ((1 << PID_BITS) - 1), key >> PID_BITS)
}

/// What an event reports.
pub mod kind {
    /// A file change: the [`super::Event`], then the bytes of its two paths.
    pub const WRITE: u8 = 0;
    /// A new process: only the [`super::Head`].
    pub const FORK: u8 = 1;
    /// A new program: the [`super::Event`], then its path, its arguments and the id of its
    /// tool call.
    pub const EXEC: u8 = 2;
    /// The end of a process: only the head.
    pub const EXIT: u8 = 3;
    /// A move out of the session's cgroup that the session made itself: only the head.
    pub const LEFT: u8 = 4;
    /// Such a move that a service made: only the head.
    #[doc(hidden)]
    pub const MOVED: u8 = 5;
    /// A mount that failed with `EPERM`: only the head.
    #[doc(hidden)]
    pub const MOUNT: u8 = 6;
}

/// The bits of [`Head::flags`].
pub mod flag {
    /// A check refused the change.
    pub const DENIED: u16 = 1;
    /// A check let the change through, and the sensor will not see its result.
    pub const PERMITTED: u16 = 1 << 1;
    /// The open made the file.
    pub const CREATED: u16 = 1 << 2;
    /// The rename was an exchange.
    pub const EXCHANGE: u16 = 1 << 3;
    /// The sensor killed the process.
    pub const KILLED: u16 = 1 << 4;
    /// The arguments of the exec were cut.
    pub const CUT: u16 = 1 << 5;
}

/// The bits of [`PathInfo::flags`].
pub mod path_flag {
    /// The path may be wrong, or is only the first `PATH_MAX` bytes.
    pub const DOUBTFUL: u16 = 1;
    /// The file has no path outside the session.
    pub const PRIVATE: u16 = 1 << 1;
    /// Only the first `resolved` bytes are a true path; the rest is as the process gave it.
    pub const PARTIAL: u16 = 1 << 2;
    /// The partial path stops at a symbolic link whose text is not in memory. `file` is that link.
    pub const AT_LINK: u16 = 1 << 3;
    /// A symbolic link at the end of the partial path is to be followed.
    pub const FOLLOW: u16 = 1 << 4;
    /// The file is a pipe, socket or memfd, which has no path at all.
    pub const PATHLESS: u16 = 1 << 5;
}

crate::plain! {
    /// The start of every event.
    pub struct Head {
        /// Nanoseconds since boot.
        pub time: u64,
        /// The process, as a [`process_key`].
        pub process: u64,
        /// The process's subtree, as the key of its first process: the child of a client that this
        /// process is or descends from. 0 if there is none.
        pub branch: u64,
        /// The id of the innermost session around the process.
        pub session: u32,
        /// The parent's pid.
        pub parent: u32,
        /// One of [`kind`].
        pub kind: u8,
        /// The discriminant of a write's [`crate::Op`].
        pub op: u8,
        /// Bits of [`flag`].
        pub flags: u16,
        /// The errno of a write, or 0.
        pub errno: u16,
        /// How many programs the process has started, so that a lost exec shows.
        pub execs: u16,
    }

    /// Identifies a file, whatever paths lead to it.
    #[derive(Default, PartialEq, Eq, Hash)]
    pub struct FileId {
        /// The inode number, or 0 if the file was not looked at.
        pub inode: u64,
        /// The superblock's device, which on btrfs is not what `stat` shows.
        pub device: u32,
        /// Tells apart the files that have had this inode number.
        pub generation: u32,
    }

    /// Describes one path in the bytes after an [`Event`], and the file at that path.
    #[derive(Default)]
    pub struct PathInfo {
        /// Set if the file has other hard links, or is a symbolic link that was not followed.
        pub file: FileId,
        /// The length of the path, in bytes.
        pub length: u16,
        /// How many of them are a true path.
        pub resolved: u16,
        /// Bits of [`path_flag`].
        pub flags: u16,
        /// 1 if the file has more than one hard link.
        pub linked: u16,
    }

    /// A write or an exec.
    pub struct Event {
        /// The process, the time and the operation.
        pub head: Head,
        /// The path of the record, or the executable.
        pub path: PathInfo,
        /// The second path of a rename or link, or the arguments.
        pub other: PathInfo,
    }
}
