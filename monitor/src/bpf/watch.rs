//! What the daemon gathers about a session before the kernel programs can watch it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use monitor_common::maps::EnforcementMode;
use tokio::sync::Notify;

use super::hard_links::HardLinks;
use super::lookup_thread::LookupThread;
use super::namespace::Namespace;
use super::processes::{self, Reading};
use crate::policies::Table;
use crate::records::{Helper, SessionId};
use crate::sys::budget::Budget;
use crate::sys::{BytePath, Owner, cgroup};

/// How long to wait for a process's arguments. Reading them blocks while its memory is locked.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// A session, as the kernel programs need to know it.
pub(crate) struct Watch<'a> {
    /// Its name in records.
    pub session: SessionId,
    /// The directory of its cgroup. One inside another session's makes it nested: both then get its
    /// records, and both tables apply.
    pub cgroup: &'a Path,
    pub mounts: SessionMounts,
    /// What to do about a forbidden change.
    pub enforcement: EnforcementMode,
    /// What is forbidden.
    pub table: Arc<Table>,
    /// The keys by which the programs know a client's helpers.
    pub helpers: &'a [(u32, Helper)],
    /// Told of a hard link that the search at the end of its grant may have come too early for.
    pub late_link: Arc<Notify>,
}

/// A session's mounts, and the hard links of its guarded files.
pub(crate) struct SessionMounts {
    pub(super) lookups: LookupThread,
    pub(super) links: HardLinks,
    /// Its processes. One may write as the record begins, and be gone before it can be read then.
    pub(super) earlier: Vec<Reading>,
}

impl SessionMounts {
    /// Looks at the existing `guarded` files, which may hang. Paths are resolved in the `outer`
    /// mount namespace, or else in that of the process with the pid `root_pid`, or else in the daemon's
    /// own.
    pub(crate) fn survey(
        outer: Option<Arc<Namespace>>,
        root_pid: Option<u32>,
        owner: Owner,
        guarded: &[BytePath],
    ) -> Result<Self> {
        let namespace = outer.map_or_else(|| Namespace::of(root_pid, guarded).map(Arc::new), Ok)?;
        let budget = Budget::of(owner.uid);
        let links = owner.with_rights(|| HardLinks::find(&namespace, guarded, &budget))??;
        Ok(Self { lookups: LookupThread::new(namespace, owner), links, earlier: Vec::new() })
    }

    /// Reads the processes that are in the `cgroup` already, which may hang too.
    pub(crate) fn read_processes(&mut self, cgroup: &Path) {
        self.earlier =
            processes::read_all(cgroup::processes(cgroup), &mut self.lookups, READ_TIMEOUT);
    }
}
