//! Finds a name in the dentry cache, and the mount on top of it.
//!
//! The kernel's hash table and hash function are not stable, so this reads a directory's list of
//! children, newest first, and caches what it finds.

use monitor_common::layout::Field;

use crate::bpf::{Flow, member, read};
use crate::globals::{layout, offset};
use crate::maps::{CHILDREN, copy};
use crate::scratch::Scratch;
use crate::vfs::{self, Location, MAX_STEPS, NAME_SIZE};

/// How many children are read for a directory on the way, which is then cached.
const DIRECTORY_SCAN_LIMIT: u32 = 1 << 15;
/// How many for the last name, or `chmod -R` would take quadratic time.
const FILE_SCAN_LIMIT: u32 = 512;
/// Cached for a name that a whole scan did not reach, so that it is not tried again.
const OUT_OF_REACH: u64 = 1;

/// Looks for the walk's current name in its current directory, and sets `s.dcache.found`.
#[inline(always)]
pub fn find(s: &mut Scratch, is_last: bool) {
    let key = [s.walk.at.dentry, s.walk.hash];
    s.dcache.found = 0;
    if !is_last {
        match copy(CHILDREN.get_ptr(key)) {
            Some(OUT_OF_REACH) => return,
            Some(known) => match_child(s, known),
            None => {}
        }
        if s.dcache.found != 0 {
            return;
        }
    }
    s.dcache.cursor = member(s.walk.at.dentry, Field::DentryChildren);
    s.repeat(if is_last { FILE_SCAN_LIMIT } else { DIRECTORY_SCAN_LIMIT }, next_child);
    if !is_last && s.dcache.cursor != 0 {
        let _ = CHILDREN.insert(key, s.dcache.found.max(OUT_OF_REACH), 0);
    }
}

/// The list ends at NULL from Linux 6.8, and at its own head before.
fn next_child(s: &mut Scratch) -> Flow {
    if s.dcache.cursor == 0 || s.dcache.cursor == s.walk.at.dentry + offset(Field::DentryChildren) {
        s.dcache.cursor = 0;
        return Flow::Stop;
    }
    match_child(s, s.dcache.cursor - offset(Field::DentrySibling));
    if s.dcache.found != 0 {
        return Flow::Stop;
    }
    s.dcache.cursor = read(s.dcache.cursor);
    Flow::Continue
}

/// Takes `candidate` if it is, right now, the wanted name in the wanted directory.
#[inline(always)]
fn match_child(s: &mut Scratch, candidate: u64) {
    let dentry = vfs::dentry(candidate);
    let length = s.walk.end - s.walk.start;
    if dentry.name_length as usize != length
        || dentry.parent != s.walk.at.dentry
        || dentry.hashed == 0
    {
        return;
    }
    s.dcache.name.copy(0, dentry.name, length);
    (s.dcache.found, s.dcache.inode, s.dcache.compared) = (candidate, dentry.inode, 0);
    s.repeat(NAME_SIZE as u32 / 8, compare_word);
}

fn compare_word(s: &mut Scratch) -> Flow {
    let at = s.dcache.compared;
    let left = s.walk.end - s.walk.start - at;
    let difference = s.dcache.name.word(at) ^ s.walk.text.word(s.walk.start + at);
    if difference << (8 * (8 - left.min(8))) != 0 {
        s.dcache.found = 0;
        return Flow::Stop;
    }
    s.dcache.compared += 8;
    if left <= 8 { Flow::Stop } else { Flow::Continue }
}

/// Moves the walk onto whatever is mounted on its current dentry.
#[inline(always)]
pub fn enter_mounts(s: &mut Scratch) {
    if is_mounted_on(s.walk.at.dentry) {
        s.dcache.cursor = member(s.walk.at.mount, Field::MountChildren);
        s.repeat(MAX_STEPS, next_mount);
    }
}

#[inline(always)]
fn is_mounted_on(dentry: u64) -> bool {
    member::<u32>(dentry, Field::DentryFlags) & layout(|layout| &layout.mounted_flag) != 0
}

fn next_mount(s: &mut Scratch) -> Flow {
    let cursor = s.dcache.cursor;
    if cursor == 0 || cursor == s.walk.at.mount + offset(Field::MountChildren) {
        return Flow::Stop;
    }
    let mount = cursor - offset(Field::MountSibling);
    let attachment = vfs::attachment(mount);
    if attachment.point != s.walk.at.dentry {
        s.dcache.cursor = read(cursor);
        return Flow::Continue;
    }
    s.walk.at = Location { mount, dentry: attachment.root };
    s.dcache.cursor = member(mount, Field::MountChildren);
    if is_mounted_on(attachment.root) { Flow::Continue } else { Flow::Stop }
}
