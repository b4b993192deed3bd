//! Installs what the tests on this machine need: system packages and the agent clients.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context as _, Result};

use crate::process::{Checked as _, search_path, step};
use crate::{cache, system, workspace};

/// The oldest Node.js that Gemini CLI runs on.
const NODE_VERSION: u32 = 20;

/// The packages of `tests/packages.txt` that only slow tests use.
const FOR_SLOW_TESTS: &[&str] = &["chromium", "prometheus", "python3-venv"];

/// Installs all of it.
pub fn all() -> Result<()> {
    install_packages(&[])?;
    install_clients()
}

/// Installs what the tests need that are not marked as slow.
pub fn quick() -> Result<()> {
    install_packages(FOR_SLOW_TESTS)
}

fn install_packages(except: &[&str]) -> Result<()> {
    let list = fs::read_to_string(workspace().join("tests/packages.txt"))?;
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    let needs = lines.filter_map(|line| line.split_once(' ')).map(|(a, b)| (a, b.trim()));
    system::install(&Vec::from_iter(needs.filter(|(package, _)| !except.contains(package))))
}

fn install_clients() -> Result<()> {
    let tests = workspace().join("tests");
    let path = path_with_node()?;
    cache::ensure("clients", &fs::read_to_string(tests.join("package-lock.json"))?, |dir| {
        step("Installing the agent clients");
        for file in ["package.json", "package-lock.json"] {
            fs::copy(tests.join(file), dir.join(file))?;
        }
        let mut npm = Command::new("npm");
        npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"]);
        npm.current_dir(dir).env("PATH", path).run()
    })?;
    Ok(())
}

/// A `PATH` on which Node.js is new enough, with one from conda-forge if the system's is not.
pub fn path_with_node() -> Result<OsString> {
    let version = Command::new("node").arg("--version").text()?;
    let major = version.trim_start_matches('v').split('.').next().and_then(|n| n.parse().ok());
    if major >= Some(NODE_VERSION) {
        return Ok(search_path());
    }
    let package = format!("nodejs>={NODE_VERSION}");
    let dir = cache::ensure("node", &package, |dir| {
        step("Getting a newer Node.js from conda-forge");
        system::conda(&dir.join("conda"), &[&package])
            .with_context(|| format!("install Node.js {NODE_VERSION} or later, or micromamba"))
    })?;
    let rest = search_path();
    Ok(env::join_paths([dir.join("conda/bin")].into_iter().chain(env::split_paths(&rest)))?)
}
