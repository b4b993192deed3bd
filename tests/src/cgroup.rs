//! Scratch cgroups.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::process::CommandExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::machine::mounts;
use crate::wait::poll;

/// A new cgroup. On drop, it and whatever is in or beneath it are ended.
pub struct Cgroup {
    /// Its directory, as `watch --cgroup` takes it.
    pub path: PathBuf,
}

impl Cgroup {
    /// Makes one at the top of the v2 hierarchy.
    #[expect(clippy::new_without_default, reason = "it changes the machine")]
    pub fn new() -> Self {
        let (_, top) = mounts().into_iter().find(|(kind, _)| kind == "cgroup2").expect("cgroup v2");
        let path = top.join(format!("test-{:016x}", fastrand::u64(..)));
        fs::create_dir(&path).unwrap();
        Self { path }
    }

    /// Makes `command` start in this cgroup.
    pub fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        // The kernel checks the rights of the opener, so this works after a change of user too.
        let procs = File::options().write(true).open(self.path.join("cgroup.procs")).unwrap();
        // SAFETY: the closure makes one `write` call, and neither allocates nor locks.
        unsafe { command.pre_exec(move || (&procs).write_all(b"0")) }
    }

    /// The pids of the processes directly in it.
    pub fn pids(&self) -> Vec<u32> {
        let procs = fs::read_to_string(self.path.join("cgroup.procs")).unwrap();
        procs.lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// The cgroups directly beneath it, which is where sessions are made.
    pub fn children(&self) -> Vec<PathBuf> {
        children(&self.path).collect()
    }

    /// Kills the processes of the cgroups beneath it, which is where sessions are made.
    pub(crate) fn kill_children(&self) {
        for child in children(&self.path) {
            let _ = fs::write(child.join("cgroup.kill"), "1");
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        poll(Duration::from_secs(20), || {
            let _ = fs::write(self.path.join("cgroup.kill"), "1");
            (remove(&self.path).is_ok() || !self.path.exists()).then_some(())
        });
    }
}

fn children(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir())
}

fn remove(dir: &Path) -> io::Result<()> {
    children(dir).try_for_each(|child| remove(&child))?;
    fs::remove_dir(dir)
}
