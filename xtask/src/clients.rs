//! Installs the pinned agent clients, and a Node.js that they run on.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context as _, Result};

use crate::process::{Checked as _, is_installed, search_path, step};
use crate::{cache, system, workspace};

/// The oldest Node.js that Qwen Code runs on.
const NODE_VERSION: u32 = 22;

/// Returns the directory of their `node_modules`.
pub fn install() -> Result<PathBuf> {
    install_locked("clients", "the agent clients", &workspace().join("tests"))
}

/// Installs the packages of the `package-lock.json` in `source` into the cache's entry `name`.
pub fn install_locked(name: &str, what: &str, source: &Path) -> Result<PathBuf> {
    let path = path_with_node()?;
    cache::ensure(name, &fs::read_to_string(source.join("package-lock.json"))?, |dir| {
        step(&format!("Installing {what}"));
        for file in ["package.json", "package-lock.json"] {
            fs::copy(source.join(file), dir.join(file))?;
        }
        let mut npm = Command::new("npm");
        npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]);
        npm.current_dir(dir).env("PATH", path).run()
    })
}

/// A `PATH` on which Node.js is new enough, with one from conda-forge if the system's is not.
pub fn path_with_node() -> Result<OsString> {
    if has_new_node()? {
        return Ok(search_path());
    }
    let (bin, rest) = (conda_node()?.join("bin"), search_path());
    Ok(env::join_paths([bin].into_iter().chain(env::split_paths(&rest)))?)
}

/// Puts a Node.js beneath `prefix` that needs no library which a guest lacks.
pub fn copy_node(prefix: &Path) -> Result<()> {
    let own = Command::new("node").args(["--print", "process.execPath"]).text()?;
    // Node.js's own builds are one file. A distribution's has most of itself in a library.
    if has_new_node()? && !Command::new("ldd").arg(own.trim()).text()?.contains("libuv") {
        fs::create_dir_all(prefix.join("bin"))?;
        return Ok(fs::copy(own.trim(), prefix.join("bin/node")).map(drop)?);
    }
    Command::new("cp").arg("-a").arg(conda_node()?.join(".")).arg(prefix).run()
}

fn has_new_node() -> Result<bool> {
    if !is_installed("node") {
        return Ok(false);
    }
    let version = Command::new("node").arg("--version").text()?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|n| n.parse().ok());
    Ok(major >= Some(NODE_VERSION))
}

/// The prefix of a Node.js from conda-forge, which brings its own libraries.
fn conda_node() -> Result<PathBuf> {
    let package = format!("nodejs={NODE_VERSION}");
    // It would look for OpenSSL's settings in the cache, and fail where that is closed to the user.
    let args = [&package, "--relocate-prefix=/nonexistent"];
    let dir = cache::ensure("node", &args.join(" "), |dir| {
        step("Getting Node.js from conda-forge");
        system::conda(&dir.join("conda"), &args).with_context(|| {
            format!("install micromamba, or Node.js {NODE_VERSION} or later from nodejs.org")
        })
    })?;
    Ok(dir.join("conda"))
}
