//! Keeps paths true when a session makes mounts of its own.
//!
//! A file reached through a mount that the survey did not record, such as a bind mount in a new
//! namespace, is named by where the surveyed mounts show it.

use monitor_common::event::path_flag;
use monitor_common::layout::Field;
use monitor_common::maps::Key;

use crate::bpf::{Flow, member};
use crate::maps::MOUNTS;
use crate::scratch::Scratch;
use crate::vfs::{self, Location, MAX_STEPS};

/// Moves `s.climb.at` to a surveyed mount that shows the same dentry, or else flags the path.
#[inline(always)]
pub fn use_surveyed_mount(s: &mut Scratch, namespace: u64) {
    let Location { mount, dentry } = s.climb.at;
    if surveyed(s, mount) == mount && mount != 0 {
        return;
    }
    (s.mounts.cursor, s.mounts.mount) = (dentry, 0);
    s.repeat(MAX_STEPS, find_surveyed_root);
    if s.mounts.mount != 0 {
        s.climb.at.mount = s.mounts.mount;
    } else if vfs::is_internal_mount(mount) {
        s.path_info.flags |= path_flag::PRIVATE | path_flag::PATHLESS;
    } else if member::<u64>(mount, Field::MountNamespace) != namespace {
        let private = is_volatile(vfs::magic(dentry));
        s.path_info.flags |= if private { path_flag::PRIVATE } else { path_flag::DOUBTFUL };
    }
}

/// The surveyed mount with this address or root, if it is still attached where it was; otherwise 0.
#[inline(always)]
fn surveyed(s: &Scratch, address: u64) -> u64 {
    // SAFETY: a map value stays readable until the program ends, and any bits are valid.
    match unsafe { MOUNTS.get(Key::new(s.session.id, address)) } {
        Some(known) if vfs::attachment(known.mount) == known.attachment => known.mount,
        _ => 0,
    }
}

/// Climbs from a dentry to the nearest one that is the root of a surveyed mount.
fn find_surveyed_root(s: &mut Scratch) -> Flow {
    s.mounts.mount = surveyed(s, s.mounts.cursor);
    let parent = member(s.mounts.cursor, Field::DentryParent);
    if s.mounts.mount != 0 || parent == s.mounts.cursor || parent == 0 {
        return Flow::Stop;
    }
    s.mounts.cursor = parent;
    Flow::Continue
}

/// Whether a new instance of this filesystem holds nothing that exists without it.
#[inline(always)]
fn is_volatile(magic: u32) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    const DEVPTS: u32 = 0x1cd1;
    const MQUEUE: u32 = 0x1980_0202;
    const PIPEFS: u32 = 0x5049_5045;
    const SOCKFS: u32 = 0x534f_434b;
    matches!(magic, TMPFS | RAMFS | DEVPTS | MQUEUE | PIPEFS | SOCKFS | vfs::PROC_MAGIC)
}
