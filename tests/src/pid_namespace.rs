//! A PID namespace of a test's own, in which its commands see no other process of the machine.

use std::fs::File;
use std::io;
use std::os::fd::AsFd as _;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::thread::{
    ThreadNameSpaceType, move_into_link_name_space, move_into_thread_name_spaces,
};

use crate::{Exec as _, Scratch, daemon, with_private_mounts};

/// The namespace's first process, which reaps the orphans.
const INIT: &str = "mount -t proc proc /proc; echo mounted; while :; do sleep 1000 & wait; done";

impl Scratch {
    /// Runs `work` with a new PID namespace, which every command that it starts joins, and whose
    /// processes end with it. It combines with [`Scratch::isolated`] and [`Scratch::with_clients`].
    ///
    /// `/proc` is the namespace's, for `work` too. [`crate::Background::pid`] and
    /// [`crate::Cgroup::pids`] still give the machine's pids, which are good for signals only.
    pub fn in_pid_namespace<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        with_private_mounts(|| {
            let mut unshare = self.command_as(0, "unshare");
            let mut init = unshare.args(["--pid", "--kill-child", "bash", "-ec", INIT]).start();
            init.wait_for_output("mounted");
            let outcome = work();
            daemon::stop_listener(&self.socket());
            outcome
        })
    }
}

/// Whether `/proc` is that of a namespace from [`Scratch::in_pid_namespace`], where the test has no
/// entry. Threads inherit this with their mounts.
pub(crate) fn is_in_use() -> bool {
    !Path::new("/proc/self").exists()
}

/// Starts `command` in the PID namespace that `/proc` shows.
pub(crate) fn spawn(command: &mut Command) -> io::Result<Child> {
    if !is_in_use() {
        return command.spawn();
    }
    let own = pidfd_open(getpid(), PidfdFlags::empty())?;
    move_into_link_name_space(File::open("/proc/1/ns/pid")?.as_fd(), None)?;
    let child = command.spawn();
    // Until it is back, this thread cannot start another.
    move_into_thread_name_spaces(own.as_fd(), ThreadNameSpaceType::PROCESS_ID)?;
    child
}
