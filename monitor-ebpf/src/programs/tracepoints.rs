//! The tracepoint programs, each named for its tracepoint.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::bpf::Typed;
use crate::path::ancestry;
use crate::task::Task;
use crate::{process, processor, sensor};

#[btf_tracepoint(function = "sys_enter")]
pub fn sys_enter(context: BtfTracePointContext) -> i32 {
    if processor::may_be_rename(context.arg(1)) {
        ancestry::remember(pointer_at(&context, 0));
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(context: BtfTracePointContext) -> i32 {
    sensor::on_syscall_exit(pointer_at(&context, 0), context.arg(1));
    0
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> i32 {
    process::on_fork(Task(pointer_at(&context, 0)), Task(pointer_at(&context, 1)));
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(_context: BtfTracePointContext) -> i32 {
    process::on_exec();
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(context: BtfTracePointContext) -> i32 {
    process::on_exit(Task(pointer_at(&context, 0)));
    0
}

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(context: BtfTracePointContext) -> i32 {
    process::on_cgroup_change(Task(pointer_at(&context, 2)));
    0
}

#[btf_tracepoint(function = "cgroup_mkdir")]
pub fn cgroup_mkdir(context: BtfTracePointContext) -> i32 {
    process::awaited::on_mkdir(pointer_at(&context, 0), context.arg(1));
    0
}

#[inline(always)]
fn pointer_at(context: &BtfTracePointContext, n: usize) -> Typed {
    Typed::new(context.arg::<*const u8>(n))
}
