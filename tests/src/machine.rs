//! What the machine under the tests has.

use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io, thread};

/// The binary under test: `$AGENTWATCH_BIN`, or else the one built in the test's own profile.
pub fn binary() -> PathBuf {
    let path = env::var_os("AGENTWATCH_BIN").map_or_else(
        || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("agentwatch"),
        PathBuf::from,
    );
    fs::canonicalize(&path).unwrap_or_else(|_| panic!("no {}; build it first", path.display()))
}

/// Whether this is one of the guests of `cargo xtask vm`.
pub fn in_guest() -> bool {
    Path::new("/etc/agentwatch-guest").exists()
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
    let table = fs::read("/proc/thread-self/mounts").unwrap();
    let parse = |line: &str| {
        let mut fields = line.split(' ').skip(1);
        let dir = fields.next()?.replace("\\040", " ");
        Some((fields.next()?.to_owned(), dir.into()))
    };
    String::from_utf8_lossy(&table).lines().filter_map(parse).collect()
}
