//! The mount namespace in which a session's paths are named.

use std::fs::File;

use anyhow::{Context as _, Result};

use crate::sys::mounts::{self, Mount};
use crate::sys::{BytePath, ProcessRoot};

/// The mounts by which a session's paths are named.
pub(crate) struct Namespace {
    pub(super) root: ProcessRoot,
    /// Keeps the mounts alive after the process that they were taken from.
    _namespace: File,
    pub(super) mounts: Vec<Mount>,
    /// The ids of the mounts that only give guarded files a second path.
    pub(super) aliases: Vec<u64>,
}

impl Namespace {
    /// That of a process, or the daemon's own, as it is now.
    pub(super) fn of(pid: Option<u32>, guarded: &[BytePath]) -> Result<Self> {
        let process = pid.map_or("self".into(), |pid| pid.to_string());
        let open = || -> Result<_> {
            let mounts = mounts::of(&process)?;
            Ok(Self {
                root: ProcessRoot::of(pid)?,
                _namespace: File::open(format!("/proc/{process}/ns/mnt"))?,
                aliases: mounts::aliases(&mounts, guarded),
                mounts,
            })
        };
        open().with_context(|| format!("cannot look at the mounts of process {process}"))
    }
}
