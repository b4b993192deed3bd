//! Builds the absolute path of a dentry, from its own name up to the session's root.

use monitor_common::PATH_MAX;
use monitor_common::event::{PathInfo, path_flag};
use monitor_common::layout::Field;

use super::mounts;
use crate::bpf::{Flow, member};
use crate::maps::SLOTS;
use crate::scratch::Scratch;
use crate::vfs::{self, Location, MAX_STEPS, NAME_SIZE};

/// The text grows downwards from here.
const END: usize = 2 * PATH_MAX - 1;
/// The most bytes of a path.
const MAX_LENGTH: usize = PATH_MAX - 1;

/// Appends the path of a file to the event's data, and describes it.
#[inline(always)]
pub fn of_file(s: &mut Scratch, at: Location) -> PathInfo {
    (s.path_info, s.climb.at) = (PathInfo::default(), at);
    vfs::identify_if_linked(&mut s.path_info, member(at.dentry, Field::DentryInode));
    append(s);
    s.path_info
}

/// Appends the path of `s.climb.at` to the event's data, and describes it in `s.path_info`. The
/// root's own path is empty.
#[inline(never)]
pub fn append(s: &mut Scratch) {
    if let Some(slot) = SLOTS.get(s.session.slot) {
        s.climb.root = Location { mount: slot.root_mount, dentry: slot.root_dentry };
        mounts::use_surveyed_mount(s, slot.namespace);
    }
    s.climb.attachment = vfs::attachment(s.climb.at.mount);
    (s.climb.start, s.climb.arrived) = (END, 0);
    s.repeat(MAX_STEPS, climb);

    let length = END - s.climb.start;
    if length > MAX_LENGTH || s.climb.arrived == 0 && s.path_info.flags & path_flag::PRIVATE == 0 {
        s.path_info.flags |= path_flag::DOUBTFUL;
    }
    s.path_info.length = length.min(MAX_LENGTH) as u16;
    s.path_info.resolved = s.path_info.length;
    s.data.copy(s.used, s.climb.text.address(s.climb.start), s.path_info.length.into());
    s.used += usize::from(s.path_info.length);
}

/// Appends a slash and `length` bytes from the kernel address `from` to the path in `s.path_info`.
#[inline(always)]
pub fn extend(s: &mut Scratch, from: u64, length: usize) {
    let kept = length.min(MAX_LENGTH);
    s.data.set(s.used, b'/');
    s.data.copy(s.used + 1, from, kept);
    s.used += kept + 1;
    s.path_info.length += kept as u16 + 1;
    if kept < length {
        s.path_info.flags |= path_flag::DOUBTFUL;
    }
}

/// Crosses one mount, or puts one name in front of the text. Between steps, the text from `start`
/// to `END` is the path from `at` down to the file.
fn climb(s: &mut Scratch) -> Flow {
    let state = &mut s.climb;
    if state.at == state.root {
        state.arrived = 1;
        return Flow::Stop;
    }
    if state.at.dentry == state.attachment.root {
        if state.attachment.parent == state.at.mount {
            return Flow::Stop;
        }
        state.at = Location { mount: state.attachment.parent, dentry: state.attachment.point };
        state.attachment = vfs::attachment(state.at.mount);
        return Flow::Continue;
    }
    let dentry = vfs::dentry(state.at.dentry);
    if state.start < NAME_SIZE {
        // Too long. Policy goes by how a path starts, so it is the deep end that is dropped.
        let from = state.text.address(state.start);
        state.text.copy(END - MAX_LENGTH, from, MAX_LENGTH);
        state.start = END - MAX_LENGTH;
        s.path_info.flags |= path_flag::DOUBTFUL;
    }
    let length = dentry.name_length as usize % NAME_SIZE;
    state.text.copy_name_before(state.start, dentry.name, length);
    state.start -= length + 1;
    state.text.set(state.start, b'/');
    if dentry.parent == state.at.dentry || dentry.parent == 0 {
        return Flow::Stop;
    }
    state.at.dentry = dentry.parent;
    Flow::Continue
}
