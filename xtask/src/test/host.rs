//! Runs test binaries on this machine: unit tests as the user, and end-to-end tests as root.

use std::ffi::OsString;
use std::io::{self, BufRead as _, BufReader, IsTerminal as _};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, mem, thread};

use anyhow::{Context as _, Result, ensure};

use crate::cargo::{TestBinary, TestBuild};
use crate::process::{as_root, search_path, step};
use crate::{clients, vm};

#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// Part of a test's `module::name`.
    pub filter: Option<&'a str>,
    /// Whether to include those marked `#[ignore = "slow: ..."]`.
    pub slow: bool,
}

/// The test binaries that have a selected test.
pub struct Host<'a> {
    binaries: Vec<&'a TestBinary>,
    agentwatch: &'a Path,
    selection: Selection<'a>,
}

impl<'a> Host<'a> {
    /// Fails if the selection has no test.
    pub fn new(
        build: &'a TestBuild,
        agentwatch: &'a Path,
        selection: Selection<'a>,
    ) -> Result<Self> {
        let mut host = Self { binaries: Vec::new(), agentwatch, selection };
        let mut slow_left_out = 0;
        for binary in build.tests.iter().filter(|it| !vm::needs_guest(it)) {
            let args = host.filter_args(binary);
            let slow_args = [&args[..], &["--ignored"]].concat();
            let left_out = if selection.slow { 0 } else { binary.count(&slow_args)? };
            if binary.count(&args)? > left_out {
                host.binaries.push(binary);
            }
            slow_left_out += left_out;
        }
        let filter = selection.filter.unwrap_or_default();
        let found = !host.binaries.is_empty();
        ensure!(found || slow_left_out == 0, "only slow tests match {filter:?}: add --slow");
        ensure!(
            found,
            "no test on this machine matches {filter:?}; `cargo xtask vm` runs the guests'"
        );
        Ok(host)
    }

    pub fn unit_tests(&self) -> Result<()> {
        self.run_each(true, |binary| Ok(Command::new(&binary.path)))
    }

    /// Runs the integration tests of every package.
    pub fn end_to_end_tests(&self) -> Result<()> {
        if has_bpf_lsm() {
            step(&format!("BPF LSM is active, so the {} tests are left out here", vm::WITHOUT_LSM));
        }
        let mut path = OsString::from("PATH=");
        path.push(if self.selection.slow { clients::path_with_node()? } else { search_path() });
        // These tests spend about half of their time waiting for the kernel or a timeout.
        let threads = 2 * thread::available_parallelism()?.get();
        let threads = env::var("RUST_TEST_THREADS").unwrap_or_else(|_| threads.to_string());
        self.run_each(false, |binary| {
            let mut command = as_root("the end-to-end tests", "env")?;
            command.arg(&path).arg(&binary.path).env("AGENTWATCH_BIN", self.agentwatch);
            command.env("RUST_TEST_THREADS", &threads);
            Ok(command)
        })
    }

    /// Runs every binary of one kind, also after one has failed.
    fn run_each(&self, unit: bool, command: impl Fn(&TestBinary) -> Result<Command>) -> Result<()> {
        let (mut failed, mut panics) = (Vec::new(), String::new());
        for binary in self.binaries.iter().filter(|it| it.is_unit == unit) {
            step(&format!("Running the tests of {}", binary.name));
            let mut command = command(binary)?;
            command.current_dir(&binary.package_dir).env("CARGO_MANIFEST_DIR", &binary.package_dir);
            command.args(self.filter_args(binary));
            command.args(self.selection.slow.then_some("--include-ignored"));
            command.args(io::stdout().is_terminal().then_some("--color=always"));
            if !passes(command, &mut panics)? {
                failed.push(binary.name.as_str());
            }
        }
        ensure!(failed.is_empty(), "tests failed in {}{panics}", failed.join(", "));
        Ok(())
    }

    fn filter_args(&self, binary: &TestBinary) -> Vec<&str> {
        let mut args = Vec::from_iter(self.selection.filter);
        if !binary.is_unit && has_bpf_lsm() {
            args.extend(["--skip", vm::WITHOUT_LSM]);
        }
        args
    }
}

/// Runs a test binary with its output shown, and adds where and why its tests panicked to `panics`.
/// They are repeated at the end of a run, since a long log is often kept only from there.
fn passes(mut command: Command, panics: &mut String) -> Result<bool> {
    let mut child = command.stdout(Stdio::piped()).spawn().context("cannot run the tests")?;
    let mut follows_panic = false;
    for line in BufReader::new(child.stdout.take().context("no pipe")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        let is_panic = line.starts_with("thread '") && line.contains(" panicked at ");
        if mem::replace(&mut follows_panic, is_panic) || is_panic {
            panics.push_str(&format!("\n    {line:.1000}"));
        }
    }
    Ok(child.wait()?.success())
}

fn has_bpf_lsm() -> bool {
    let active = fs::read_to_string("/sys/kernel/security/lsm").unwrap_or_default();
    active.trim().split(',').any(|name| name == "bpf")
}
