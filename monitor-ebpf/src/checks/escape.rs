//! Refuses the operations by which a process could get round the file checks.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use monitor_common::event::flag;
use monitor_common::layout::Field;
use monitor_common::maps::EnforcementMode;

use crate::bpf::{member, read, word};
use crate::event;
use crate::globals::layout;
use crate::maps::REFUSED;
use crate::task::{self, Task};

const EPERM: i32 = 1;
const PTRACE_MODE_ATTACH: u32 = 2;
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Refuses a signal to the daemon.
#[inline(always)]
pub fn signal(target: Task) -> i32 {
    refuse_if(|_| target.key() == layout(|layout| &layout.daemon))
}

/// Refuses to attach to a process outside the session, which would then write on the tracer's
/// behalf.
#[inline(always)]
pub fn ptrace(target: Task, mode: u32) -> i32 {
    if mode & PTRACE_MODE_ATTACH == 0 {
        return 0;
    }
    refuse_if(|own| !target.session().is_some_and(|(cgroup, _)| task::is_within(cgroup, own)))
}

/// Refuses to start a child in another cgroup. A write to `cgroup.procs` is refused like any other
/// write outside the allowed paths, but this way needs no write.
#[inline(always)]
pub fn clone(flags: u64) -> i32 {
    if flags & CLONE_INTO_CGROUP == 0 { 0 } else { refuse_if(|_| true) }
}

/// Refuses and reports the mount of an overlay, given the address of the filesystem type's name. It
/// would change its work directory, with no path hook on the way.
#[inline(always)]
pub fn mount(filesystem_name: u64) -> i32 {
    let result = refuse_if(|_| read::<u64>(filesystem_name) == const { word(b"overlay") });
    if result != 0
        && let Some((_, session)) = Task::current().session()
    {
        let _ = REFUSED.insert(bpf_get_current_pid_tgid() as u32, 0, 0);
        event::submit_mount(session, flag::DENIED);
    }
    result
}

/// The same as [`mount`], given a `struct fs_context`.
#[inline(always)]
pub fn configure_mount(fs_context: u64) -> i32 {
    mount(member(member(fs_context, Field::FsContextType), Field::FsTypeName))
}

/// Refuses if the current task is in a session that refuses, and `escapes` says so. That gets the
/// id of the session's cgroup.
#[inline(always)]
fn refuse_if(escapes: impl FnOnce(u64) -> bool) -> i32 {
    match Task::current().session() {
        Some((cgroup, session))
            if session.stances & EnforcementMode::Refuse.bit() != 0 && escapes(cgroup) =>
        {
            -EPERM
        }
        _ => 0,
    }
}
