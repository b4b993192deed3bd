//! The daemon: its socket, and the loop that joins the kernel, `correlate` and the store.
//!
//! Three threads share the work. tokio serves the socket and follows each session's life; the
//! engine drains the kernel and feeds the correlators; the recorder writes the store. Whatever
//! touches a user's files runs on a worker, so that it can hang none of the three.

pub mod connection;
mod daemon;
mod engine;
mod grants;
mod home;
mod ledger;
mod lifecycle;
mod live;
pub mod metrics;
mod peer;
pub mod protocol;
mod quota;
mod read;
mod recorder;
mod requests;
mod restart;
mod service;
mod start;
mod unlocks;
mod view;
mod wire;

pub use daemon::{Feed, serve};
pub use restart::release;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, panic, process, thread};

/// Locks `mutex`. What the daemon's locks guard is whole between statements, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a thread that the daemon cannot do without. If it panics the process ends, so that a new
/// daemon takes over instead of this one seeming to watch.
fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let guarded = || {
        if panic::catch_unwind(panic::AssertUnwindSafe(work)).is_err() {
            process::abort();
        }
    };
    thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
}
