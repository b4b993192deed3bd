//! The cgroup v2 hierarchy, by which the programs know a session.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};

use super::mounts;

const CGROUP2_MAGIC: u32 = 0x6367_7270;

/// Where the cgroup v2 hierarchy is mounted. On a hybrid system that is not `/sys/fs/cgroup`.
pub fn cgroup_mount() -> Result<PathBuf> {
    let mounts = mounts::of("self").context("cannot list the mounts")?;
    let candidates = mounts.into_iter().filter(|mount| mount.filesystem == "cgroup2");
    candidates.map(|mount| mount.point).find(|point| is_cgroup(point)).context(
        "cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1, or run \
         `mkdir -p /run/cgroup2 && mount -t cgroup2 none /run/cgroup2` as root",
    )
}

/// Whether `path` lies in the cgroup v2 hierarchy.
pub fn is_cgroup(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type as u32 == CGROUP2_MAGIC)
}

/// The kernel's id for a cgroup.
pub fn id(directory: &Path) -> Result<u64> {
    ensure!(is_cgroup(directory), "{} is not a cgroup v2 directory", directory.display());
    Ok(directory.metadata()?.ino())
}

/// The processes in a cgroup and in those beneath it.
pub fn cgroup_processes(directory: &Path) -> Vec<u32> {
    let own = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    let beneath = fs::read_dir(directory)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .flat_map(|entry| cgroup_processes(&entry.path()));
    own.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid != 0).chain(beneath).collect()
}
