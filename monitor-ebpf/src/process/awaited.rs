//! Stops a process in a new cgroup that the host policy watches, before it can do anything. The daemon lets
//! it go on once the cgroup has its session.

use aya_ebpf::helpers::generated as helper;
use monitor_common::layout::Field;
use monitor_common::watch::PATTERN_BYTES;

use crate::bpf::{Flow, Typed, member, read, repeat};
use crate::maps::{AWAITED, FACTS, HELD, PATTERNS, WAKEUPS};
use crate::task::{MAX_CGROUP_DEPTH, Task, USUAL_CGROUP_DEPTH};

const SIGSTOP: u32 = 19;
/// Far more than matching one path against every pattern takes.
const MAX_STEPS: u32 = 64 * PATTERN_BYTES as u32;

/// Notes a new cgroup of the v2 hierarchy if its `path` matches a pattern.
#[inline(always)]
pub fn on_mkdir(cgroup: Typed, path: u64) -> Option<()> {
    let (patterns, facts) = (PATTERNS.get(0).filter(|it| it.top != 0)?, FACTS.get(0)?);
    let root = |cgroup: Typed| read::<u64>(cgroup.address() + u64::from(facts.cgroup_root));
    let of_v2 = Task::current().0.follow(Field::TaskCgroups).follow(Field::CssSetCgroup);
    (root(cgroup) == root(of_v2)).then_some(())?;
    let path =
        skip_names(as_number(path), depth_of(patterns.top, cgroup.address()).checked_sub(1)?);
    if matches(as_number(patterns.text.as_ptr() as u64), path) {
        let _ = AWAITED.insert(cgroup.follow(Field::CgroupNode).get::<u64>(Field::NodeId), 0, 0);
    }
    Some(())
}

/// Read back, a value is an unknown number to the verifier, which then need not follow each step of a loop.
/// That of Linux 6.1 follows only the first step, and removes the branches that known values rule out there.
#[inline(always)]
fn as_number(value: u64) -> u64 {
    read(&raw const value as u64)
}

/// The level of the cgroup with the id `top`, from 1 for the root. It is 0 if that is not above `cgroup`.
#[inline(never)]
fn depth_of(top: u64, cgroup: u64) -> u64 {
    let mut state = [as_number(cgroup), as_number(0)];
    repeat(MAX_CGROUP_DEPTH, || {
        let [cgroup, depth] = &mut state;
        let id: u64 = member(member(*cgroup, Field::CgroupNode), Field::NodeId);
        *depth += u64::from(*depth > 0 || id == top);
        *cgroup = member(member(*cgroup, Field::CgroupParent), Field::CssCgroup);
        if *cgroup == 0 { Flow::Stop } else { Flow::Continue }
    });
    state[1]
}

/// The address of the slash after the first `count` names of `path`.
#[inline(never)]
fn skip_names(path: u64, count: u64) -> u64 {
    let mut state = [path, as_number(count)];
    repeat(MAX_STEPS, || {
        let [at, left] = &mut state;
        match read::<u8>(*at) {
            0 => return Flow::Stop,
            b'/' if *left == 0 => return Flow::Stop,
            b'/' => *left -= 1,
            _ => {}
        }
        *at += 1;
        Flow::Continue
    });
    state[0]
}

/// Whether `path` matches one of the patterns at `text`.
#[inline(never)]
fn matches(text: u64, path: u64) -> bool {
    // `star` is the place after the last `*`, and `end` where what that stands for ends.
    let mut state = [text, path, as_number(0), path, as_number(0), as_number(0)];
    repeat(MAX_STEPS, || {
        let [pattern, at, star, end, is_skipping, has_matched] = &mut state;
        let (wanted, found) = (read::<u8>(*pattern), read::<u8>(*at));
        if *is_skipping != 0 {
            *pattern += 1;
            if wanted == 0 {
                (*at, *star, *is_skipping) = (path, 0, 0);
                return if read::<u8>(*pattern) == 0 { Flow::Stop } else { Flow::Continue };
            }
        } else if wanted == b'*' {
            *pattern += 1;
            (*star, *end) = (*pattern, *at);
        } else if wanted == found && wanted == 0 {
            *has_matched = 1;
            return Flow::Stop;
        } else if wanted == found {
            (*pattern, *at) = (*pattern + 1, *at + 1);
        } else if *star != 0 && !matches!(read::<u8>(*end), 0 | b'/') {
            *end += 1;
            (*pattern, *at) = (*star, *end);
        } else {
            *is_skipping = 1;
        }
        Flow::Continue
    });
    state[5] != 0
}

/// Whether the task is in or beneath a cgroup that waits for its session.
#[inline(never)]
pub fn holds(task: Task) -> bool {
    if PATTERNS.get(0).is_none_or(|it| it.top == 0) {
        return false;
    }
    let mut cgroup = task.0.follow(Field::TaskCgroups).follow(Field::CssSetCgroup);
    for _ in 0..USUAL_CGROUP_DEPTH {
        if AWAITED.get_ptr(cgroup.follow(Field::CgroupNode).get::<u64>(Field::NodeId)).is_some() {
            return true;
        }
        let parent = cgroup.follow(Field::CgroupParent);
        if parent.address() == 0 {
            break;
        }
        cgroup = parent.follow(Field::CssCgroup);
    }
    false
}

/// Stops the current process as it returns from the kernel.
#[inline(never)]
pub fn stop_current() {
    let task = Task::current();
    // One that is not listed would never be let go.
    if HELD.insert(task.pid(), task.key(), 0).is_ok() {
        // SAFETY: the helper takes a plain integer.
        unsafe { helper::bpf_send_signal(SIGSTOP) };
    }
    wake_daemon();
}

#[inline(always)]
pub fn wake_daemon() {
    let _ = WAKEUPS.output::<u64>(0, 0);
}
