//! Spells out the absolute path of a dentry, from its own name up to the session's root.

use monitor_common::PATH_MAX;
use monitor_common::event::{Place, place};
use monitor_common::layout::Field;
use monitor_common::maps::Attachment;

use crate::bpf::{Buffer, Flow, member};
use crate::maps::SLOTS;
use crate::mounts;
use crate::scratch::Scratch;
use crate::vfs::{self, Location, NAME_SIZE};

/// The most steps of any climb or descent: thirty times what `PATH_MAX` allows.
pub const MAX_STEPS: u32 = 1 << 16;

/// The text grows downwards from here.
const END: usize = 2 * PATH_MAX - 1;
/// The most bytes of a path.
const LONGEST: usize = PATH_MAX - 1;

pub struct State {
    /// The dentry to name. The climb moves it.
    pub at: Location,
    root: Location,
    attachment: Attachment,
    start: usize,
    arrived: u64,
    /// Free for other uses between calls of [`append`].
    pub text: Buffer<{ 2 * PATH_MAX }, PATH_MAX>,
}

/// Appends the path of a file to the event's data, and describes it.
#[inline(always)]
pub fn of_file(s: &mut Scratch, at: Location) -> Place {
    (s.place, s.path.at) = (Place::default(), at);
    vfs::identify_if_linked(&mut s.place, member(at.dentry, Field::DentryInode));
    append(s);
    s.place
}

/// Appends the path of `s.path.at` to the event's data, and describes it in `s.place`. The root's
/// own path is empty.
#[inline(never)]
pub fn append(s: &mut Scratch) {
    if let Some(slot) = SLOTS.get(s.session.slot) {
        s.path.root = Location { mount: slot.root_mount, dentry: slot.root_dentry };
        mounts::bring_home(s, slot.namespace);
    }
    s.path.attachment = vfs::attachment(s.path.at.mount);
    (s.path.start, s.path.arrived) = (END, 0);
    s.repeat(MAX_STEPS, climb);

    let length = END - s.path.start;
    if length > LONGEST || s.path.arrived == 0 && s.place.flags & place::PRIVATE == 0 {
        s.place.flags |= place::DOUBTFUL;
    }
    s.place.length = length.min(LONGEST) as u16;
    s.place.resolved = s.place.length;
    s.data.copy(s.used, s.path.text.address(s.path.start), s.place.length.into());
    s.used += usize::from(s.place.length);
}

/// Appends a slash and `length` bytes from the kernel address `from` to the path in `s.place`.
#[inline(always)]
pub fn extend(s: &mut Scratch, from: u64, length: usize) {
    let kept = length.min(LONGEST);
    s.data.set(s.used, b'/');
    s.data.copy(s.used + 1, from, kept);
    s.used += kept + 1;
    s.place.length += kept as u16 + 1;
    if kept < length {
        s.place.flags |= place::DOUBTFUL;
    }
}

/// Crosses one mount, or puts one name in front of the text.
fn climb(s: &mut Scratch) -> Flow {
    let state = &mut s.path;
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
        state.text.copy(END - LONGEST, from, LONGEST);
        state.start = END - LONGEST;
        s.place.flags |= place::DOUBTFUL;
    }
    let length = dentry.name_length as usize % NAME_SIZE;
    state.start -= length + 1;
    state.text.set(state.start, b'/');
    state.text.copy(state.start + 1, dentry.name, length);
    if dentry.parent == state.at.dentry || dentry.parent == 0 {
        return Flow::Stop;
    }
    state.at.dentry = dentry.parent;
    Flow::Continue
}
