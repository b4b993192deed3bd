//! Forking without `exec`.

use std::io;
use std::os::fd::{AsRawFd as _, BorrowedFd};

use rustix::process::Pid;

/// Forks, and returns the child's pid to the parent.
///
/// # Safety
///
/// The process must have one thread, or the child could inherit a lock that is held.
pub(crate) unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the caller's promise.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked process without running the destructors that are its parent's to run.
pub(crate) fn exit_now(status: i32) -> ! {
    // SAFETY: the call takes a plain integer and does not return.
    unsafe { libc::_exit(status) }
}

/// A forked helper must keep no pipe, and no connection to the daemon, open behind `run`'s back.
///
/// # Safety
///
/// The process must neither use nor drop any other descriptor afterwards. It ends with [`exit_now`].
pub(super) unsafe fn close_all_but<'a>(kept: impl IntoIterator<Item = BorrowedFd<'a>>) {
    let mut kept = Vec::from_iter(kept.into_iter().map(|fd| fd.as_raw_fd().cast_unsigned()));
    kept.sort_unstable();
    let mut first = 0;
    for fd in kept.into_iter().chain([u32::MAX]) {
        if first < fd {
            // SAFETY: the caller's promise.
            unsafe { libc::syscall(libc::SYS_close_range, first, fd - 1, 0) };
        }
        first = fd.saturating_add(1);
    }
}
