//! `cargo xtask`: set-up, builds, tests, guests, benchmarks and packages.

mod bench;
mod cache;
mod cargo;
mod clients;
mod dist;
mod fuzz;
mod lint;
mod process;
mod processor;
mod system;
mod test;
mod toolchain;
mod tools;
mod vm;

use std::ffi::OsString;
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Parser;

use crate::cargo::Profile;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds and tests agentwatch")]
enum Task {
    /// Get the tools that build the kernel programs
    Setup {
        /// Also get what the tests need: system packages, the agent clients and the guests
        #[arg(long)]
        tests: bool,
    },
    /// Build target/release/agentwatch
    Build,
    /// Build, then watch a command
    Run {
        /// The command, or else options of `agentwatch run`, `--` and the command
        #[arg(required = true, allow_hyphen_values = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Check formatting and run the linters
    Lint,
    /// Lint, then run every test, on this machine and in the guests
    Test(test::Args),
    /// Run the kernel and systemd tests in qemu guests
    Vm(vm::Args),
    /// Measure agentwatch beside the bare machine and its peers
    Bench {
        /// Only these of: open, storm, builds, outside, idle, latency, hook, start, scale, queries,
        /// history, layers
        names: Vec<String>,
    },
    /// Fuzz the parser of requests and the compiler of globs
    Fuzz(fuzz::Args),
    /// Build the .deb, the .rpm and the tarball in target/dist, and arm64's in target/dist/arm64
    Dist {
        /// Only those for this machine
        #[arg(long)]
        native: bool,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup { tests: false } => toolchain::ensure(),
        Task::Setup { tests: true } => {
            toolchain::ensure().and_then(|()| test::setup::all()).and_then(|()| vm::setup())
        }
        Task::Build => cargo::build(Profile::Release).map(drop),
        Task::Run { command } => run(&command),
        Task::Lint => lint::main(),
        Task::Test(args) => test::main(&args),
        Task::Vm(args) => vm::main(&args),
        Task::Bench { names } => bench::main(&names),
        Task::Fuzz(args) => fuzz::main(&args),
        Task::Dist { native } => dist::main(native),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The top of the checkout.
fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

/// Becomes `agentwatch run`, which needs root for its daemon and drops it for the command.
fn run(words: &[OsString]) -> Result<()> {
    let binary = cargo::build(Profile::Release)?;
    let mut command = process::as_root("loading the kernel programs", binary.path)?;
    command.arg("run");
    if !words[0].as_encoded_bytes().starts_with(b"-") {
        command.arg("--");
    }
    // What cargo set for xtask would make a watched `cargo build` differ from a plain one.
    for (name, _) in std::env::vars_os().filter(|(name, _)| cargo::describes_xtask(name)) {
        command.env_remove(name);
    }
    Err(command.args(words).exec()).context("cannot start agentwatch")
}
