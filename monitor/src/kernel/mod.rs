//! Loads the kernel programs, tells them about sessions, and turns their events into records.
#![allow(unused_variables, missing_docs)]

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::Arc;

use crate::instance::Instance;
use crate::owner::Owner;
use crate::policy::Table;
use crate::record::{Name, ProcessId, Record, SessionId};

/// What the kernel does about a forbidden change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    /// Only records it.
    Record,
    /// Kills the process, unless it is a client or spared, as the call returns.
    Kill,
    /// Refuses it. Needs [`Kernel::lsm`].
    Refuse,
}

/// A session, as the kernel programs need to know it.
pub struct Watch<'a> {
    pub session: SessionId,
    /// The directory of its cgroup. One inside another session's makes it nested: both then get its
    /// records, and both tables apply.
    pub cgroup: &'a Path,
    /// A process whose mount namespace gives the session's paths; the daemon's own if `None`.
    pub view: Option<u32>,
    pub owner: Owner,
    pub stance: Stance,
    pub table: Arc<Table>,
    /// The existing guarded files, so that other hard links to them are known.
    pub guarded: &'a [Name],
}

/// What a process is to its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A client: each child starts a branch, it may save its settings, and it is never killed.
    Client,
    /// Never killed.
    Spared,
}

/// The loaded programs. They are attached only while there is a session. Its descriptor is readable
/// when [`Kernel::drain`] has something.
pub struct Kernel;

impl Kernel {
    /// Fails with the cause and the fix when there is no privilege or no BTF.
    pub fn load(instance: &Instance) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// `Ok` if BPF LSM programs loaded and refused a canary write; otherwise why not.
    pub fn lsm(&self) -> Result<(), &str> {
        unimplemented!()
    }

    /// Starts watching. While a session exists its programs are pinned where that is possible, so
    /// dropping the `Kernel`, or `kill -9`, leaves them refusing.
    pub fn add(&mut self, watch: Watch<'_>) -> anyhow::Result<()> {
        unimplemented!()
    }

    /// Swaps in the table of a session whose grants changed.
    pub fn set_table(&mut self, session: &str, table: Arc<Table>) -> anyhow::Result<()> {
        unimplemented!()
    }

    pub fn mark(&mut self, process: ProcessId, role: Role) -> anyhow::Result<()> {
        unimplemented!()
    }

    /// Stops watching. Drain first.
    pub fn remove(&mut self, session: &str) -> anyhow::Result<()> {
        unimplemented!()
    }

    /// Detaches what an earlier daemon left pinned. Call it once the surviving sessions are added.
    pub fn take_over(&mut self) -> anyhow::Result<()> {
        unimplemented!()
    }

    /// Hands over, in order, every write, process and loss record up to this moment. It ends even
    /// while writers go on, and returns the number of records.
    pub fn drain(&mut self, sink: &mut dyn FnMut(Record)) -> usize {
        unimplemented!()
    }
}

impl AsFd for Kernel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        unimplemented!()
    }
}

/// Where the cgroup v2 hierarchy is mounted; fails with the cause and the fix.
pub fn cgroup_mount() -> anyhow::Result<std::path::PathBuf> {
    unimplemented!()
}
