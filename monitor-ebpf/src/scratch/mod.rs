//! A program's working memory, for what the 512 bytes of stack cannot hold.
//!
//! This module has only the data. The code that works on each part is in the modules above.

mod state;

use aya_ebpf::helpers::generated as helper;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use monitor_common::PATH_MAX;
use monitor_common::event::{ARGS_MAX, Event, PathInfo};
use monitor_common::maps::{SCRATCH_PER_CPU, SCRATCH_TRIES, Session};
use monitor_common::role::Keys;

pub use self::state::{
    Change, ClimbState, DcacheState, MountsState, TRAIL_BYTES, Trail, VerdictState, WalkState,
};
use crate::bpf::{Buffer, Flow, exchange, repeat};
use crate::maps::Ancestry;
use crate::syscall::CurrentSyscall;

/// Room for an exec's path and arguments, or for two paths with their unresolved parts.
pub const DATA_SIZE: usize = 2 * ARGS_MAX;

/// The daemon sets the number of areas from the number of CPUs.
#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// One scratch area. It is not cleared between uses: [`Scratch::with`] sets `session`, `used` and
/// `event.other`, `trail` is meant for the next use, and every other field must be written before it is read.
#[repr(C)]
pub struct Scratch {
    /// 1 while a program uses the area. It must stay the first field.
    lock: u64,
    /// The innermost session around the process.
    pub session: Session,
    /// One of `monitor_common::role`.
    pub role: u64,
    /// The keys of the command line that is being read.
    pub keys: Keys,
    /// Describes the path that is being added to the event.
    pub path_info: PathInfo,
    /// How many bytes of `data` are in use.
    pub used: usize,
    /// The position and the goal of a simple loop.
    pub span: [u64; 2],
    pub syscall: CurrentSyscall,
    pub ancestry: Ancestry,
    pub change: Change,
    pub mounts: MountsState,
    pub verdict: VerdictState,
    pub trail: Trail,
    pub dcache: DcacheState,
    pub event: Event,
    /// Must follow `event` with no gap: the two go into the ring as one run of bytes.
    pub data: Buffer<DATA_SIZE, PATH_MAX>,
    pub climb: ClimbState,
    pub walk: WalkState,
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
            // SAFETY: `lock` is the first field of the area.
            (unsafe { exchange(area.cast(), 1) } == 0).then_some(area)
        })?;
        // SAFETY: the lock keeps every other program out, and any bits are a `Scratch`.
        let scratch = unsafe { &mut *area };
        scratch.session = *session;
        scratch.used = 0;
        scratch.event.other = PathInfo::default();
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
}
