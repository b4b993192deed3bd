//! Follows the processes of each session, and records the subtree that each belongs to.
//!
//! A subtree is a direct child of a client with all its descendants. A tool call is bound to
//! one, so a write keeps its call after the shell has exited and the writer has a new parent.

pub mod awaited;
mod entering;
mod exec;
mod helper;

use monitor_common::event::kind;
use monitor_common::layout::Field;
use monitor_common::maps::{Process, Session};
use monitor_common::role;

use crate::bpf::increment;
use crate::event::{self, count_loss, submit_head};
use crate::maps::{MOVES, PROCESSES, SESSIONS, copy};
use crate::scratch::Scratch;
use crate::task::{Task, is_moved};

/// Adds and reports a new process. A client's child starts a subtree; any other joins its parent's.
#[inline(always)]
pub fn on_fork(parent: Task, child: Task) {
    if child.pid() == parent.pid() {
        return;
    }
    let Some((cgroup, session)) = parent.session() else {
        if !entering::on_fork(parent, child) {
            enter(child, child.process(), child.session_around());
        }
        return;
    };
    let (above, key) = (parent.process(), child.key());
    let (subtree, role) = match above.role {
        role::CLIENT => (key, role::FORKED),
        role::HOOK_CALLER => (key, role::NONE),
        role::SPARED | role::STARTING => (above.branch, role::NONE),
        inherited => (above.branch, inherited),
    };
    let process =
        Process { key, branch: subtree, cgroup, session: session.id, role, execs: above.execs };
    if PROCESSES.insert(child.pid(), process, 0).is_err() {
        count_loss(session, kind::FORK);
    }
    let mut head = event::head(child, kind::FORK, session, &process);
    // With CLONE_PARENT the child's parent is not the process that made it.
    head.parent = parent.pid();
    submit_head(session, &head);
    let around = child.session_around();
    if is_moved(&process, around) {
        count_move();
        // With CLONE_INTO_CGROUP it may be born elsewhere than its parent is.
        if parent.session_around() == cgroup {
            head.kind = kind::LEFT;
            submit_head(session, &head);
        }
    } else {
        enter(child, process, around);
    }
}

/// Reports a task that is now outside its session's cgroup, or else records which session it is in.
#[inline(always)]
pub fn on_cgroup_change(task: Task) -> Option<()> {
    let (process, around) = (task.process(), task.session_around());
    if process.role == role::ENTERING || process.session == 0 && entering::arrive(task, around) {
        return None;
    }
    if !is_moved(&process, around) {
        return enter(task, process, around);
    }
    count_move();
    let session = copy(SESSIONS.get_ptr(process.cgroup))?;
    let kind = if Task::current().session().is_some() { kind::LEFT } else { kind::MOVED };
    submit_head(&session, &event::head(task, kind, &session, &process));
    Some(())
}

/// Puts a process in the session of `cgroup`, if there is one.
#[inline(always)]
fn enter(task: Task, mut process: Process, cgroup: u64) -> Option<()> {
    let session = copy(SESSIONS.get_ptr(cgroup))?.id;
    if process.session != session {
        (process.cgroup, process.session) = (cgroup, session);
        let _ = PROCESSES.insert(task.pid(), process, 0);
    }
    Some(())
}

#[inline(always)]
fn count_move() {
    if let Some(moves) = MOVES.get_ptr_mut(0) {
        // SAFETY: it is a map value.
        unsafe { increment(moves) };
    }
}

/// Removes and reports a process when its last thread exits.
#[inline(always)]
pub fn on_exit(task: Task) {
    if task.0.follow(Field::TaskSignal).get::<u32>(Field::SignalLive) != 0 {
        return;
    }
    let (process, session) = (task.process(), task.session());
    // Of the last threads, which may exit together, the one that removes the entry reports.
    if (process.session != 0 || process.role == role::ENTERING)
        && PROCESSES.remove(task.pid()).is_ok()
        && let Some((_, session)) = session
    {
        submit_head(session, &event::head(task, kind::EXIT, session, &process));
    }
}

/// Counts and reports an exec of the current task.
#[inline(always)]
pub fn on_exec() {
    entering::on_exec();
    let task = Task::current();
    let Some((cgroup, session)) = task.session() else { return };
    count_exec(task, cgroup, session);
    if Scratch::with(session, exec::report).is_none() {
        helper::set_role(task, role::NONE);
        count_loss(session, kind::EXEC);
    }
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
