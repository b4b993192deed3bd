//! Gives and takes the roles of a client's helpers, as programs are executed.

use aya_ebpf::helpers::bpf_get_current_comm;
use monitor_common::event::{ARGS_MAX, flag};
use monitor_common::maps::Key;
use monitor_common::role::{self, FLAG_SHIFT, Keys};

use crate::bpf::{Flow, word};
use crate::maps::{HELPERS, PROCESSES, copy};
use crate::scratch::Scratch;
use crate::task::{Task, short_name};

/// Decides on the role of a process that has just executed the program in the event. What follows
/// `arguments_end` in the event's data is the id of a tool call.
#[inline(always)]
pub fn update_role(s: &mut Scratch, task: Task, arguments_end: usize) {
    let name = short_name();
    let role = match s.role as u16 {
        role::NONE | role::STARTING if s.event.head.branch == 0 => match find(s, name_key()) {
            Some(role::STARTING) => role::STARTING,
            _ => role::NONE,
        },
        role::NONE..role::FORKED => return,
        _ if s.used != arguments_end => role::NONE,
        role::FORKED => {
            s.span = [s.event.path.length.into(), arguments_end as u64];
            listed_role(s)
        }
        role::STARTING => role::NONE,
        role::GIT if name & 0xff_ffff != const { word(b"git") } => role::NONE,
        role::SANDBOX if name != const { word(b"bwrap") } => role::NONE,
        _ => return,
    };
    set_role(task, role);
    s.event.head.flags = s.event.head.flags & !(u16::MAX << FLAG_SHIFT) | role << FLAG_SHIFT;
}

/// Changes a role that these programs gave, and none that the daemon did.
#[inline(always)]
pub fn set_role(task: Task, role: u16) {
    if let Some(entry) = PROCESSES.get_ptr_mut(task.pid()) {
        // SAFETY: the entry is a map value, and any bits are a role.
        unsafe {
            if !(role::CLIENT..role::FORKED).contains(&(*entry).role) {
                (*entry).role = role;
            }
        }
    }
}

/// The role that the daemon has listed for the arguments in `s.span`, by their most specific key.
#[inline(never)]
fn listed_role(s: &mut Scratch) -> u16 {
    s.keys = Keys::default();
    s.repeat(ARGS_MAX as u32, add_byte);
    let whole = s.event.head.flags & flag::CUT == 0;
    if whole && let Some(role) = find(s, s.keys.pair).or_else(|| find(s, s.keys.last)) {
        return role;
    }
    let by_start = find(s, s.keys.script).or_else(|| find(s, s.keys.prefix));
    by_start.or_else(|| find(s, name_key())).unwrap_or(role::NONE)
}

#[inline(always)]
fn find(s: &Scratch, key: u32) -> Option<u16> {
    copy(HELPERS.get_ptr(Key::new(s.session.id, key.into())))
}

/// The key of the current program's name.
#[inline(never)]
fn name_key() -> u32 {
    role::name_key(bpf_get_current_comm().unwrap_or_default())
}

fn add_byte(s: &mut Scratch) -> Flow {
    if s.span[0] >= s.span[1] {
        return Flow::Stop;
    }
    s.keys.push(s.data.byte(s.span[0] as usize));
    s.span[0] += 1;
    Flow::Continue
}
