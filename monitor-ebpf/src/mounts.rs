//! Keeps paths true when a session makes mounts of its own.
//!
//! A survey at the start notes every mount that the session has. A file reached through any other
//! mount, such as a bind mount in a new namespace, is named by where the first mounts show it.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;
use monitor_common::event::place;
use monitor_common::layout::Field;
use monitor_common::maps::{Key, Mount};

use crate::bpf::{Flow, member, offset, read};
use crate::maps::{ALIASES, MOUNTS, SESSIONS, SLOTS, copy};
use crate::path::MAX_STEPS;
use crate::scratch::Scratch;
use crate::task::Task;
use crate::vfs::{self, Location};

/// `MNT_NS_INTERNAL`: the kernel's own mounts, of pipes, memfds and the layers of an overlay.
const INTERNAL: u64 = -22i64 as u64;

pub struct State {
    cursor: u64,
    /// The survey's first mount, or the mount that a search has found.
    mount: u64,
    last_key: u64,
    failed: u64,
}

/// Surveys the mounts beneath a directory that the daemon has open. The daemon runs it directly,
/// with a session's cgroup and the descriptor. Returns 0 on success.
#[raw_tracepoint]
pub fn survey(context: RawTracePointContext) -> i32 {
    let root = Location::of_file(vfs::open_file(Task::current().0.address(), context.arg(1)));
    let Some(session) = copy(SESSIONS.get_ptr(context.arg::<u64>(0))) else { return 1 };
    let surveyed = Scratch::with(&session, |s| {
        s.mounts = State { cursor: root.mount, mount: root.mount, last_key: 0, failed: 0 };
        s.repeat(MAX_STEPS, visit);
        let slot = SLOTS.get_ptr_mut(session.slot)?;
        // SAFETY: the slot is a map value, and no process of the session is watched yet.
        let slot = unsafe { &mut *slot };
        (slot.root_mount, slot.root_dentry) = (root.mount, root.dentry);
        slot.namespace = member(root.mount, Field::MountNamespace);
        slot.last_mount_key = s.mounts.last_key;
        (s.mounts.failed == 0).then_some(())
    });
    if surveyed.flatten().is_none() {
        warn!(&context, "no room for the mounts of session {}", session.id);
        return 1;
    }
    0
}

/// Notes one mount and moves to the next, parents first. An odd cursor is a mount whose children
/// are done.
fn visit(s: &mut Scratch) -> Flow {
    let mount = s.mounts.cursor & !1;
    let attachment = vfs::attachment(mount);
    let (list, next) = if s.mounts.cursor == mount {
        let id = member::<u32>(mount, Field::MountId).into();
        if ALIASES.get_ptr(Key::new(s.session.id, id)).is_none() {
            for address in [mount, attachment.root] {
                let key = Key::new(s.session.id, address);
                if MOUNTS.get_ptr(key).is_none() {
                    let value = Mount { mount, attachment, previous_key: s.mounts.last_key };
                    match MOUNTS.insert(key, value, 0) {
                        Ok(()) => s.mounts.last_key = address,
                        Err(_) => s.mounts.failed = 1,
                    }
                }
            }
        }
        (mount, member::<u64>(mount, Field::MountChildren))
    } else if mount == s.mounts.mount {
        return Flow::Stop;
    } else {
        (attachment.parent, read(mount + offset(Field::MountSibling)))
    };
    s.mounts.cursor = if next == list + offset(Field::MountChildren) || next == 0 {
        list | 1
    } else {
        next - offset(Field::MountSibling)
    };
    Flow::Continue
}

/// Whether `mount` is one of the kernel's own, which no path leads to.
#[inline(always)]
pub fn is_internal(mount: u64) -> bool {
    member::<u64>(mount, Field::MountNamespace) == INTERNAL
}

/// Moves `s.path.at` to one of the session's first mounts, or flags the place if none shows it.
#[inline(always)]
pub fn bring_home(s: &mut Scratch, namespace: u64) {
    let Location { mount, dentry } = s.path.at;
    if surveyed(s, mount) == mount && mount != 0 {
        return;
    }
    (s.mounts.cursor, s.mounts.mount) = (dentry, 0);
    s.repeat(MAX_STEPS, find_cover);
    if s.mounts.mount != 0 {
        s.path.at.mount = s.mounts.mount;
    } else if is_internal(mount) {
        s.place.flags |= place::PRIVATE | place::PATHLESS;
    } else if member::<u64>(mount, Field::MountNamespace) != namespace {
        let private = is_volatile(vfs::magic(dentry));
        s.place.flags |= if private { place::PRIVATE } else { place::DOUBTFUL };
    }
}

/// The surveyed mount with this address or root, if it still hangs where it did; otherwise 0.
#[inline(always)]
fn surveyed(s: &Scratch, address: u64) -> u64 {
    // SAFETY: a map value stays readable until the program ends, and any bits are valid.
    match unsafe { MOUNTS.get(Key::new(s.session.id, address)) } {
        Some(known) if vfs::attachment(known.mount) == known.attachment => known.mount,
        _ => 0,
    }
}

/// Climbs from a dentry to the nearest one that is the root of a surveyed mount.
fn find_cover(s: &mut Scratch) -> Flow {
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
