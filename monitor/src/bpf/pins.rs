//! Keeps the programs attached when the daemon is gone.
//!
//! A pinned link keeps its program and that program's maps alive, so the old programs go on refusing
//! by the old tables until a new daemon has loaded and attached its own. The programs of two daemons
//! never share a map. The map of processes is pinned too, and the new daemon only reads it.

use std::fs;
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use crate::sys::Instance;

const SYSTEM_BPFFS: &str = "/sys/fs/bpf";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;

/// One instance's pins.
pub(crate) struct Pins {
    directory: PathBuf,
    /// `directory` is not on the system's bpffs, so it needs a mount of its own.
    own_mount: bool,
    /// Starts the names of this daemon's pins.
    prefix: String,
}

impl Pins {
    pub(crate) fn of(instance: &Instance) -> Self {
        let own_mount = !is_bpffs(SYSTEM_BPFFS.as_ref());
        let directory = match instance.home().and_then(|home| home.metadata().ok()) {
            _ if own_mount => instance.run_dir().join("bpf"),
            Some(home) => format!("{SYSTEM_BPFFS}/agentwatch-{}-{}", home.dev(), home.ino()).into(),
            None => format!("{SYSTEM_BPFFS}/agentwatch").into(),
        };
        Self {
            directory,
            own_mount,
            prefix: format!("{}-", jiff::Timestamp::now().as_microsecond()),
        }
    }

    /// Whether pinning takes a mount, which is worth it only for programs that refuse.
    pub(crate) fn needs_mount(&self) -> bool {
        self.own_mount
    }

    /// Has `pin_at` pin something at the path for `name`.
    pub(crate) fn pin<T>(&self, name: &str, pin_at: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let pin = || -> Result<_> {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            if !is_bpffs(&self.directory) {
                mount("bpf", &self.directory, "bpf", MountFlags::empty(), c"mode=700")?;
            }
            pin_at(&self.directory.join(format!("{}{name}", self.prefix)))
        };
        pin().with_context(|| format!("cannot pin {name} in {}", self.directory.display()))
    }

    /// The pins called `name` that earlier daemons left.
    pub(crate) fn earlier(&self, name: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let is_wanted = |pin: &str| pin.ends_with(name) && !pin.starts_with(&self.prefix);
        let wanted = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_wanted));
        wanted.map(|entry| entry.path()).collect()
    }

    pub(crate) fn remove_own(&self) -> Result<()> {
        self.remove(true)
    }

    /// Removes the pins that earlier daemons left.
    pub(crate) fn remove_earlier(&self) -> Result<()> {
        self.remove(false)
    }

    /// Removes this daemon's pins or all others, and the directory once no pin is left.
    fn remove(&self, own: bool) -> Result<()> {
        let remove = || -> io::Result<()> {
            let mut kept = false;
            for entry in fs::read_dir(&self.directory)? {
                let entry = entry?;
                // A new bpffs holds `maps.debug` and `progs.debug`, which are not pins.
                if entry.path().extension().is_some() {
                    continue;
                }
                if entry.file_name().as_encoded_bytes().starts_with(self.prefix.as_bytes()) == own {
                    fs::remove_file(entry.path())?;
                } else {
                    kept = true;
                }
            }
            if kept {
                return Ok(());
            }
            if self.own_mount {
                unmount(&self.directory, UnmountFlags::DETACH)?;
            }
            fs::remove_dir(&self.directory)
        };
        if !is_bpffs(&self.directory) {
            return Ok(());
        }
        remove().with_context(|| format!("cannot remove the pins in {}", self.directory.display()))
    }
}

fn is_bpffs(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|filesystem| filesystem.f_type as u32 == BPF_FS_MAGIC)
}
