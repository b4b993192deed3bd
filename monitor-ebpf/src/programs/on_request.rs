//! The programs that are attached to nothing. The daemon runs them when it needs their answer.
//!
//! They are declared without aya's `raw_tracepoint`, which would throw their result away.

use core::ffi::c_void;

use aya_ebpf::helpers::bpf_probe_read_kernel;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::warn;

use crate::maps::{SESSIONS, copy};
use crate::path::survey::record_mounts;
use crate::task::Task;
use crate::vfs::{self, Location};

/// Records a session's mounts. The arguments are the id of its cgroup, and the daemon's descriptor
/// of its root directory. Returns 0 on success.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn survey(context: *mut c_void) -> i32 {
    let context = RawTracePointContext::new(context);
    let root = Location::of_file(vfs::open_file(Task::current().0.address(), context.arg(1)));
    let Some(session) = copy(SESSIONS.get_ptr(context.arg::<u64>(0))) else { return 1 };
    if !record_mounts(&session, root) {
        warn!(&context, "no room for the mounts of session {}", session.id);
        return 1;
    }
    0
}

/// Returns one more than the `int` at the kernel address that is its argument, or 0 if that cannot
/// be read.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn read_variable(context: *mut c_void) -> i32 {
    let context = RawTracePointContext::new(context);
    // SAFETY: the helper takes any address, and any bits are an integer.
    unsafe { bpf_probe_read_kernel(context.arg::<u64>(0) as *const i32) }
        .map_or(0, |value| value.wrapping_add(1))
}
