//! A path that a second thread changes in the middle of a system call, every time.
//!
//! The path's last part lies on a page that userfaultfd holds back. So the kernel stops there with
//! the directory already copied, until the second thread has changed it and supplied the page.

use std::os::unix::ffi::OsStrExt as _;
use std::path::Path;
use std::{ptr, thread};

use agentwatch_tests::syscall::Entry;

const PAGE: usize = 4096;
const UFFD_API: i64 = 0xAA;
const UFFDIO_API: i64 = 0xC018_AA3F;
const UFFDIO_REGISTER: i64 = 0xC020_AA00;
const UFFDIO_REGISTER_MODE_MISSING: i64 = 1;
const UFFDIO_COPY: i64 = 0xC028_AA03;
/// The size of `struct uffd_msg`.
const MESSAGE_BYTES: i64 = 32;

/// Returns a pointer at which the kernel reads `first`, and anyone after it `second`.
pub fn place(first: &Path, second: &Path) -> i64 {
    let name = [b"/", first.file_name().unwrap().as_bytes()].concat();
    // The kernel copies eight bytes at a time. With this padding, the byte that changes is not
    // among the eight that reach into the missing page.
    let dir = |path: &Path| [path.parent().unwrap().as_os_str().as_bytes(), b"/./././."].concat();
    let (first, second) = (dir(first), dir(second));
    assert!(first.len() == second.len() && first.len() <= PAGE);

    let (rights, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let pages = call(libc::SYS_mmap, [0, 2 * PAGE as i64, rights.into(), flags.into(), -1, 0]);
    let missing = pages + PAGE as i64;
    let start = missing - first.len() as i64;
    // SAFETY: either directory fits between `start` and the end of the first page.
    let write = move |dir: &[u8]| unsafe { ptr::copy(dir.as_ptr(), start as *mut u8, dir.len()) };
    write(&first);

    let faults = call(libc::SYS_userfaultfd, [0; 6]);
    let ioctl = move |request, fields: &mut [i64]| {
        call(libc::SYS_ioctl, [faults, request, fields.as_mut_ptr() as i64, 0, 0, 0]);
    };
    ioctl(UFFDIO_API, &mut [UFFD_API, 0, 0]);
    ioctl(UFFDIO_REGISTER, &mut [missing, PAGE as i64, UFFDIO_REGISTER_MODE_MISSING, 0]);
    thread::spawn(move || {
        call(libc::SYS_read, [faults, crate::place(&[]), MESSAGE_BYTES, 0, 0, 0]);
        write(&second);
        ioctl(UFFDIO_COPY, &mut [missing, crate::place(&name), PAGE as i64, 0, 0]);
    });
    start
}

fn call(number: i64, args: [i64; 6]) -> i64 {
    let result = crate::make(Entry::Native, number, args);
    assert!(result >= 0, "system call {number} failed with {result}: is userfaultfd available?");
    result
}
