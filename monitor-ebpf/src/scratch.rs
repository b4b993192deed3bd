//! A program's working memory, and the event that it builds there.

use aya_ebpf::helpers::generated as helper;
use monitor_common::PATH_MAX;
use monitor_common::event::{ARGS_MAX, Event, Head, Place, kind};
use monitor_common::maps::{SCRATCH_PER_CPU, SCRATCH_TRIES, Session};

use crate::bpf::{Buffer, Flow, bounded, exchange, increment, repeat};
use crate::maps::{EVENTS, SCRATCH, SLOTS};
use crate::{ancestry, dcache, lsm, mounts, path, sensor, verdict, walk};

/// Room for an exec's path and arguments, or for two paths with their unresolved parts.
const DATA: usize = 2 * ARGS_MAX;

/// More than the 512 bytes of stack can hold.
#[repr(C)]
pub struct Scratch {
    busy: u64,
    /// The innermost session around the process.
    pub session: Session,
    /// The process's role, or 0.
    pub role: u64,
    /// The path being added to the event.
    pub place: Place,
    /// How much of `data` is in use.
    pub used: usize,
    /// The position and the goal of a simple loop.
    pub span: [u64; 2],
    pub sensor: sensor::State,
    pub ancestry: ancestry::Ancestry,
    pub change: lsm::Change,
    pub mounts: mounts::State,
    pub verdict: verdict::State,
    pub dcache: dcache::State,
    pub event: Event,
    /// Follows `event` directly, in the ring too.
    pub data: Buffer<DATA, PATH_MAX>,
    pub path: path::State,
    pub walk: walk::State,
}

impl Scratch {
    /// Runs `work` in a free scratch area, or returns `None` if there is none.
    ///
    /// A program can be preempted by another on its CPU, so an area for each CPU would not do.
    #[inline(always)]
    pub fn with<T>(session: &Session, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        // SAFETY: the helper takes no arguments.
        let first = unsafe { helper::bpf_get_smp_processor_id() } * SCRATCH_PER_CPU;
        let area = (0..SCRATCH_TRIES).find_map(|attempt| {
            let area = SCRATCH.get_ptr_mut(first + attempt)?;
            // SAFETY: `busy` opens the area.
            (unsafe { exchange(area.cast(), 1) } == 0).then_some(area)
        })?;
        // SAFETY: `busy` keeps every other program out, and any bits are a `Scratch`.
        let scratch = unsafe { &mut *area };
        scratch.session = *session;
        scratch.used = 0;
        scratch.event.other = Place::default();
        let result = work(scratch);
        // SAFETY: as above.
        unsafe { exchange(area.cast(), 0) };
        Some(result)
    }

    /// Runs `step` until it stops, at most `times` times.
    #[inline(always)]
    pub fn repeat<F: Fn(&mut Self) -> Flow>(&mut self, times: u32, _step: F) {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: a function has no bytes, and the caller has shown one. It is made anew because
        // the kernel rejects the BTF of a closure that captures a function.
        repeat(times, move || unsafe { core::mem::zeroed::<F>() }(self));
    }

    /// Sends the event with its data.
    #[inline(always)]
    pub fn submit(&mut self) {
        let length = size_of::<Event>() + bounded::<DATA>(self.used);
        let event =
            (&raw const *self).cast::<u8>().wrapping_add(core::mem::offset_of!(Self, event));
        // SAFETY: `data` follows `event` with no gap, and holds the bytes in use.
        let bytes = unsafe { core::slice::from_raw_parts(event, length) };
        if EVENTS.output::<[u8]>(bytes, 0).is_err() {
            count_loss(&self.session, self.event.head.kind);
        }
    }
}

/// Sends an event that is only a head.
#[inline(always)]
pub fn submit_head(session: &Session, head: &Head) {
    if EVENTS.output::<Head>(head, 0).is_err() {
        count_loss(session, head.kind);
    }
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
