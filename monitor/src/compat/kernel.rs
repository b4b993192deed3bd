use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
pub use monitor_common::maps::{Role, Stance};

use super::convert::thaw;
use super::instance::Instance;
use super::owner::Owner;
use super::policy::Table;
use super::record::{Name, ProcessId, Record, SessionId};
use crate::{bpf, sys};

forward! {
    fn locate(root: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> = sys::locate_in;
}

pub struct Namespace {
    inner: Arc<bpf::Namespace>,
}

pub struct Files {
    inner: bpf::SessionMounts,
}

impl Files {
    pub fn survey(
        outer: Option<Arc<Namespace>>,
        view: Option<u32>,
        owner: Owner,
        guarded: &[Name],
    ) -> Result<Self> {
        let outer = outer.map(|outer| outer.inner.clone());
        Ok(Self { inner: bpf::SessionMounts::survey(outer, view, thaw(&owner), guarded)? })
    }
}

pub struct Watch<'a> {
    pub session: SessionId,
    pub cgroup: &'a Path,
    pub files: Files,
    pub stance: Stance,
    pub table: Arc<Table>,
}

pub struct Kernel {
    inner: bpf::Kernel,
}

impl Kernel {
    pub fn load(instance: &Instance) -> Result<Self> {
        Ok(Self { inner: bpf::Kernel::load(&instance.inner, &bpf::LayerSettings::default())? })
    }

    pub fn namespace_around(&self, cgroup: &Path) -> Option<Arc<Namespace>> {
        self.inner.namespace_around(cgroup).map(|inner| Arc::new(Namespace { inner }))
    }

    pub fn add(&mut self, watch: Watch<'_>) -> Result<()> {
        self.inner.add(bpf::Watch {
            session: watch.session,
            cgroup: watch.cgroup,
            mounts: watch.files.inner,
            enforcement: watch.stance,
            table: watch.table.0.clone(),
            helpers: &[],
            late_link: Arc::default(),
        })
    }

    pub fn set_table(&mut self, session: &str, table: Arc<Table>) -> Result<()> {
        self.inner.set_table(session, table.0.clone(), None)
    }

    pub fn mark(&mut self, process: ProcessId, role: Role) -> Result<()> {
        self.inner.mark(thaw(&process), role as u16, None)
    }

    pub fn drain(&mut self, sink: &mut dyn FnMut(Record)) -> usize {
        self.inner.drain(&mut |record| Record::freeze(record).into_iter().for_each(&mut *sink))
    }

    pub fn lsm(&self) -> Result<(), &str> {
        self.inner.mechanisms().lsm.as_ref().map(drop).map_err(String::as_str)
    }

    forward! {
        fn remove(&mut self, session: &str) -> Result<()> = inner.remove;
        fn is_idle(&self) -> bool = inner.is_idle;
        fn detach_if_idle(&mut self) -> Result<()> = inner.detach_if_idle;
        fn take_over(&mut self) -> Result<()> = inner.take_over;
    }
}

impl AsFd for Kernel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

pub mod cgroup {
    use std::fmt::Display;
    use std::io;
    use std::path::{Path, PathBuf};

    use crate::sys::cgroup;

    forward! {
        fn mount() -> anyhow::Result<PathBuf> = cgroup::mount;
        fn is_cgroup(path: &Path) -> bool = cgroup::is_cgroup;
        fn of_process(mount: &Path, process: impl Display) -> io::Result<PathBuf>
            = cgroup::of_process;
        fn subtree(directory: &Path) -> Vec<PathBuf> = cgroup::subtree;
        fn processes(directory: &Path) -> Vec<u32> = cgroup::processes;
        fn threads(directory: &Path) -> Vec<u32> = cgroup::threads;
    }
}
