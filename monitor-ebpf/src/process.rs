//! Follows the processes of each session, and hands every one its branch.
//!
//! A branch is a direct child of a client with all its descendants. It is what a tool call is bound
//! to, so a write keeps its call after the shell has exited and the writer has a new parent.

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use monitor_common::PATH_MAX;
use monitor_common::event::{ARGS_MAX, flag, kind};
use monitor_common::layout::Field;
use monitor_common::maps::{MAX_NESTING, Process, Role, Session};

use crate::bpf::{Flow, Source, Typed, word};
use crate::maps::{PROCESSES, SESSIONS, copy};
use crate::path;
use crate::scratch::{Scratch, count_loss, submit_head};
use crate::task::Task;
use crate::vfs::Location;

/// The arguments kept for a program that cannot be a tool call's shell.
const SHORT_ARGS: u64 = 2048;
/// The variable in which Codex names the call.
const CALL_VARIABLE: &[u8; 19] = b"CODEX_TOOL_CALL_ID=";
const CALL_ID_MAX: usize = 128;
const MAX_VARIABLES: u32 = 1024;

#[inline(always)]
fn task(context: &BtfTracePointContext, argument: usize) -> Task {
    Task(Typed::new(context.arg::<*const u8>(argument)))
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(context: BtfTracePointContext) -> i32 {
    let (parent, child) = (task(&context, 0), task(&context, 1));
    let Some((cgroup, session)) = parent.session() else { return 0 };
    if child.pid() == parent.pid() {
        return 0;
    }
    let (above, key) = (parent.process(), child.key());
    let branch = if above.role == Role::Client as u16 { key } else { above.branch };
    let process = Process { key, branch, cgroup, session: session.id, role: 0, execs: above.execs };
    let _ = PROCESSES.insert(child.pid(), process, 0);
    let mut head = child.head(kind::FORK, session, &process);
    // With CLONE_PARENT the child's parent is not the process that made it.
    head.parent = parent.pid();
    submit_head(session, &head);
    // With CLONE_INTO_CGROUP it may be born elsewhere.
    moved(child);
    0
}

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(context: BtfTracePointContext) -> i32 {
    moved(task(&context, 2));
    0
}

/// Notes which session a task is in now, and reports it if it has left the one that it was in.
#[inline(always)]
fn moved(task: Task) -> Option<()> {
    let mut process = task.process();
    let now = task.session();
    if let Some(before) = copy(SESSIONS.get_ptr(process.cgroup))
        && before.id == process.session
        && !now.is_some_and(|(cgroup, _)| lies_within(cgroup, process.cgroup))
    {
        submit_head(&before, &task.head(kind::LEFT, &before, &process));
        let _ = PROCESSES.remove(task.pid());
    }
    let (cgroup, session) = now?;
    if process.session != session.id {
        (process.cgroup, process.session) = (cgroup, session.id);
        let _ = PROCESSES.insert(task.pid(), process, 0);
    }
    Some(())
}

/// Whether the session of cgroup `inner` is that of `outer`, or is nested in it.
#[inline(never)]
pub fn lies_within(mut inner: u64, outer: u64) -> bool {
    for _ in 0..MAX_NESTING {
        if inner == outer {
            return true;
        }
        inner = copy(SESSIONS.get_ptr(inner)).map_or(0, |session| session.outer);
    }
    false
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(context: BtfTracePointContext) -> i32 {
    let task = task(&context, 0);
    if task.0.follow(Field::TaskSignal).get::<u32>(Field::SignalLive) != 0 {
        return 0;
    }
    let process = task.process();
    // Of the last threads, which may exit together, the one that removes the entry reports.
    if process.session != 0
        && PROCESSES.remove(task.pid()).is_ok()
        && let Some((_, session)) = task.session()
    {
        submit_head(session, &task.head(kind::EXIT, session, &process));
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(_context: BtfTracePointContext) -> i32 {
    let task = Task::current();
    let Some((cgroup, session)) = task.session() else { return 0 };
    count_exec(task, cgroup, session);
    if Scratch::with(session, report_exec).is_none() {
        count_loss(session, kind::EXEC);
    }
    0
}

/// Changes the entry in place where there is one, since the daemon may be giving it a role.
#[inline(always)]
fn count_exec(task: Task, cgroup: u64, session: &Session) {
    let process = task.process();
    match PROCESSES.get_ptr_mut(task.pid()) {
        // SAFETY: the entry is a map value, and only this process writes its count.
        Some(entry) if process.session != 0 => unsafe {
            (*entry).execs = process.execs.wrapping_add(1)
        },
        _ => {
            let process = Process { cgroup, session: session.id, execs: 1, ..process };
            let _ = PROCESSES.insert(task.pid(), process, 0);
        }
    }
}

#[inline(never)]
fn report_exec(s: &mut Scratch) {
    let task = Task::current();
    let memory = task.0.follow(Field::TaskMm);
    task.begin(s, kind::EXEC);
    s.event.path = path::of_file(s, Location::of_file(memory.follow(Field::MmExe).address()));

    let may_be_call = s.event.head.branch == s.event.head.process || is_shell();
    let limit = if may_be_call { ARGS_MAX as u64 } else { SHORT_ARGS };
    let (start, end): (u64, u64) = (memory.get(Field::MmArgStart), memory.get(Field::MmArgEnd));
    if end - start > limit {
        s.event.head.flags |= flag::CUT;
    }
    s.span = [start, end.min(start + limit)];
    s.repeat((ARGS_MAX / (PATH_MAX / 2)) as u32, copy_arguments);
    if s.event.head.branch != 0 {
        s.span = [memory.get(Field::MmEnvStart), memory.get(Field::MmEnvEnd)];
        s.repeat(if may_be_call { MAX_VARIABLES } else { 0 }, find_call);
    }
    s.submit();
}

/// Whether the program's name is short and ends in `sh`.
#[inline(always)]
fn is_shell() -> bool {
    let name = bpf_get_current_comm().unwrap_or_default();
    let name = u64::from_le_bytes([name[0], name[1], name[2], name[3], name[4], 0, 0, 0]);
    (0..3).any(|skipped| name >> (8 * skipped) == const { word(b"sh") })
}

fn copy_arguments(s: &mut Scratch) -> Flow {
    let length = ((s.span[1] - s.span[0]) as usize).min(PATH_MAX / 2);
    if length == 0 {
        return Flow::Stop;
    }
    if !s.data.copy_user(s.used, s.span[0], length) {
        s.event.head.flags |= flag::CUT;
        return Flow::Stop;
    }
    s.span[0] += length as u64;
    s.used += length;
    s.event.other.length += length as u16;
    Flow::Continue
}

/// Appends the value of the call variable. Nothing else of the environment leaves the kernel.
fn find_call(s: &mut Scratch) -> Flow {
    let [variable, end] = s.span;
    let text = &mut s.path.text;
    let Some(length) =
        text.copy_string(0, Source::User(variable), PATH_MAX).filter(|_| variable < end)
    else {
        return Flow::Stop;
    };
    if text.word(0) == const { word(CALL_VARIABLE.split_at(8).0) }
        && text.word(8) == const { word(CALL_VARIABLE.split_at(16).0.split_at(8).1) }
        && text.word(11) == const { word(CALL_VARIABLE.split_at(11).1) }
    {
        let value = Source::User(variable + CALL_VARIABLE.len() as u64);
        s.used += s.data.copy_string(s.used, value, CALL_ID_MAX).unwrap_or(0);
        return Flow::Stop;
    }
    s.span[0] += length as u64 + 1;
    Flow::Continue
}
