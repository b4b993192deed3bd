//! Looks at files as a session sees them, with its owner's rights, and never for long.

use std::fs::File;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::mounts::{self, Mount};
use crate::owner::Owner;

type Job = Box<dyn FnOnce(BorrowedFd<'_>) + Send>;

/// A session's root directory, and a thread that may hang on its files in the engine's stead.
pub struct View {
    root: Arc<OwnedFd>,
    /// Keeps the surveyed mounts alive after the process that they were taken from.
    _namespace: File,
    owner: Owner,
    worker: Option<Sender<Job>>,
    busy: Arc<AtomicBool>,
}

impl View {
    /// The view of a process, or the daemon's own, with the mounts that it has now.
    pub fn open(pid: Option<u32>, owner: Owner) -> Result<(Self, Vec<Mount>)> {
        let process = pid.map_or("self".into(), |pid| pid.to_string());
        let open = || -> std::io::Result<_> {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let view = Self {
                root: rustix::fs::open(format!("/proc/{process}/root"), flags, Mode::empty())?
                    .into(),
                _namespace: File::open(format!("/proc/{process}/ns/mnt"))?,
                owner,
                worker: None,
                busy: Arc::default(),
            };
            Ok((view, mounts::of(&process)?))
        };
        open().with_context(|| format!("cannot look at the mounts of process {process}"))
    }

    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// Runs `job` on the root directory as the owner. Gives `None` if it takes longer than
    /// `patience`, and at once while an earlier job still hangs.
    pub fn ask<T: Send + 'static>(
        &mut self,
        patience: Duration,
        job: impl FnOnce(BorrowedFd<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        if self.worker.is_none() {
            let (jobs, queue) = mpsc::channel::<Job>();
            let (root, owner) = (self.root.clone(), self.owner.clone());
            let work = move || owner.with_rights(|| queue.iter().for_each(|job| job(root.as_fd())));
            thread::Builder::new().name("view".into()).spawn(work).ok()?;
            self.worker = Some(jobs);
        }
        if self.busy.swap(true, Ordering::SeqCst) {
            return None;
        }
        let (reply, answer) = mpsc::sync_channel(1);
        let busy = self.busy.clone();
        let job: Job = Box::new(move |root| {
            let result = job(root);
            busy.store(false, Ordering::SeqCst);
            let _ = reply.send(result);
        });
        self.worker.as_ref()?.send(job).ok()?;
        answer.recv_timeout(patience).ok()
    }
}

/// A handle on the file or link at a true path beneath `root`. No link is followed on the way.
pub fn locate(root: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(root, path, flags, Mode::empty(), resolve)
}
