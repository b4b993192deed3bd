//! `cargo xtask test`: the quick run and the full run.

mod host;
pub mod setup;

use std::thread;

use anyhow::{Result, ensure};

use self::host::{Host, Selection};
use crate::cargo::{self, Profile};
use crate::process::{Checked as _, join, step};
use crate::{lint, toolchain, vm};

/// The options of `cargo xtask test`.
#[derive(clap::Args)]
pub struct Args {
    /// Leave out the guests
    #[arg(long)]
    native: bool,
    /// Test the dev build, and leave out the linters, doc tests, slow tests and guests
    #[arg(long)]
    quick: bool,
    /// With --quick, run the slow tests too
    #[arg(long, requires = "quick")]
    slow: bool,
    /// Test the release build, which takes longer to make
    #[arg(long, conflicts_with = "quick")]
    release: bool,
    /// Run the guests under KVM instead of emulating them
    #[arg(long, conflicts_with_all = ["native", "quick"])]
    kvm: bool,
    /// With --quick, run only the tests whose `module::name` contains this
    #[arg(requires = "quick")]
    filter: Option<String>,
}

pub fn main(args: &Args) -> Result<()> {
    if args.quick { quick(args) } else { full(args) }
}

fn quick(args: &Args) -> Result<()> {
    if args.slow { setup::all() } else { setup::quick() }?;
    let build = cargo::build_tests()?;
    let selection = Selection { filter: args.filter.as_deref(), slow: args.slow };
    let host = Host::new(&build, &build.agentwatch.path, selection)?;
    report(&[("unit", host.unit_tests()), ("end-to-end", host.end_to_end_tests())])
}

/// Runs every stage, also after one has failed, so that one run shows all that is wrong.
fn full(args: &Args) -> Result<()> {
    toolchain::ensure()?;
    let profile = if args.release { Profile::Release } else { Profile::EndToEnd };
    // Downloads and the last crates of a build each leave a core idle, so these overlap.
    let (installed, binary, build, linted) = thread::scope(|scope| {
        let installed = scope.spawn(|| {
            setup::all()?;
            if args.native { Ok(()) } else { vm::setup() }
        });
        let binary = scope.spawn(|| cargo::build(profile));
        let (build, linted) = (cargo::build_tests(), lint::main());
        (join(installed), join(binary), build, linted)
    });
    let ((), binary, build) = (installed?, binary?, build?);

    let host = Host::new(&build, &binary.path, Selection { filter: None, slow: true })?;
    let mut results = vec![
        ("lint", linted),
        ("unit", host.unit_tests()),
        ("doc", doc_tests()),
        ("end-to-end", host.end_to_end_tests()),
    ];
    if !args.native {
        results.push(("guests", vm::run_tests(&vm::Args::shared(args.kvm), &build, &binary)));
    }
    report(&results)
}

fn doc_tests() -> Result<()> {
    step("Running the doc tests");
    cargo::for_host_crates("test").args(["--no-fail-fast", "--doc"]).run()
}

fn report(results: &[(&str, Result<()>)]) -> Result<()> {
    for (stage, result) in results {
        match result {
            Ok(()) => step(&format!("{stage}: passed")),
            Err(error) => step(&format!("{stage}: FAILED: {error:#}")),
        }
    }
    ensure!(results.iter().all(|(_, result)| result.is_ok()), "not every stage passed");
    Ok(())
}
