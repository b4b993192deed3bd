//! Installs what the tests on this machine need: system packages, the agent clients and real tools.

use std::fs;

use anyhow::Result;

use crate::{clients, system, tools, workspace};

/// The packages of `tests/packages.txt` that only slow tests use.
const FOR_SLOW_TESTS: &[&str] =
    &["chromium", "iptables", "prometheus", "python3-venv", "slirp4netns"];

/// Installs what every test needs, slow ones included.
pub fn all() -> Result<()> {
    install_packages(&[])?;
    clients::install()?;
    tools::install().map(drop)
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
