//! Free memory for the kernel's allocations that cannot wait for it.

use std::ptr;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_POPULATE, MAP_PRIVATE, PROT_WRITE};

const ROOM: usize = 1 << 20;

/// Takes fresh pages, for which the kernel gives up page cache if it must, and frees them. That leaves
/// room both in the machine and in this process's cgroup. The heap could hand out pages that it has already.
pub(crate) fn make_room() {
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    // SAFETY: the mapping is new, and nothing else knows of it.
    unsafe {
        let pages = libc::mmap(ptr::null_mut(), ROOM, PROT_WRITE, flags, -1, 0);
        if pages != MAP_FAILED {
            libc::munmap(pages, ROOM);
        }
    }
}
