//! Builds the event of an exec: the program's path, its arguments, and the id of its tool call.

use monitor_common::call_id::{MAX_CALL_ID_VARIABLES, PREFIX_WORDS};
use monitor_common::event::{ARGS_MAX, flag, kind};
use monitor_common::layout::Field;
use monitor_common::{PATH_MAX, role};

use super::helper;
use crate::bpf::{Flow, Source};
use crate::event;
use crate::globals::{call_id_variables, variables_with_ids};
use crate::path::absolute;
use crate::scratch::Scratch;
use crate::task::{Task, is_shell};
use crate::vfs::Location;

/// The most bytes of arguments kept for a program that cannot be a tool call's shell.
const SHORT_ARGS_MAX: u64 = 2048;
/// The most bytes of a tool call's id, its NUL included.
const CALL_ID_MAX: usize = 128;
/// How many environment variables are searched for it.
const MAX_VARIABLES: u32 = 1024;

/// Sends the event of the current task's exec.
#[inline(never)]
pub fn report(s: &mut Scratch) {
    let task = Task::current();
    let memory = task.0.follow(Field::TaskMm);
    event::begin(s, task, kind::EXEC);
    s.event.path = absolute::of_file(s, Location::of_file(memory.follow(Field::MmExe).address()));

    // A tool call's command is in the arguments of a subtree's first process, or of a shell.
    let may_be_call = s.event.head.branch == s.event.head.process || is_shell();
    let limit = if may_be_call { ARGS_MAX as u64 } else { SHORT_ARGS_MAX };
    let (start, end): (u64, u64) = (memory.get(Field::MmArgStart), memory.get(Field::MmArgEnd));
    if end - start > limit {
        s.event.head.flags |= flag::CUT;
    }
    s.span = [start, end.min(start + limit)];
    s.repeat((ARGS_MAX / (PATH_MAX / 2)) as u32, copy_arguments);
    let arguments_end = s.used;
    if s.event.head.branch != 0 {
        s.span = [memory.get(Field::MmEnvStart), memory.get(Field::MmEnvEnd)];
        s.repeat(if may_be_call { MAX_VARIABLES } else { 0 }, find_call_id);
    }
    helper::update_role(s, task, arguments_end);
    event::submit(s);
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

/// Looks at the next environment variable, and appends its value if it holds a tool call's id.
/// Nothing else of the environment leaves the kernel.
fn find_call_id(s: &mut Scratch) -> Flow {
    let [variable, end] = s.span;
    let Some(length) =
        s.climb.text.copy_string(0, Source::User(variable), PATH_MAX).filter(|_| variable < end)
    else {
        return Flow::Stop;
    };
    if let Some(prefix_length) = call_id_prefix(s) {
        let value = Source::User(variable + prefix_length);
        s.used += s.data.copy_string(s.used, value, CALL_ID_MAX).unwrap_or(0);
        return Flow::Stop;
    }
    s.span[0] += length as u64 + 1;
    Flow::Continue
}

/// The length of `NAME=` in `s.climb.text`, if the daemon has listed that name.
///
/// The buffer holds stale bytes after the string. They cannot complete a match, because the
/// string's NUL comes first and no prefix has one.
#[inline(always)]
fn call_id_prefix(s: &mut Scratch) -> Option<u64> {
    for index in 0..MAX_CALL_ID_VARIABLES {
        let length = call_id_variables(|list| &list.prefixes[index].length);
        if length == 0 || index as u64 >= variables_with_ids() && !is_clients_shell(s) {
            break;
        }
        let matches = (0..PREFIX_WORDS).all(|n| {
            let mask = call_id_variables(|list| &list.prefixes[index].masks[n]);
            s.climb.text.word(8 * n) & mask
                == call_id_variables(|list| &list.prefixes[index].words[n])
        });
        if matches {
            return Some(length);
        }
    }
    None
}

/// Whether a client's child has just become a shell. Its MCP servers may have the same variables.
#[inline(never)]
fn is_clients_shell(s: &Scratch) -> bool {
    s.role == role::FORKED.into() && is_shell()
}
