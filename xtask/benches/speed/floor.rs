//! What the kernel's mechanisms cost with none of agentwatch's code behind them.

use std::ffi::CStr;
use std::fs::{self, File};
use std::os::fd::{AsRawFd as _, FromRawFd as _, OwnedFd};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use agentwatch_tests::{Cgroup, Exec as _};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::bench::{Bench, figure};

/// Runs `job` behind Landlock, beside empty programs on both tracepoints.
pub fn fenced(bench: &Bench, job: &[&str]) -> f64 {
    let _attached = empty_programs();
    figure(fence(&[&bench.s.root], &mut bench.job(&[], job)).finish())
}

/// The microseconds for `true` in a new cgroup, behind Landlock, with rules on `dirs` directories that
/// are made for it and removed again.
pub fn start(bench: &Bench, dirs: usize) -> f64 {
    let (began, cgroup) = (Instant::now(), Cgroup::new());
    let dirs = Vec::from_iter((0..dirs).map(|n| bench.s.home.join(format!("floor-{n}"))));
    dirs.iter().for_each(|dir| fs::create_dir(dir).unwrap());
    let writable = Vec::from_iter(dirs.iter().chain([&bench.s.root]));
    assert!(
        fence(&writable, cgroup.enter(&mut Command::new("/bin/true"))).status().unwrap().success()
    );
    dirs.iter().chain([&cgroup.path]).for_each(|dir| fs::remove_dir(dir).unwrap());
    began.elapsed().as_secs_f64() * 1e6
}

/// Runs `job` as [`fenced`] does, and inotify has the events that history needs. They are read and dropped.
pub fn fenced_and_heard(bench: &Bench, job: &[&str]) -> f64 {
    let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
    let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
    let wanted = names | WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::CLOSE_WRITE;
    for dir in ["", "build"] {
        inotify::add_watch(&events, bench.s.root.join(dir), wanted).unwrap();
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = vec![0; 1 << 20];
            while !is_done.load(Ordering::Relaxed) {
                let _ = rustix::io::read(&events, &mut buffer[..]);
                thread::sleep(Duration::from_millis(2));
            }
        });
        let time = fenced(bench, job);
        is_done.store(true, Ordering::Relaxed);
        time
    })
}

/// Lets `command` write only in `dirs`.
pub fn fence<'a>(dirs: &[impl AsRef<Path>], command: &'a mut Command) -> &'a mut Command {
    /// The rights over writes, of Landlock's third version.
    const WRITES: u64 = 0x7ff2;
    const RULE_PATH_BENEATH: u32 = 1;
    let dirs = Vec::from_iter(dirs.iter().map(|dir| File::open(dir).unwrap()));
    let restrict = move || {
        let handled = [WRITES];
        // SAFETY: both arrays begin with the struct that their call reads, and outlive it.
        let is_fenced = unsafe {
            let set = libc::syscall(libc::SYS_landlock_create_ruleset, handled.as_ptr(), 8usize, 0);
            dirs.iter().all(|dir| {
                let rule = [WRITES, dir.as_raw_fd() as u64];
                libc::syscall(libc::SYS_landlock_add_rule, set, RULE_PATH_BENEATH, rule.as_ptr(), 0)
                    == 0
            }) && libc::syscall(libc::SYS_landlock_restrict_self, set, 0) == 0
        };
        if is_fenced { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(restrict) }
}

/// An [`empty_program`] on each of the tracepoints that a session takes.
pub fn empty_programs() -> [OwnedFd; 2] {
    [c"sys_enter", c"sys_exit"].map(empty_program)
}

/// Attaches a program that does nothing to `tracepoint`, until the descriptor is dropped.
pub fn empty_program(tracepoint: &CStr) -> OwnedFd {
    const PROG_LOAD: u32 = 5;
    const RAW_TRACEPOINT_OPEN: u32 = 17;
    const TYPE_RAW_TRACEPOINT: u64 = 17;
    let bpf = |command: u32, attributes: &[u64]| {
        // SAFETY: the attributes have the layout that the command expects, and outlive the call.
        let fd = unsafe {
            libc::syscall(libc::SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))
        };
        assert!(fd >= 0, "bpf: {}", io::Error::last_os_error());
        // SAFETY: the descriptor is new.
        (unsafe { OwnedFd::from_raw_fd(fd as i32) }, fd as u64)
    };
    // r0 = 0; exit
    let code = [0xb7u64, 0x95];
    let (_program, fd) = bpf(
        PROG_LOAD,
        &[TYPE_RAW_TRACEPOINT | 2 << 32, code.as_ptr() as u64, c"GPL".as_ptr() as u64],
    );
    bpf(RAW_TRACEPOINT_OPEN, &[tracepoint.as_ptr() as u64, fd]).0
}
