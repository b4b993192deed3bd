//! Starts events, sends them to the daemon through the ring, and counts those that are lost.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use monitor_common::event::{Event, Head, kind};
use monitor_common::layout::Field;
use monitor_common::maps::{Process, RING_BYTES, Session};
use monitor_common::role;

use crate::bpf::{bounded, increment, now};
use crate::maps::{ACCOUNTS, EVENTS, RESERVE, SLOTS, copy};
use crate::scratch::{DATA_SIZE, Scratch};
use crate::task::Task;

/// The head of an event about `task`.
#[inline(always)]
pub fn head(task: Task, kind: u8, session: &Session, process: &Process) -> Head {
    Head {
        time: now(),
        process: process.key,
        branch: process.branch,
        session: session.id,
        parent: Task(task.0.follow(Field::TaskParent)).pid(),
        kind,
        op: 0,
        flags: process.role << role::FLAG_SHIFT,
        errno: 0,
        execs: process.execs,
    }
}

/// Starts an event about `task` in the scratch area.
#[inline(always)]
pub fn begin(s: &mut Scratch, task: Task, kind: u8) {
    let process = task.process();
    s.role = process.role.into();
    s.event.head = head(task, kind, &s.session, &process);
}

/// Sends the event in the scratch area, with its data.
#[inline(always)]
pub fn submit(s: &mut Scratch) {
    let length = size_of::<Event>() + bounded::<DATA_SIZE>(s.used);
    let event = (&raw const *s).cast::<u8>().wrapping_add(core::mem::offset_of!(Scratch, event));
    // SAFETY: `data` follows `event` with no gap, and holds the bytes in use.
    let bytes = unsafe { core::slice::from_raw_parts(event, length) };
    if !has_room(s.session.slot, length) || EVENTS.output::<[u8]>(bytes, 0).is_err() {
        count_loss(&s.session, s.event.head.kind);
    }
}

/// Sends an event that is only a head.
#[inline(always)]
pub fn submit_head(session: &Session, head: &Head) {
    if !has_room(session.slot, size_of::<Head>()) || EVENTS.output::<Head>(head, 0).is_err() {
        count_loss(session, head.kind);
    }
}

/// Whether the owner of the session in `slot` may add `length` bytes to the ring. Of its last quarter each
/// gets only a part, so that one user's flood leaves room for the others' events.
#[inline(never)]
fn has_room(slot: u32, length: usize) -> bool {
    const QUARTER: u64 = RING_BYTES as u64 / 4;
    if EVENTS.query(BPF_RB_AVAIL_DATA.into()) < 3 * QUARTER {
        return true;
    }
    let account = copy(ACCOUNTS.get_ptr(slot)).unwrap_or(0);
    let used = copy(RESERVE.get_ptr(account)).unwrap_or(0) + length as u64;
    used <= QUARTER / 4 && RESERVE.insert(account, used, 0).is_ok()
}

/// Reports that the current task could not mount, with these flags.
#[inline(always)]
pub fn submit_mount(session: &Session, flags: u16) {
    let task = Task::current();
    let mut head = head(task, kind::MOUNT, session, &task.process());
    head.flags |= flags;
    submit_head(session, &head);
}

/// Counts an event that will not reach the daemon: for its session, then in the total that the
/// daemon watches.
#[inline(always)]
pub fn count_loss(session: &Session, event: u8) {
    for index in [session.slot, 0] {
        if let Some(slot) = SLOTS.get_ptr_mut(index) {
            // SAFETY: the two counters open the slot.
            unsafe { increment(slot.cast::<u64>().add(usize::from(event != kind::WRITE))) };
        }
    }
}
