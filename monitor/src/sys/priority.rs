//! Which of a service's threads run first, when its cgroup has less time than they all want.

use std::cell::Cell;
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering};

/// With its nice value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Priority {
    /// Every hook waits for the thread.
    First = -15,
    /// It works for all users in turn, or for one who has asked for little.
    Ahead = -10,
    /// What each new thread and process has.
    Usual = 0,
}

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CURRENT: Cell<Priority> = const { Cell::new(Priority::Usual) };
}

/// Says that this process has a cgroup to itself. Elsewhere its threads would go ahead of other programs.
pub(crate) fn enable() {
    IS_ENABLED.store(true, Ordering::Relaxed);
}

impl Priority {
    /// Gives it to this thread.
    pub(crate) fn take(self) {
        if IS_ENABLED.load(Ordering::Relaxed) && CURRENT.replace(self) != self {
            self.give(0);
        }
    }

    /// Gives this thread's to a child that it will wait for.
    pub(crate) fn pass_to(child: &Child) {
        if CURRENT.get() != Self::Usual {
            CURRENT.get().give(child.id());
        }
    }

    /// The id 0 stands for this thread.
    fn give(self, thread: u32) {
        // SAFETY: it is plain data, for which zero is valid.
        let mut wanted: libc::sched_attr = unsafe { std::mem::zeroed() };
        wanted.size = size_of_val(&wanted) as u32;
        (wanted.sched_flags, wanted.sched_nice) =
            (libc::SCHED_FLAG_RESET_ON_FORK as u64, self as i32);
        // From Linux 6.12, a thread with a short slice (in nanoseconds) need not wait out another's as it wakes.
        wanted.sched_runtime = if self == Self::First { 300_000 } else { 0 };
        // SAFETY: the call only reads `wanted`. It fails unless the unit's `LimitNICE` allows this.
        unsafe { libc::syscall(libc::SYS_sched_setattr, thread, &raw const wanted, 0) };
    }
}
