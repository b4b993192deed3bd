//! Holds the lock of a file's inode, so that a `link` waits between its check and its end.

use std::fs::File;
use std::os::fd::{AsRawFd as _, FromRawFd as _, OwnedFd};
use std::path::Path;
use std::{io, ptr, thread};

const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
const UFFD_API: u64 = 0xaa;
const MISSING_PAGES: u64 = 1;
const PAGE: usize = 4096;

/// Runs `meanwhile` during a `write` to `path` whose buffer is a page that has not arrived. The
/// write then appends one zero byte.
pub fn while_busy(path: &Path, meanwhile: impl FnOnce()) {
    let file = File::options().append(true).open(path).unwrap();
    let check = |result: i64| assert!(result >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the descriptor and the page are new, and the arrays have the size of the structures.
    let (faults, page) = unsafe {
        let faults = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC);
        check(faults);
        let faults = OwnedFd::from_raw_fd(faults as i32);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let page = libc::mmap(ptr::null_mut(), PAGE, libc::PROT_READ, flags, -1, 0) as u64;
        check(libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &mut [UFFD_API, 0, 0]).into());
        let mut range = [page, PAGE as u64, MISSING_PAGES, 0];
        check(libc::ioctl(faults.as_raw_fd(), UFFDIO_REGISTER, &mut range).into());
        (faults, page)
    };
    // SAFETY: the page is never unmapped.
    let write = thread::spawn(move || unsafe { libc::write(file.as_raw_fd(), page as _, 1) });
    rustix::io::read(&faults, &mut [0; 32]).unwrap();
    meanwhile();
    drop(faults);
    assert_eq!(write.join().unwrap(), 1);
}
