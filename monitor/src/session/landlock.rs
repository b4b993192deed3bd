//! The Landlock fence, for machines without BPF LSM.
#![allow(unused_variables, missing_docs)]

use crate::policy::{Places, Rules};

/// A ruleset that is built and not yet in force. Dropping it tidies up the empty directories it made.
pub struct Fence;

impl Fence {
    /// Called by `run` as the owner, before it forks or while the child waits. `command` tells which
    /// client is about to start. Fails with the cause where there is no Landlock.
    pub fn prepare(
        rules: &Rules,
        places: &Places,
        command: &[std::ffi::OsString],
    ) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// The ruleset. The child sets `no_new_privs` and passes it to `landlock_restrict_self`.
    pub fn ruleset(&self) -> std::os::fd::BorrowedFd<'_> {
        unimplemented!()
    }

    /// Variables to add to the command's environment.
    pub fn environment(&self) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
        unimplemented!()
    }

    /// What the user must be told before the command starts, a line each.
    pub fn notes(&self) -> &[String] {
        unimplemented!()
    }
}
