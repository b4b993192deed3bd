//! What the programs put in the ring.

/// The most bytes of arguments that an exec event carries.
pub const ARGS_MAX: usize = 16 * 1024;

const PID_BITS: u32 = 22;

/// One number for a process that later processes with its pid do not share. `start` is in the clock
/// ticks of `/proc/PID/stat`.
pub const fn process_key(pid: u32, start: u64) -> u64 {
    start << PID_BITS | pid as u64
}

/// The pid and start in a [`process_key`].
pub const fn split_process_key(key: u64) -> (u32, u64) {
    (key as u32 & ((1 << PID_BITS) - 1), key >> PID_BITS)
}

/// What an event reports.
pub mod kind {
    /// A file change: the [`super::Event`], then the bytes of its two paths.
    pub const WRITE: u8 = 0;
    /// A new process: only the [`super::Head`].
    pub const FORK: u8 = 1;
    /// A new program: the [`super::Event`], then its path, its arguments and the id of its call.
    pub const EXEC: u8 = 2;
    /// The end of a process: only the head.
    pub const EXIT: u8 = 3;
    /// A move out of the session: only the head.
    pub const LEFT: u8 = 4;
}

/// The bits of [`Head::flags`].
pub mod flag {
    /// An LSM program refused the change.
    pub const DENIED: u16 = 1;
    /// An LSM program let the change through, and the sensor will not see its result.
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

/// The bits of [`Place::flags`].
pub mod place {
    /// The path may be wrong, or is only the first `PATH_MAX` bytes.
    pub const DOUBTFUL: u16 = 1;
    /// The file has no name outside the session.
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
        /// Its ancestor that a client started, or 0.
        pub branch: u64,
        /// The innermost session around the process.
        pub session: u32,
        /// The parent's pid.
        pub parent: u32,
        /// One of [`kind`].
        pub kind: u8,
        /// The discriminant of a write's [`crate::Op`].
        pub op: u8,
        /// Bits of [`flag`].
        pub flags: u16,
        /// The error number of a write, or 0.
        pub errno: u16,
        /// How many programs the process has started, so that a lost exec shows.
        pub execs: u16,
    }

    /// A file, whatever its names are.
    #[derive(Default, PartialEq, Eq, Hash)]
    pub struct FileId {
        /// The inode number, or 0 if the file was not looked at.
        pub inode: u64,
        /// The superblock's device, which on btrfs is not what `stat` shows.
        pub device: u32,
        /// Tells apart the files that have had this inode number.
        pub generation: u32,
    }

    /// One run of bytes after an [`Event`], and what is known of the file that they name.
    #[derive(Default)]
    pub struct Place {
        /// The file.
        pub file: FileId,
        /// The number of bytes.
        pub length: u16,
        /// How many of them are a true path.
        pub resolved: u16,
        /// Bits of [`place`].
        pub flags: u16,
        /// 1 if the file has more than one name.
        pub linked: u16,
    }

    /// A write or an exec.
    pub struct Event {
        /// Who and when.
        pub head: Head,
        /// The path of the record, or the executable.
        pub path: Place,
        /// The second name of a rename or link, or the arguments.
        pub other: Place,
    }
}
