//! Forking without `exec`.

use std::io;

use rustix::process::Pid;

/// Forks, and returns the child's pid to the parent. The process must have one thread.
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: `run` starts its threads only after its last fork, so the child inherits no lock that is held.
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
