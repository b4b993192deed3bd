//! Namespaces that keep a test's programs off the network and out of the machine's `/etc`.

use std::net::UdpSocket;
use std::os::fd::AsRawFd as _;
use std::{ffi, fs, io, mem, panic, thread};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::Scratch;

pub(crate) const TEMP_DIRS: [&str; 2] = ["/tmp", "/var/tmp"];

/// Runs `work`, and whatever it starts, in a new mount namespace. The tests that run at the same
/// time do not see its mounts.
pub fn with_private_mounts<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let inside = || {
        // SAFETY: without `FILES`, this thread still shares every descriptor with the others.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }.unwrap();
        mount_change("/", MountPropagationFlags::REC | MountPropagationFlags::PRIVATE).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(inside).join())
        .unwrap_or_else(|failure| panic::resume_unwind(failure))
}

impl Scratch {
    /// Runs `work`, and whatever it starts, in new network and mount namespaces. Only loopback is
    /// up, the temp directories are empty, and `$S/etc` lies over `/etc` and takes its changes.
    pub fn isolated<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        with_private_mounts(|| {
            // SAFETY: without `FILES`, this thread still shares every descriptor with the others.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
            for temp in TEMP_DIRS {
                mount("tmpfs", temp, "tmpfs", MountFlags::empty(), None).unwrap();
            }
            self.cover_etc();
            raise_loopback();
            work()
        })
    }

    fn cover_etc(&self) {
        let upper = self.dir.join("etc");
        let work = self.dir.join(format!("overlay/{:08x}", fastrand::u32(..)));
        for dir in [&upper, &work] {
            fs::create_dir_all(dir).unwrap();
        }
        let (upper, work) = (upper.display(), work.display());
        let options = format!("lowerdir=/etc,upperdir={upper},workdir={work},index=off");
        let options = ffi::CString::new(options).unwrap();
        mount("overlay", "/etc", "overlay", MountFlags::empty(), &*options).unwrap();
    }
}

fn raise_loopback() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    // SAFETY: `ifreq` is plain data, for which zero is valid.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: the socket is open, and this request reads one `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &request) };
    assert!(result == 0, "cannot bring loopback up: {}", io::Error::last_os_error());
}
