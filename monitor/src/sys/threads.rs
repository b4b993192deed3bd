//! Starting the threads that the daemon cannot do without.

use std::{io, panic, process, thread};

/// If `work` panics the process ends, so that a new daemon takes over instead of this one seeming
/// to watch.
pub(crate) fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let guarded = || {
        if panic::catch_unwind(panic::AssertUnwindSafe(work)).is_err() {
            process::abort();
        }
    };
    thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
}
