//! The `bpf(2)` system call, for what aya does not offer.

use std::io;
use std::os::fd::{FromRawFd as _, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

pub(super) fn zeroed() -> bpf_attr {
    // SAFETY: it is a union of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// As for [`bpf`], and the command must return a new descriptor.
pub(super) unsafe fn bpf_fd(command: bpf_cmd, attr: &bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise. Nothing else owns a new descriptor.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
///
/// Each address in `attr` that the command uses must be valid for its length.
pub(super) unsafe fn bpf(command: bpf_cmd, attr: &bpf_attr) -> io::Result<i32> {
    // Some commands write results back.
    let mut attr = *attr;
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, &raw mut attr, size_of_val(&attr)) }
    {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}
