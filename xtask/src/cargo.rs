//! What xtask asks of cargo.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context as _, Result};
use serde_json::Value;

use crate::process::{Checked as _, step};
use crate::toolchain;

/// The flag that makes cargo say what it built.
pub const MESSAGES: &str = "--message-format=json-render-diagnostics";

/// How the binary is built.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    /// Quickly.
    Dev,
    /// As it is shipped.
    Release,
}

impl Profile {
    /// The flag that chooses it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Dev => "--profile=dev",
            Self::Release => "--release",
        }
    }
}

/// A program that cargo built.
pub struct Executable {
    /// Its target's name.
    pub name: String,
    /// Its file.
    pub path: PathBuf,
    /// Whether it is a test harness.
    pub is_test: bool,
}

/// Whether cargo set this variable to describe xtask's own package. Build scripts watch some of
/// these, so passing them on would rebuild what a plain `cargo build` had just built.
pub fn describes_xtask(name: &OsStr) -> bool {
    [&b"CARGO_PKG_"[..], b"CARGO_MANIFEST_"].iter().any(|p| name.as_encoded_bytes().starts_with(p))
}

/// A cargo command in the workspace.
pub fn command(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand).current_dir(crate::workspace());
    for (name, _) in env::vars_os().filter(|(name, _)| describes_xtask(name)) {
        command.env_remove(name);
    }
    command
}

/// Builds `agentwatch`, and returns its path.
pub fn build(profile: Profile) -> Result<PathBuf> {
    toolchain::ensure()?;
    step("Building agentwatch");
    let mut build = command(if profile == Profile::Release { "rustc" } else { "build" });
    build.args(["--bin=agentwatch", profile.flag(), MESSAGES]);
    if profile == Profile::Release {
        // Loading shared libraries would be a third of the time of a hook call.
        build.args(["--package=agentwatch", "--", "-Ctarget-feature=+crt-static"]);
    }
    Ok(executables(&mut build)?.pop().context("cargo built no agentwatch")?.path)
}

/// Runs a cargo command that builds with [`MESSAGES`], and returns the programs that it made.
pub fn executables(build: &mut Command) -> Result<Vec<Executable>> {
    let messages = build.text()?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            is_test: message["profile"]["test"] == true,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// What `cargo metadata` says of the workspace.
fn metadata() -> Result<Value> {
    let text = command("metadata").args(["--no-deps", "--format-version=1"]).text()?;
    Ok(serde_json::from_str(&text)?)
}

/// The directory for everything that is built.
pub fn target_dir() -> Result<PathBuf> {
    Ok(metadata()?["target_directory"].as_str().context("cargo names no target directory")?.into())
}

/// The names of the end-to-end test files.
pub fn integration_tests() -> Result<Vec<String>> {
    let metadata = metadata()?;
    let packages = metadata["packages"].as_array().into_iter().flatten();
    let targets = packages.filter_map(|package| package["targets"].as_array()).flatten();
    let tests = targets.filter(|target| target["kind"][0] == "test");
    Ok(tests.filter_map(|target| Some(target["name"].as_str()?.to_owned())).collect())
}
