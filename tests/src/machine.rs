//! What the machine under the tests has.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io, thread};

use crate::{Scratch, pid_namespace};

/// Whether this is one of the guests of `cargo xtask vm`.
pub fn in_guest() -> bool {
    Path::new("/etc/agentwatch-guest").exists()
}

/// Whether an enforcing session must have BPF LSM here.
///
/// The kernel's list of active LSMs decides. Where securityfs is not mounted, as in most
/// containers, a trial session does.
pub fn has_bpf_lsm() -> bool {
    static ACTIVE: OnceLock<bool> = OnceLock::new();
    *ACTIVE.get_or_init(|| match fs::read_to_string("/sys/kernel/security/lsm") {
        Ok(list) => list.trim().split(',').any(|name| name == "bpf"),
        Err(_) => Scratch::new().enforce("true").has_layer("bpf-lsm"),
    })
}

/// The version of Landlock that the kernel has, or a negative number if it has none.
pub fn landlock_abi() -> i64 {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag, the call reads no memory and creates nothing.
    unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    }
}

/// Finds a program on the test's own `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file())
}

/// Returns `present`. If that is false, it panics under CI and prints a skip elsewhere.
#[track_caller]
pub fn available(present: bool, what: &str) -> bool {
    if !present {
        assert!(env::var_os("CI").is_none(), "this test needs {what}");
        // Written directly, because the harness hides what a passing test prints.
        let test = thread::current();
        let _ = writeln!(io::stderr(), "SKIPPED {}: needs {what}", test.name().unwrap_or("a test"));
    }
    present
}

/// Ends the test unless the condition holds: as a failure under CI, as a visible skip elsewhere.
#[macro_export]
macro_rules! require {
    ($condition:expr, $what:expr) => {
        if !$crate::available($condition, $what) {
            return;
        }
    };
}

/// The type and directory of every mount, oldest first.
pub(crate) fn mounts() -> Vec<(String, PathBuf)> {
    let process = if pid_namespace::is_in_use() { "1" } else { "thread-self" };
    let table = fs::read(format!("/proc/{process}/mounts")).unwrap();
    let parse = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let dir = fields.next()?.replace("\\040", " ");
        Some((fields.next()?.to_owned(), dir.into()))
    };
    String::from_utf8_lossy(&table).lines().filter_map(parse).collect()
}
