//! Reading a live process's entries in `/proc`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read as _};
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::ffi::OsStrExt as _;

use procfs::FromRead as _;
use procfs::process::{Stat, Status};
use rustix::fs::{Mode, OFlags, open, openat, readlinkat};

use super::byte_path::BytePath;
use super::owner::with_ptrace;
use super::pidfd::ProcessId;

/// The most that is read of a process's arguments or environment.
const MAX_BYTES: u64 = 1 << 20;
/// The most ancestors that are followed.
const MAX_DEPTH: usize = 256;

/// The open directory `/proc/PID`. Reads fail once that process is gone, even if its pid is reused.
pub(crate) struct ProcessDir {
    pub id: ProcessId,
    ppid: u32,
    dir: OwnedFd,
}

impl ProcessDir {
    /// That of the process that has `pid` now.
    pub(crate) fn open(pid: u32) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let dir = open(format!("/proc/{pid}"), flags, Mode::empty())?;
        let stat = Stat::from_read(entry(&dir, "stat")?).map_err(io::Error::other)?;
        let id = ProcessId { pid, start: stat.starttime };
        Ok(Self { id, ppid: stat.ppid.cast_unsigned(), dir })
    }

    /// Whether the process still has its pid.
    pub(crate) fn exists(&self) -> bool {
        entry(&self.dir, "stat").is_ok()
    }

    /// The process and then its ancestors, as far as this PID namespace shows them.
    pub(crate) fn upwards(self) -> impl Iterator<Item = Self> {
        // A younger process has only been given the pid of a parent that exited.
        let parent =
            |child: &Self| Self::open(child.ppid).ok().filter(|it| it.id.start <= child.id.start);
        std::iter::successors(Some(self), parent).take(MAX_DEPTH)
    }

    /// Whether its real, effective and saved user are all `uid`.
    pub(crate) fn is_wholly(&self, uid: u32) -> bool {
        self.status().is_some_and(|it| [it.ruid, it.euid, it.suid] == [uid; 3])
    }

    pub(crate) fn status(&self) -> Option<Status> {
        // The process's name is in there, and need not be UTF-8.
        Status::from_read(String::from_utf8_lossy(&self.read("status").ok()?).as_bytes()).ok()
    }

    /// Where a link such as `exe`, `cwd`, `fd/1` or `ns/pid` leads.
    pub(crate) fn link(&self, name: &str) -> io::Result<BytePath> {
        Ok(with_ptrace(|| readlinkat(&self.dir, name, Vec::new()))?.as_bytes().into())
    }

    /// Whether one of its descriptors leads to `target`, such as `pipe:[123]`.
    pub(crate) fn holds(&self, target: &BytePath) -> io::Result<bool> {
        let descriptors = fs::read_dir(format!("/proc/self/fd/{}/fd", self.dir.as_raw_fd()))?;
        let mut targets = descriptors.flatten().flat_map(|entry| fs::read_link(entry.path()));
        Ok(with_ptrace(|| targets.any(|it| it == **target)))
    }

    /// Whether its descriptor `fd` is open for writing.
    fn writes_to(&self, fd: u32) -> bool {
        let link = rustix::fs::statat(
            &self.dir,
            format!("fd/{fd}"),
            rustix::fs::AtFlags::SYMLINK_NOFOLLOW,
        );
        link.is_ok_and(|link| Mode::from_raw_mode(link.st_mode).contains(Mode::WUSR))
    }

    /// The files and terminals that its standard streams write to.
    pub(crate) fn outputs(&self) -> Vec<BytePath> {
        let streams = (0..=2).filter(|&fd| self.writes_to(fd));
        let mut outputs: Vec<_> = streams.flat_map(|fd| self.link(&format!("fd/{fd}"))).collect();
        outputs.sort();
        outputs.dedup();
        outputs
    }

    /// Its arguments. This blocks while the process's memory is locked.
    pub(crate) fn arguments(&self) -> io::Result<Vec<BytePath>> {
        Ok(strings(&self.read("cmdline")?).map(BytePath::from).collect())
    }

    /// The environment that its program was started with. This can block too.
    pub(crate) fn environment(&self) -> io::Result<BTreeMap<String, OsString>> {
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
            Some((str::from_utf8(name).ok()?.to_owned(), OsStr::from_bytes(&value[1..]).into()))
        };
        Ok(strings(&self.read("environ")?).filter_map(variable).collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        with_ptrace(|| entry(&self.dir, name))?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn entry(dir: &OwnedFd, name: &str) -> io::Result<File> {
    Ok(openat(dir, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// The strings in `bytes`, which each end in a NUL.
fn strings(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|&byte| byte == 0).map(|it| it.strip_suffix(b"\0").unwrap_or(it))
}
