//! Looks at files as a session sees them, with its owner's rights, and never for long.

use std::fs::File;
use std::os::fd::{AsFd as _, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::mounts::{self, Mount};
use crate::owner::Owner;
use crate::record::Name;

/// An answer that takes longer than this comes from a slow filesystem, not from a busy machine.
const QUICK: Duration = Duration::from_millis(10);
/// Slow answers get one part in so many of the engine's time, which all sessions share,
const SHARE: u32 = 10;
/// after a start of one part of this.
const CREDIT: Duration = Duration::from_secs(20);

type Job = Box<dyn FnOnce(BorrowedFd<'_>) + Send>;

/// The mounts by which a session's paths are named.
pub struct Namespace {
    root: OwnedFd,
    /// Keeps the mounts alive after the process that they were taken from.
    _held: File,
    pub(super) mounts: Vec<Mount>,
    /// The ids of those that only give guarded files a second name.
    pub(super) aliases: Vec<u64>,
}

impl Namespace {
    /// That of a process, or the daemon's own, as it is now.
    pub(super) fn of(pid: Option<u32>, guarded: &[Name]) -> Result<Self> {
        let process = pid.map_or("self".into(), |pid| pid.to_string());
        let open = || -> std::io::Result<_> {
            let (flags, mounts) = (OFlags::PATH | OFlags::CLOEXEC, mounts::of(&process)?);
            Ok(Self {
                root: rustix::fs::open(format!("/proc/{process}/root"), flags, Mode::empty())?,
                _held: File::open(format!("/proc/{process}/ns/mnt"))?,
                aliases: mounts::aliases(&mounts, guarded),
                mounts,
            })
        };
        open().with_context(|| format!("cannot look at the mounts of process {process}"))
    }

    pub(super) fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}

/// A session's namespace, and a thread that may hang on its files in the engine's stead.
pub struct View {
    pub namespace: Arc<Namespace>,
    owner: Owner,
    worker: Option<Sender<Job>>,
    busy: Arc<AtomicBool>,
    /// Until when the session is paying for slow answers.
    in_debt_until: Instant,
}

impl View {
    pub fn new(namespace: Arc<Namespace>, owner: Owner) -> Self {
        Self { namespace, owner, worker: None, busy: Arc::default(), in_debt_until: Instant::now() }
    }

    /// Runs `job` on the root directory as the owner. Gives `None` if it takes longer than
    /// `patience`, and at once while an earlier job still hangs or too many have been slow.
    pub fn ask<T: Send + 'static>(
        &mut self,
        patience: Duration,
        job: impl FnOnce(BorrowedFd<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        if self.worker.is_none() {
            let (jobs, queue) = mpsc::channel::<Job>();
            let (namespace, owner) = (self.namespace.clone(), self.owner.clone());
            let work =
                move || owner.with_rights(|| queue.iter().for_each(|job| job(namespace.root())));
            thread::Builder::new().name("view".into()).spawn(work).ok()?;
            self.worker = Some(jobs);
        }
        let asked = Instant::now();
        if self.in_debt_until > asked + CREDIT || self.busy.swap(true, Ordering::SeqCst) {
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
        let answer = answer.recv_timeout(patience).ok();
        self.in_debt_until =
            self.in_debt_until.max(asked) + asked.elapsed().saturating_sub(QUICK) * SHARE;
        answer
    }
}

/// A handle on the file or link at a true path beneath `root`. No link is followed on the way.
pub fn locate(root: BorrowedFd<'_>, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    rustix::fs::openat2(root, path, flags, Mode::empty(), resolve)
}
