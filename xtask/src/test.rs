//! The whole suite, and what it needs installed.

use std::ffi::OsString;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context as _, Result, ensure};

use crate::cargo::{self, Profile};
use crate::process::{Checked as _, search_path, step, sudo};
use crate::{cache, lint, system, toolchain, vm, workspace};

/// The oldest Node.js that Gemini CLI runs on.
const NODE_VERSION: u32 = 20;

/// Runs every stage, also after one has failed, so that one run shows all that is wrong.
pub fn main(native_only: bool) -> Result<()> {
    setup()?;
    cargo::build(Profile::Release)?;
    let mut results = vec![("lint", lint::main()), ("unit", unit()), ("end-to-end", end_to_end())];
    if !native_only {
        results.push(("guests", vm::main(&vm::Args::default())));
    }
    for (stage, result) in &results {
        match result {
            Ok(()) => step(&format!("{stage}: passed")),
            Err(error) => step(&format!("{stage}: FAILED: {error:#}")),
        }
    }
    ensure!(results.iter().all(|(_, result)| result.is_ok()), "not every stage passed");
    Ok(())
}

/// Gets what the tests on this machine need.
pub fn setup() -> Result<()> {
    let list = fs::read_to_string(workspace().join("tests/packages.txt"))?;
    let lines = list.lines().filter(|line| !line.starts_with('#'));
    let needs = lines.filter_map(|line| line.split_once(' ')).map(|(a, b)| (a, b.trim()));
    system::install(&needs.collect::<Vec<_>>())?;
    toolchain::ensure()?;
    install_clients()
}

fn unit() -> Result<()> {
    step("Running the unit tests");
    cargo::command("test").args(["--no-fail-fast", "--lib", "--bins"]).run()?;
    cargo::command("test").args(["--no-fail-fast", "--doc"]).run()
}

fn end_to_end() -> Result<()> {
    let mut test = cargo::command("test");
    test.env("AGENTWATCH_BIN", cargo::build(Profile::Release)?).env("PATH", path_with_node()?);
    step("Running the end-to-end tests");
    let names = cargo::integration_tests()?.into_iter().filter(|name| !vm::only_there(name));
    test.arg("--no-fail-fast").args(names.map(|name| format!("--test={name}")));
    // As a runner, so that the compiler does not run as root.
    let mut runner = sudo("the end-to-end tests")?;
    if !runner.is_empty() {
        runner.push(format!("PATH={}", path_with_node()?.display()));
        test.arg(format!("--config=target.'cfg(all())'.runner={}", serde_json::json!(runner)));
    }
    test.run()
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
fn path_with_node() -> Result<OsString> {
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
