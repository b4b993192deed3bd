//! The parts of a scratch area. Each belongs to the module that its comment names.

use monitor_common::event::PathInfo;
use monitor_common::maps::{Attachment, Session};
use monitor_common::{Op, PATH_MAX};

use crate::bpf::Buffer;
use crate::vfs::{Location, NAME_SIZE};

/// `checks`: a file change that is about to happen.
#[derive(Clone, Copy)]
pub struct Change {
    /// The discriminant of its `Op`.
    pub op: u8,
    /// The flags of its event.
    pub flags: u16,
    /// Who else reports the change if it is allowed: [`Self::BY_LATER_HOOK`], [`Self::BY_SENSOR`],
    /// both or neither.
    pub reported: u8,
    pub path: Location,
    /// A rename's new name, or a hard link's existing file.
    pub other: Location,
}

impl Change {
    pub const BY_LATER_HOOK: u8 = 1;
    pub const BY_SENSOR: u8 = 2;

    #[inline(always)]
    pub fn new(op: Op, path: Location) -> Self {
        Self { op: op as u8, flags: 0, reported: 0, path, other: Location::default() }
    }
}

/// `path::mounts` and `path::survey`: a search among the mounts.
pub struct MountsState {
    /// The survey's current mount, or the search's current dentry.
    pub cursor: u64,
    /// The survey's first mount, or the mount that the search has found.
    pub mount: u64,
    /// The address in the last key that the survey added.
    pub last_key: u64,
    /// 1 if the map had no room for a mount.
    pub failed: u64,
}

/// `verdict`: a run of the matcher tables on one path.
pub struct VerdictState {
    /// The path, where it starts in the event's data, and the `Effect` on it.
    pub path_info: PathInfo,
    pub first: usize,
    pub effect: u32,
    /// Only the sessions with this `EnforcementMode` are asked.
    pub mode: u16,
    pub forbidden: u16,
    /// The session whose table is running.
    pub session: Session,
    /// The matcher's position in the path, its cell, and the page of the table that holds the cell.
    pub cursor: usize,
    pub cell: u32,
    pub page: u32,
    /// The first cell of the verdict that the matcher reached.
    pub verdict: u32,
}

/// How many bytes of a path a [`Trail`] has.
pub const TRAIL_BYTES: usize = 128;

/// `verdict`: the way that the last match took. A path that starts with the same bytes goes the same way,
/// since a table never changes and its id is not used again.
pub struct Trail {
    pub table: u32,
    /// How many of `bytes` it has, which is less than [`TRAIL_BYTES`].
    pub length: u32,
    /// For each position up to `length`, the cell at which the matcher first came there.
    pub cells: [u32; TRAIL_BYTES],
    pub bytes: Buffer<TRAIL_BYTES, 8>,
}

/// `path::dcache`: a search for one name in one directory.
pub struct DcacheState {
    /// The dentry found, or 0.
    pub found: u64,
    /// Its inode, or 0 if it stands for a file that does not exist.
    pub inode: u64,
    /// The next link in a list of children or of mounts.
    pub cursor: u64,
    /// How many bytes of `name`, a candidate's name, have matched.
    pub compared: usize,
    pub name: Buffer<NAME_SIZE, NAME_SIZE>,
}

/// `path::absolute`: a climb from a dentry to the session's root.
pub struct ClimbState {
    /// The dentry to name. The climb moves it.
    pub at: Location,
    pub root: Location,
    /// Where the mount of `at` is attached.
    pub attachment: Attachment,
    /// Where the path so far starts in `text`.
    pub start: usize,
    /// 1 once the climb has reached `root`.
    pub arrived: u64,
    /// Any module may use this between two climbs.
    pub text: Buffer<{ 2 * PATH_MAX }, PATH_MAX>,
}

/// `path::walk`: a lookup of a path string, name by name.
pub struct WalkState {
    /// The directory or file that the walk has reached.
    pub at: Location,
    /// The bounds of the current name in `text`.
    pub start: usize,
    pub end: usize,
    /// A hash of that name.
    pub hash: u64,
    /// Where the string ends.
    pub length: usize,
    /// One of `monitor_common::syscall::last`.
    pub last: u32,
    /// How the walk has ended.
    pub ending: u32,
    /// How many symbolic links it has followed.
    pub links: u32,
    /// The task whose `/proc/self` the walk is in, or 0; and where that name starts.
    pub process: u64,
    pub process_start: usize,
    pub text: Buffer<{ 2 * PATH_MAX }, PATH_MAX>,
}
