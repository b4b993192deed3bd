//! Polling with a deadline, in place of sleeping.

use std::thread;
use std::time::{Duration, Instant};

use crate::in_guest;

/// How long a test waits for a condition, such as a record or a line of output.
pub(crate) fn wait_timeout() -> Duration {
    // Under emulation, attaching the kernel programs alone takes seconds.
    Duration::from_secs(if in_guest() { 120 } else { 30 })
}

/// How long a test waits for a command to exit, which may be a whole conversation of a client,
/// or the whole matrix.
pub(crate) fn exit_timeout() -> Duration {
    wait_timeout() * if in_guest() { 5 } else { 2 }
}

/// Polls `probe` until it gives a value or `limit` has passed.
pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > limit;
        let value = probe();
        if value.is_some() || late {
            return value;
        }
        let pause = start.elapsed() / 8;
        thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}

/// Polls `probe` until it gives a value. Panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(wait_timeout(), probe) else { panic!("timed out waiting for {what}") };
    value
}

/// Polls `condition` until it holds. Panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
