//! `cargo xtask vm --arm64`: cross-builds the kernel tests, and runs them in an arm64 guest.

use std::path::Path;

use anyhow::{Result, ensure};

use super::guest::{Boot, Guest};
use super::script::{TESTS_DIR, script};
use crate::cargo::{self, Profile};
use crate::process::step;
use crate::processor::Processor::Arm64;

/// The test binaries.
const BINARIES: [&str; 2] = ["kernel", "lsm"];

/// What runs unless others are chosen: all that depends on the processor.
const TESTS: &[&str] =
    &["syscalls::", "matrix::on_ext4", "paths::", "accounting::", "doctor::a_user_proves"];

/// Runs the tests that `filter` chooses, or else the bash script `exec`.
pub fn run(boot: Boot, profile: Profile, filter: &[&str], exec: Option<&str>) -> Result<()> {
    let binary = cargo::build_for(Arm64, profile)?;
    step("Building the tests for arm64");
    let mut build = cargo::command_for(Arm64, "build")?;
    // In the dev profile, Rust's own library would be unoptimised too.
    build.args(["--package=agentwatch-tests", "--features=guest-tests", cargo::MESSAGES]);
    build.args(["--profile", Profile::EndToEnd.name(), "--bin=syscall"]);
    let built = cargo::artifacts(build.args(BINARIES.map(|name| format!("--test={name}"))))?;

    let guest = Guest::new(Arm64)?;
    guest.add(&binary.path, Path::new("/usr/local/bin/agentwatch"))?;
    let helper = cargo::program(&built, "syscall")?;
    guest.add(&helper, &helper)?;
    let tests = cargo::test_binaries(&built);
    for test in &tests {
        guest.add(&test.path, &Path::new(TESTS_DIR).join(&test.name))?;
    }
    if let Some(script) = exec {
        return guest.run(boot, script).map(drop);
    }
    let filter = if filter.is_empty() { TESTS } else { filter };
    let passed = guest.run(boot, &script(&Vec::from_iter(&tests), filter))?;
    ensure!(passed > 0, "no test ran");
    step(&format!("{passed} tests passed on arm64"));
    Ok(())
}
