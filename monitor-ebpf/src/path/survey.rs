//! The survey: records every mount that a session has at its start.

use monitor_common::layout::Field;
use monitor_common::maps::{Key, Mount, Session};

use crate::bpf::{Flow, member, read};
use crate::globals::offset;
use crate::maps::{ALIASES, MOUNTS, SLOTS};
use crate::scratch::{MountsState, Scratch};
use crate::vfs::{self, Location, MAX_STEPS};

/// Makes `root` the session's root and records the mounts beneath it. Returns whether there was
/// room for them all.
#[inline(always)]
pub fn record_mounts(session: &Session, root: Location) -> bool {
    let recorded = Scratch::with(session, |s| {
        s.mounts = MountsState { cursor: root.mount, mount: root.mount, last_key: 0, failed: 0 };
        s.repeat(MAX_STEPS, visit);
        let slot = SLOTS.get_ptr_mut(session.slot)?;
        // SAFETY: the slot is a map value, and no process of the session is watched yet.
        let slot = unsafe { &mut *slot };
        (slot.root_mount, slot.root_dentry) = (root.mount, root.dentry);
        slot.namespace = member(root.mount, Field::MountNamespace);
        slot.last_mount_key = s.mounts.last_key;
        (s.mounts.failed == 0).then_some(())
    });
    recorded.flatten().is_some()
}

/// Records one mount and moves to the next, parents first. An odd cursor is a mount whose children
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
