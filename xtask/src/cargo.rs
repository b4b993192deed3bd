//! What xtask asks of cargo.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use crate::process::{Checked as _, step};
use crate::processor::{CROSS_COMPILER, Processor};
use crate::{system, toolchain};

/// The flag that makes cargo say what it built.
pub const MESSAGES: &str = "--message-format=json-render-diagnostics";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Dev,
    /// Lightly optimised, for the end-to-end tests.
    EndToEnd,
    /// Fully optimised, as it is shipped.
    Release,
}

impl Profile {
    /// Its name in `Cargo.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::EndToEnd => "e2e",
            Self::Release => "release",
        }
    }
}

/// A build of `agentwatch`.
#[derive(Clone)]
pub struct Binary {
    pub path: PathBuf,
    pub profile: Profile,
    pub processor: Processor,
}

/// A test harness that cargo built.
pub struct TestBinary {
    /// The name of its cargo target.
    pub name: String,
    pub path: PathBuf,
    /// The working directory that `cargo test` would give it.
    pub package_dir: PathBuf,
    /// Whether it tests a library or program from inside, and is not in a `tests` folder.
    pub is_unit: bool,
}

impl TestBinary {
    /// How many of its tests these arguments select, ignored ones included.
    pub fn count(&self, args: &[&str]) -> Result<usize> {
        let list = Command::new(&self.path).arg("--list").args(args).text()?;
        Ok(list.lines().filter(|line| line.ends_with(": test")).count())
    }
}

/// Every test and program of the workspace, in the dev profile.
pub struct TestBuild {
    pub tests: Vec<TestBinary>,
    pub agentwatch: Binary,
    /// The program that writes the man pages.
    pub manuals: PathBuf,
    /// The helper that makes raw system calls for tests.
    pub syscall: PathBuf,
}

/// Whether cargo set this variable to describe xtask's own package. Build scripts watch some of
/// these, so passing them on would rebuild what a plain `cargo build` had just built.
pub fn describes_xtask(name: &OsStr) -> bool {
    [&b"CARGO_PKG_"[..], b"CARGO_MANIFEST_"].iter().any(|p| name.as_encoded_bytes().starts_with(p))
}

pub fn command(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand).current_dir(crate::workspace());
    for (name, _) in env::vars_os().filter(|(name, _)| describes_xtask(name)) {
        command.env_remove(name);
    }
    command
}

/// A cargo command for every crate but the kernel programs. Commands that select the same crates
/// get the same features, and so share one build of the dependencies.
pub fn for_host_crates(subcommand: &str) -> Command {
    let mut command = command(subcommand);
    command.args(["--workspace", "--exclude=monitor-ebpf"]);
    command.arg("--features=agentwatch-tests/guest-tests");
    command
}

/// A cargo command that builds for `processor`.
pub fn command_for(processor: Processor, subcommand: &str) -> Result<Command> {
    let mut cargo = command(subcommand);
    if processor == Processor::NATIVE {
        return Ok(cargo);
    }
    ensure!(processor == Processor::Arm64, "only a machine with x86-64 builds for x86-64");
    system::install(&[
        ("gcc-aarch64-linux-gnu", CROSS_COMPILER),
        ("libc6-dev-arm64-cross", "/usr/aarch64-linux-gnu/lib/libc.a"),
    ])?;
    // From source, like `core` for the kernel programs, so that rustup need not reach its server.
    toolchain::build_library(&mut cargo, "aarch64-unknown-linux-gnu", "std,panic_unwind,test")?;
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", CROSS_COMPILER);
    // Build scripts see `RUSTC_BOOTSTRAP`, so the two builds would undo each other's.
    cargo.env("CARGO_TARGET_DIR", target_dir()?.join("arm64"));
    Ok(cargo)
}

/// Builds a statically linked `agentwatch`.
pub fn build(profile: Profile) -> Result<Binary> {
    build_for(Processor::NATIVE, profile)
}

pub fn build_for(processor: Processor, profile: Profile) -> Result<Binary> {
    toolchain::ensure()?;
    step(&format!("Building agentwatch for {}", processor.debian_name()));
    let mut build = command_for(processor, "rustc")?;
    build.args(["--package=agentwatch", "--bin=agentwatch", MESSAGES, "--profile", profile.name()]);
    // Loading shared libraries would be a third of the time of a hook call.
    build.args(["--", "-Ctarget-feature=+crt-static"]);
    Ok(Binary { path: program(&artifacts(&mut build)?, "agentwatch")?, profile, processor })
}

/// Builds the tests and the programs that they run in one command, so that none can be stale.
pub fn build_tests() -> Result<TestBuild> {
    toolchain::ensure()?;
    step("Building the tests");
    let built = artifacts(for_host_crates("build").args(["--bins", "--tests", MESSAGES]))?;
    let (path, processor) = (program(&built, "agentwatch")?, Processor::NATIVE);
    Ok(TestBuild {
        tests: test_binaries(&built),
        agentwatch: Binary { path, profile: Profile::Dev, processor },
        manuals: program(&built, "xtask-manuals")?,
        syscall: program(&built, "syscall")?,
    })
}

/// The test harnesses among what cargo built.
pub fn test_binaries(built: &[Value]) -> Vec<TestBinary> {
    let test_binary = |artifact: &Value| {
        Some(TestBinary {
            name: artifact["target"]["name"].as_str()?.into(),
            path: artifact["executable"].as_str()?.into(),
            package_dir: Path::new(artifact["manifest_path"].as_str()?).parent()?.into(),
            is_unit: artifact["target"]["kind"][0] != "test",
        })
    };
    let harnesses = built.iter().filter(|artifact| artifact["profile"]["test"] == true);
    let mut tests = Vec::from_iter(harnesses.filter_map(test_binary));
    tests.sort_by(|a, b| a.name.cmp(&b.name));
    tests
}

/// Runs a cargo command that builds with [`MESSAGES`], and returns its message for each executable.
pub fn artifacts(build: &mut Command) -> Result<Vec<Value>> {
    let text = build.text()?;
    let messages = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    Ok(messages.filter(|message| message["executable"].is_string()).collect())
}

/// The path of the program or benchmark called `name`, and not of its unit tests.
pub fn program(artifacts: &[Value], name: &str) -> Result<PathBuf> {
    let is_program =
        |it: &&Value| it["profile"]["test"] != true || it["target"]["kind"][0] == "bench";
    let found = artifacts.iter().filter(is_program).find(|it| it["target"]["name"] == name);
    let path = found.and_then(|it| it["executable"].as_str());
    Ok(path.with_context(|| format!("cargo built no {name}"))?.into())
}

/// The directory for everything that is built.
pub fn target_dir() -> Result<PathBuf> {
    let text = command("metadata").args(["--no-deps", "--format-version=1"]).text()?;
    let metadata: Value = serde_json::from_str(&text)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target directory")?.into())
}
