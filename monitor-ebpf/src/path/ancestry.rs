//! Remembers where `..` led before a rename.
//!
//! A rename can move the very directory that its paths start from, as `mv ../a ../b/a` does from
//! within `a`. That is the one thing that cannot be found out when the call returns.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use monitor_common::Op;
use monitor_common::layout::Field;

use crate::bpf::{Flow, Typed, element, element_mut, member, repeat};
use crate::maps::{ANCESTRY, ANCESTRY_DEPTH as DEPTH};
use crate::scratch::Scratch;
use crate::syscall::{self, CurrentSyscall};
use crate::task::Task;

/// Stores the ancestry of the current system call, if it is a rename in a session.
#[inline(always)]
pub fn remember(registers: Typed) -> Option<()> {
    let task = Task::current();
    let call = syscall::lookup(task, registers).filter(|call| call.op == Op::Rename as u8)?;
    let (_, session) = task.session()?;
    Scratch::with(session, |s| {
        s.syscall = CurrentSyscall::new(task, call, registers);
        s.ancestry[0] = s.syscall.base(call.dir).dentry;
        s.ancestry[DEPTH] = s.syscall.base(call.other_dir).dentry;
        s.span = [1, 0];
        s.repeat(2 * DEPTH as u32 - 1, add_parent);
        // By reference, or it would be copied to the stack.
        let ancestry = &s.ancestry;
        let _ = ANCESTRY.insert(bpf_get_current_pid_tgid() as u32, ancestry, 0);
    })
}

fn add_parent(s: &mut Scratch) -> Flow {
    let index = s.span[0] as usize;
    s.span[0] += 1;
    if !index.is_multiple_of(DEPTH) {
        let parent = member(*element(&s.ancestry, index - 1), Field::DentryParent);
        *element_mut(&mut s.ancestry, index) = parent;
    }
    Flow::Continue
}

/// The parent that `dentry` had when the current rename began, or 0 if that is not known.
#[inline(always)]
pub fn former_parent(s: &mut Scratch, dentry: u64) -> u64 {
    // SAFETY: a map value stays readable until the program ends, and any bits are valid.
    let Some(ancestry) = (unsafe { ANCESTRY.get(bpf_get_current_pid_tgid() as u32) }) else {
        return 0;
    };
    s.span = [0, dentry];
    let state = &mut s.span;
    repeat(2 * DEPTH as u32, move || {
        let index = state[0] as usize;
        state[0] += 1;
        if *element(ancestry, index) == state[1] { Flow::Stop } else { Flow::Continue }
    });
    let next = s.span[0] as usize;
    if next.is_multiple_of(DEPTH) { 0 } else { *element(ancestry, next) }
}
