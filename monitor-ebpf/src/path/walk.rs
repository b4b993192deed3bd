//! Resolves the path string of a system call that has just returned, as the kernel did.
//!
//! Only an open leaves a dentry behind. For the other calls this repeats the lookup through the
//! dentry cache, which the call has just filled: `..`, mounts, symbolic links and the links of
//! `/proc`. What it cannot follow is left to the daemon, marked as partial.

use monitor_common::event::path_flag;
use monitor_common::layout::Field;
use monitor_common::syscall::last;
use monitor_common::{Op, PATH_MAX};

use super::{absolute, ancestry, dcache};
use crate::bpf::{Flow, Source, member, word};
use crate::globals::offset;
use crate::scratch::Scratch;
use crate::task::Task;
use crate::vfs::{self, Location, MAX_STEPS, NAME_SIZE, S_IFMT};
use crate::words;

/// Where a string is put in the text. Link texts are spliced in below it.
pub const ORIGIN: usize = PATH_MAX;
/// The kernel's own limit on the links in one lookup.
const MAX_LINKS: u32 = 40;
const S_IFLNK: u16 = 0o120_000;

/// How a walk has ended.
mod ending {
    /// At a name that could not be found or followed.
    pub const STUCK: u32 = 0;
    /// At the file itself.
    pub const FILE: u32 = 1;
    /// At the directory that holds the last name.
    pub const NAME: u32 = 2;
}

/// Resolves the string at [`ORIGIN`] from `s.walk.at`, and appends the result to the event.
#[inline(never)]
pub fn append(s: &mut Scratch) {
    (s.walk.ending, s.walk.links, s.walk.process) = (ending::STUCK, 0, 0);
    s.repeat(PATH_MAX as u32, trim_slash);
    restart(s, ORIGIN);
    s.repeat(MAX_STEPS, step);

    s.climb.at = s.walk.at;
    absolute::append(s);
    if s.walk.ending == ending::FILE {
        let inode = member(s.walk.at.dentry, Field::DentryInode);
        vfs::identify_if_linked(&mut s.path_info, inode);
        return;
    }
    if s.walk.ending == ending::STUCK {
        s.path_info.flags |= path_flag::PARTIAL
            | if s.walk.last == last::FOLLOW.into() { path_flag::FOLLOW } else { 0 };
        s.walk.end = s.walk.length;
        if s.walk.process != 0 {
            s.walk.start = s.walk.process_start;
        }
    }
    let from = s.walk.text.address(s.walk.start);
    absolute::extend(s, from, s.walk.end - s.walk.start);
}

/// Drops a slash from the end of the string. It makes a call that acts on a file follow a link.
fn trim_slash(s: &mut Scratch) -> Flow {
    let walk = &mut s.walk;
    if walk.length <= ORIGIN + 1 || walk.text.byte(walk.length - 1) != b'/' {
        return Flow::Stop;
    }
    walk.length -= 1;
    walk.text.set(walk.length, 0);
    if walk.last == last::FILE.into() {
        walk.last = last::FOLLOW.into();
    }
    Flow::Continue
}

/// Goes on from `position`, where a string or a link's text starts.
#[inline(always)]
fn restart(s: &mut Scratch, position: usize) {
    s.walk.end = position;
    if s.walk.text.byte(position) == b'/' {
        s.walk.at = Location::of_task(Task::current().0.address(), Field::FsRoot);
    }
}

/// Resolves the next name. Between steps, the text from `end` to `length` is left to resolve from
/// `at`. A stop that does not go through [`finish`] leaves the walk `STUCK`.
fn step(s: &mut Scratch) -> Flow {
    s.walk.start = s.walk.end;
    s.walk.hash = 0;
    s.repeat(2 * PATH_MAX as u32, scan_word);
    let length = s.walk.end - s.walk.start;
    if length == 0 {
        return finish(s, if s.walk.process == 0 { ending::FILE } else { ending::STUCK });
    }
    if length >= NAME_SIZE {
        return Flow::Stop;
    }
    let name = short_name(s.walk.text.word(s.walk.start), length);
    if name == const { word(b".") } {
        return Flow::Continue;
    }
    if s.walk.process != 0 {
        return if name == const { word(b"fd") } {
            Flow::Continue
        } else {
            enter_proc_target(s, name)
        };
    }
    if name == const { word(b"..") } {
        return ascend(s);
    }
    descend(s, name)
}

/// Skips the slashes before a name, then finds its end.
fn scan_word(s: &mut Scratch) -> Flow {
    let walk = &mut s.walk;
    let mut text = walk.text.word(walk.end);
    if text as u8 == b'/' && walk.start == walk.end {
        (walk.start, walk.end) = (walk.start + 1, walk.end + 1);
        text = walk.text.word(walk.end);
        if text as u8 == b'/' {
            return Flow::Continue;
        }
    }
    let ends = words::mark(text, b'/') | words::mark(text, 0);
    walk.end += words::leading_zero_bytes(ends);
    let name = text & words::leading_zero_mask(ends);
    walk.hash = (walk.hash.rotate_left(29) ^ name).wrapping_mul(0x100_0000_01b3);
    if ends == 0 { Flow::Continue } else { Flow::Stop }
}

