//! Proves that the checks are obeyed. With `bpf` missing from the kernel's active LSM list, BPF LSM
//! programs load and attach, and refuse nothing.

use std::fs::{self, File};
use std::io::{self, Write as _};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, bail};
use monitor_common::maps::{EnforcementMode, Session};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::hooks::CANARY_HOOK;
use super::maps::Maps;
use super::programs::Programs;
use crate::sys::cgroup;

/// A kernel that preempts its own code can skip the check for one write.
const TRIES: usize = 3;

/// Whether a child cannot open a file for writing in a session that allows nothing.
pub(crate) fn is_refused(programs: &mut Programs, maps: &mut Maps) -> Result<bool> {
    let name = format!("canary-{}", jiff::Timestamp::now().as_nanosecond());
    let directory = cgroup::of_process(&cgroup::mount()?, "self")?.join(name);
    fs::create_dir(&directory).context("cannot make a cgroup for the canary")?;
    let result = cgroup::id(&directory).and_then(|cgroup| {
        let enforcement = EnforcementMode::Refuse;
        maps.sessions.insert(
            cgroup,
            Session {
                outer: 0,
                epoch: 0,
                id: 0,
                slot: 0,
                table: 0,
                stances: enforcement.bit(),
                stance: enforcement as u16,
            },
        )?;
        let result = programs.attach(CANARY_HOOK).and_then(|_link| {
            let mut attempts = (0..TRIES).map(|_| write_from(&directory));
            attempts.find(|it| !matches!(it, Ok(false))).unwrap_or(Ok(false))
        });
        maps.sessions.remove(cgroup);
        result
    });
    let _ = fs::remove_dir(&directory);
    result
}

fn write_from(cgroup: &Path) -> Result<bool> {
    let mut members = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    let directory = File::open(cgroup)?;
    let mut child = Command::new("/");
    let attempt = move || {
        members.write_all(b"0").map_err(|_| Errno::SRCH)?;
        rustix::fs::openat(&directory, c"cgroup.procs", OFlags::WRONLY, Mode::empty())?;
        Err::<(), io::Error>(Errno::CANCELED.into())
    };
    // SAFETY: the closure makes only system calls, and allocates nothing. It always fails, so the
    // child never execs and its error number comes back as that of the spawn.
    let error = unsafe { child.pre_exec(attempt) }.status().err();
    match error.as_ref().and_then(Errno::from_io_error) {
        Some(Errno::ACCESS) => Ok(true),
        Some(Errno::CANCELED) => Ok(false),
        _ => bail!("the canary could not run: {error:?}"),
    }
}
