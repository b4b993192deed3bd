//! cgroup v2: finding the hierarchy, and making, filling and removing one cgroup.

mod family;
mod hierarchy;

use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use rustix::fs::XattrFlags;
use rustix::io::Errno;
use rustix::process::{Signal, geteuid};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use self::hierarchy::move_process;
use super::BytePath;
use super::pidfd::Pidfd;

pub(crate) use family::Family;
pub(crate) use hierarchy::{id, is_cgroup, mount, of_process, processes, subtree, threads};

/// The name of a session's cgroup is this and the session's id.
const NAME_PREFIX: &str = "agentwatch-";
/// The extended attribute that a session's cgroup has. Its value is the version of this mark.
const MARK: &str = "user.agentwatch.session";

/// One cgroup, told apart from a later one with the same path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub dir: BytePath,
    inode: u64,
}

impl Cgroup {
    /// The existing cgroup at `dir`.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let name = BytePath::from(dir);
        let hint = "`systemd-cgls` lists the cgroups";
        let dir = dir.canonicalize().with_context(|| format!("no cgroup at {name} ({hint})"))?;
        let metadata = dir.metadata()?;
        ensure!(
            metadata.is_dir() && is_cgroup(&dir),
            "{name} is not a directory of the cgroup v2 hierarchy ({hint})"
        );
        Ok(Self { dir: dir.into(), inode: metadata.ino() })
    }

    /// Makes a session's cgroup inside `parent`, so that the parent's limits go on applying.
    pub(crate) fn create(parent: &Path, session: &str) -> Result<Self> {
        let dir = parent.join(format!("{NAME_PREFIX}{session}"));
        fs::create_dir(&dir).with_context(|| {
            let parent = BytePath::from(parent);
            format!("cannot make a cgroup in {parent}, where the daemon must be able to write")
        })?;
        let cgroup = Self::open(&dir)?;
        cgroup.mark();
        Ok(cgroup)
    }

    /// Shows a hook that gets no answer from the daemon that this is a session's cgroup.
    pub(crate) fn mark(&self) {
        if let Err(error) = rustix::fs::setxattr(&*self.dir, MARK, b"1", XattrFlags::empty()) {
            tracing::warn!("cannot mark {} as a session's: {error}", self.dir);
        }
    }

    /// The kernel's id for it.
    pub(crate) fn id(&self) -> u64 {
        self.inode
    }

    /// Whether it is still there.
    pub(crate) fn exists(&self) -> bool {
        self.dir.metadata().is_ok_and(|metadata| metadata.ino() == self.inode)
    }

    /// Moves process `pid` into it.
    pub(crate) fn admit(&self, pid: u32) -> io::Result<()> {
        move_process(pid, &self.dir)
    }

    /// The processes in it and beneath it.
    pub(crate) fn processes(&self) -> Vec<u32> {
        if self.exists() { processes(&self.dir) } else { Vec::new() }
    }

    /// Sends `signals`, in order, to process `pid` if that is in it or beneath it. `mount` is where
    /// the hierarchy is mounted. Returns whether the first was sent.
    pub(crate) fn signal(&self, mount: &Path, pid: u32, signals: &[Signal]) -> bool {
        // The descriptor comes first: if the pid is reused after that, the signals reach nobody.
        let Ok(process) = Pidfd::open(pid) else { return false };
        let is_member = of_process(mount, pid).is_ok_and(|dir| dir.starts_with(&self.dir));
        is_member
            && self.exists()
            && signals.iter().take_while(|signal| process.signal(**signal)).count() > 0
    }

    /// Kills every process in it and beneath it, even one that is being forked. Needs Linux 5.14.
    pub(crate) fn kill(&self) -> io::Result<()> {
        let file = File::options().write(true).open(self.dir.join("cgroup.kill"));
        if !self.exists() {
            return Ok(());
        }
        file?.write_all_at(b"1", 0).or_else(|error| if self.exists() { Err(error) } else { Ok(()) })
    }

    /// Has the kernel hold every process in it and beneath it still, or let them run again.
    pub(crate) fn set_frozen(&self, is_frozen: bool) -> io::Result<()> {
        if self.exists() {
            fs::write(self.dir.join("cgroup.freeze"), if is_frozen { "1" } else { "0" })
        } else {
            Ok(())
        }
    }

    /// The id of the session that its name shows, if it has a session's mark.
    pub(crate) fn session(&self) -> Option<&str> {
        rustix::fs::getxattr(&*self.dir, MARK, &mut [0; 8]).ok()?;
        self.dir.base_name().strip_prefix(NAME_PREFIX)
    }

    /// Waits until no process is in it or beneath it, or it is gone.
    pub(crate) async fn emptied(&self) -> io::Result<()> {
        let events = match File::open(self.dir.join("cgroup.events")) {
            Err(_) if !self.exists() => return Ok(()),
            events => events?,
        };
        // SAFETY: the file is owned, so it stays open and the same while it is registered.
        let events = unsafe { AsyncFd::register_with_interest(events, Interest::PRIORITY) }?;
        let mut text = [0; 128];
        while let Ok(length) = events.get_ref().read_at(&mut text, 0)
            && text[..length].starts_with(b"populated 1")
        {
            events.ready(Interest::PRIORITY).await?.clear_ready();
        }
        Ok(())
    }

    /// Moves its processes up to its parent.
    pub(crate) fn evacuate(&self) -> io::Result<()> {
        let parent = self.dir.parent().unwrap_or(&self.dir);
        self.processes().into_iter().try_for_each(|pid| match move_process(pid, parent) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            moved => moved,
        })
    }

    /// Removes it, with the empty cgroups beneath it.
    pub(crate) fn remove(&self) -> io::Result<()> {
        let dirs = if self.exists() { subtree(&self.dir) } else { Vec::new() };
        dirs.iter().rev().try_for_each(|dir| match fs::remove_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }
}

/// Whether `/proc/PROCESS` is in a session's cgroup or beneath one, whichever daemon made that.
///
/// The name is not enough: a unit can have it, and a user can make it in a delegated subtree. Where
/// the hierarchy is out of sight, as in a sandbox, the name must do.
pub(crate) fn holds_in_session(process: impl Display) -> bool {
    let Ok(path) = of_process("".as_ref(), process) else { return false };
    let has_name = |dir: &&Path| {
        let id = dir.file_name().and_then(|name| name.to_str()?.strip_prefix(NAME_PREFIX));
        id.is_some_and(|id| id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    path.ancestors().filter(has_name).any(|dir| {
        let Ok(dir) = mount().map(|mount| mount.join(dir)) else { return true };
        let is_users =
            dir.metadata().is_ok_and(|it| it.uid() != 0 && it.uid() == geteuid().as_raw());
        !is_users && rustix::fs::getxattr(&dir, MARK, &mut [0; 8]) != Err(Errno::NODATA)
    })
}