/// The first eight bytes of a name.
#[inline(always)]
fn short_name(bytes: u64, length: usize) -> u64 {
    bytes & (u64::MAX >> (8 * (8 - length.clamp(1, 8))))
}

#[inline(always)]
fn finish(s: &mut Scratch, ending: u32) -> Flow {
    s.walk.ending = ending;
    Flow::Stop
}

/// Resolves `..`.
#[inline(always)]
fn ascend(s: &mut Scratch) -> Flow {
    let at = s.walk.at;
    if at == Location::of_task(Task::current().0.address(), Field::FsRoot) {
        return Flow::Continue;
    }
    let attachment = vfs::attachment(at.mount);
    if at.dentry != attachment.root {
        let renamed = s.event.head.op == Op::Rename as u8 && s.event.head.errno == 0;
        s.walk.at.dentry = match if renamed { ancestry::former_parent(s, at.dentry) } else { 0 } {
            0 => member(at.dentry, Field::DentryParent),
            former => former,
        };
        dcache::enter_mounts(s);
    } else if attachment.parent != at.mount {
        // Step off the mount, and resolve the same `..` again.
        s.walk.at = Location { mount: attachment.parent, dentry: attachment.point };
        s.walk.end = s.walk.start;
    }
    Flow::Continue
}

/// Resolves an ordinary name.
#[inline(always)]
fn descend(s: &mut Scratch, name: u64) -> Flow {
    let is_last = s.walk.end == s.walk.length;
    let follows = !is_last || s.walk.last == last::FOLLOW.into();
    if is_last && s.walk.last == last::NAME.into() {
        return finish(s, ending::NAME);
    }
    dcache::find(s, is_last);
    let (child, inode) = (s.dcache.found, s.dcache.inode);
    if child == 0 || inode == 0 {
        let absent = child != 0 && is_last;
        return finish(s, if absent || !follows { ending::NAME } else { ending::STUCK });
    }
    if member::<u16>(inode, Field::InodeMode) & S_IFMT != S_IFLNK {
        s.walk.at.dentry = child;
        dcache::enter_mounts(s);
        return Flow::Continue;
    }
    if !follows {
        vfs::identify(&mut s.path_info, inode);
        return finish(s, ending::NAME);
    }
    s.walk.links += 1;
    if s.walk.links > MAX_LINKS {
        Flow::Stop
    } else if vfs::magic(child) == vfs::PROC_MAGIC {
        follow_proc_link(s, name, inode)
    } else {
        follow_link(s, inode)
    }
}

/// Replaces the current name with the text of the link. Short links on ext4, xfs and tmpfs keep it
/// in the inode; the others keep it where only the filesystem can find it.
#[inline(always)]
fn follow_link(s: &mut Scratch, inode: u64) -> Flow {
    let text = member(inode, Field::InodeText);
    match s.climb.text.copy_string(0, Source::Kernel(text), PATH_MAX) {
        Some(length) if length <= s.walk.end => {
            let start = s.walk.end - length;
            s.walk.text.copy(start, text, length);
            restart(s, start);
            Flow::Continue
        }
        _ => {
            vfs::identify(&mut s.path_info, inode);
            s.path_info.flags |= path_flag::AT_LINK;
            Flow::Stop
        }
    }
}

/// Follows `self`, or one of the links in a process's directory.
#[inline(always)]
fn follow_proc_link(s: &mut Scratch, name: u64, inode: u64) -> Flow {
    s.walk.process_start = s.walk.start;
    if name == const { word(b"self") } || name == const { word(b"thread-s") } {
        s.walk.process = Task::current().0.address();
        return Flow::Continue;
    }
    let pid = member(inode - offset(Field::ProcInodeVfs), Field::ProcInodePid);
    s.walk.process = member::<u64>(pid, Field::PidTasks).wrapping_sub(offset(Field::TaskPidLinks));
    enter_proc_target(s, name)
}

/// Goes to the root, working directory or open file of `s.walk.process` that `name` stands for.
#[inline(always)]
fn enter_proc_target(s: &mut Scratch, name: u64) -> Flow {
    let task = s.walk.process;
    let to = if name == const { word(b"root") } {
        Location::of_task(task, Field::FsRoot)
    } else if name == const { word(b"cwd") } {
        Location::of_task(task, Field::FsPwd)
    } else {
        Location::of_file(vfs::open_file(task, parse_fd(name)))
    };
    if to.dentry == 0 {
        return Flow::Stop;
    }
    (s.walk.at, s.walk.process) = (to, 0);
    Flow::Continue
}

/// The value of a short name that is all digits; for any other name, a value that is no descriptor.
/// It has no branch, because each would double the verifier's work.
#[inline(always)]
fn parse_fd(name: u64) -> u32 {
    let (mut value, mut others) = (0, 0);
    for byte in name.to_le_bytes().map(u32::from) {
        let is_digit = (byte >> 4) & 1;
        value = value * (1 + 9 * is_digit) + (byte & 15);
        others |= byte & 0xc0;
    }
    value | others << 24
}
