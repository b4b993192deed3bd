//! The disk that gives a guest the agent clients and Node.js.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::process::{Checked as _, search_path, step};
use crate::{cache, clients};

/// Returns the disk's file. A guest mounts it at `/clients`, which is then its `XDG_CACHE_HOME`.
pub fn ensure() -> Result<PathBuf> {
    let installed = clients::install()?;
    let recipe = fs::read_to_string(installed.join("package-lock.json"))?;
    let dir = cache::ensure("guest-clients", &recipe, |dir| {
        step("Making the guests' disk of agent clients");
        let files = dir.join("files");
        fs::create_dir_all(files.join("agentwatch"))?;
        let mut copy = Command::new("cp");
        copy.arg("-a").arg(installed.join(".")).arg(files.join("agentwatch/clients")).run()?;
        clients::copy_node(&files.join("node"))?;
        let mut mkfs = Command::new("mkfs.ext4");
        mkfs.args(["-q", "-O", "^has_journal", "-d", "files", "clients.img", "2G"]);
        mkfs.current_dir(dir).env("PATH", search_path()).run()?;
        Ok(fs::remove_dir_all(files)?)
    })?;
    Ok(dir.join("clients.img"))
}
