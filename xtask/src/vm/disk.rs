//! The disks that give a guest the agent clients and Node.js, or the real tools.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{Checked as _, search_path, step};
use crate::{cache, clients, tools};

/// A guest mounts it at `/clients`, which is then its `XDG_CACHE_HOME`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    Clients,
    Tools,
}

impl Disk {
    /// Also that of the test binary that needs it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clients => "clients",
            Self::Tools => "tools",
        }
    }

    /// Returns the disk's file.
    pub fn ensure(self) -> Result<PathBuf> {
        let (installed, size) = match self {
            Self::Clients => (clients::install()?, "4G"),
            Self::Tools => (tools::install()?, "8G"),
        };
        let (name, recipe) = (self.name(), fs::read_to_string(installed.join("recipe"))?);
        let image = format!("{name}.img");
        let dir = cache::ensure(&format!("guest-{name}"), &recipe, |dir: &Path| {
            step(&format!("Making the guests' disk of {name}"));
            let files = dir.join("files");
            fs::create_dir_all(files.join("agentwatch"))?;
            let mut copy = Command::new("cp");
            copy.arg("-al")
                .arg(installed.join("."))
                .arg(files.join("agentwatch").join(name))
                .run()?;
            if self == Self::Clients {
                clients::copy_node(&files.join("node"))?;
            }
            let mut mkfs = Command::new("mkfs.ext4");
            mkfs.args(["-q", "-O", "^has_journal", "-d", "files", &image, size]);
            mkfs.current_dir(dir).env("PATH", search_path()).run()?;
            Ok(fs::remove_dir_all(files)?)
        })?;
        Ok(dir.join(image))
    }
}
