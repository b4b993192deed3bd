//! Reading the cgroup v2 hierarchy, and moving a process in it.

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::{FileExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, ensure};

use crate::sys::mounts;

const CGROUP2_MAGIC: u32 = 0x6367_7270;

/// Where the cgroup v2 hierarchy is mounted. On a hybrid system that is not `/sys/fs/cgroup`.
pub(crate) fn mount() -> Result<PathBuf> {
    let mounts = mounts::of("self").context("cannot list the mounts")?;
    let candidates = mounts.into_iter().filter(|mount| mount.filesystem == "cgroup2");
    candidates.map(|mount| mount.point).find(|point| is_cgroup(point)).context(
        "cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1, or run \
         `mkdir -p /run/cgroup2 && mount -t cgroup2 none /run/cgroup2` as root",
    )
}

/// Whether `path` lies in the cgroup v2 hierarchy.
pub(crate) fn is_cgroup(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type as u32 == CGROUP2_MAGIC)
}

/// The kernel's id for a cgroup.
pub(crate) fn id(directory: &Path) -> Result<u64> {
    ensure!(is_cgroup(directory), "{} is not a cgroup v2 directory", directory.display());
    Ok(directory.metadata()?.ino())
}

/// The directory, beneath `mount`, of the cgroup that `/proc/PROCESS` is in.
pub(crate) fn of_process(mount: &Path, process: impl Display) -> io::Result<PathBuf> {
    let lines = fs::read(format!("/proc/{process}/cgroup"))?;
    let path = lines.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"0::/"));
    let path = path.ok_or_else(|| io::Error::other("the process is in no v2 cgroup"))?;
    Ok(mount.join(OsStr::from_bytes(path)))
}

/// A cgroup's directory and those beneath it, parents first.
pub(crate) fn subtree(directory: &Path) -> Vec<PathBuf> {
    let mut directories = vec![directory.to_owned()];
    let mut next = 0;
    while let Some(directory) = directories.get(next) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        directories.extend(children.map(|entry| entry.path()));
        next += 1;
    }
    directories
}

/// The processes in a cgroup and in those beneath it.
pub(crate) fn processes(directory: &Path) -> Vec<u32> {
    members(directory, "cgroup.procs")
}

/// The threads in a cgroup and in those beneath it.
pub(crate) fn threads(directory: &Path) -> Vec<u32> {
    members(directory, "cgroup.threads")
}

pub(super) fn move_process(pid: u32, dir: &Path) -> io::Result<()> {
    let list = fs::File::options().write(true).open(dir.join("cgroup.procs"))?;
    list.write_all_at(pid.to_string().as_bytes(), 0)
}

fn members(directory: &Path, list: &str) -> Vec<u32> {
    let lists = subtree(directory).into_iter().flat_map(|it| fs::read_to_string(it.join(list)));
    // One in another PID namespace is listed as 0.
    let lists: String = lists.collect();
    lists.lines().filter_map(|id| id.parse().ok()).filter(|&id| id != 0).collect()
}
