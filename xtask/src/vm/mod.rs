//! Tests in qemu guests, whose kernels have BPF LSM and where installing a service harms nobody.

mod guest;
mod image;

use std::path::Path;

use anyhow::{Result, ensure};

pub use self::guest::{Boot, Guest, Init, Kernel};
use crate::cargo::{self, Executable, Profile};
use crate::process::step;
use crate::{dist, toolchain};

/// The options of `cargo xtask vm`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Boot with BPF LSM inactive
    #[arg(long)]
    no_lsm: bool,
    /// Test the unoptimised binary, which builds faster
    #[arg(long)]
    debug: bool,
    /// Run only this file of tests/tests, whatever its name; can be repeated
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Run a bash script in place of the tests, with agentwatch on its PATH
    #[arg(long, value_name = "SCRIPT", conflicts_with_all = ["tests", "filter"])]
    exec: Option<String>,
    /// Run the script under systemd, with the packages in /packages and nothing installed
    #[arg(long, requires = "exec")]
    systemd: bool,
    /// Arguments for each test binary, such as part of a test's name
    #[arg(last = true)]
    filter: Vec<String>,
}

/// Whether a test file must not run on the host.
pub fn only_there(test: &str) -> bool {
    test == "lsm" || init_for(test) == Init::Systemd
}

fn init_for(test: &str) -> Init {
    if test == "systemd" { Init::Systemd } else { Init::Shell }
}

/// Gets qemu, the kernels and the root file system.
pub fn setup() -> Result<()> {
    image::ensure().map(drop)
}

/// Runs the chosen tests on the chosen kernels.
pub fn main(args: &Args) -> Result<()> {
    let profile = if args.debug { Profile::Dev } else { Profile::Release };
    if let Some(script) = &args.exec {
        let init = if args.systemd { Init::Systemd } else { Init::Shell };
        let guest = guest_with_agentwatch(init, profile)?;
        return guest.run(&args.boots(init), script)?.into_iter().try_for_each(|it| it.map(drop));
    }
    let programs = build_tests(args)?;
    let mut failures = Vec::new();
    let mut passed = 0;
    for init in [Init::Shell, Init::Systemd] {
        let tests = programs.iter().filter(|it| it.is_test && init_for(&it.name) == init);
        let tests: Vec<_> = tests.collect();
        if tests.is_empty() {
            continue;
        }
        let guest = guest_with_agentwatch(init, profile)?;
        let helpers = programs.iter().filter(|it| !it.is_test && it.name != "agentwatch");
        for program in helpers.chain(tests.iter().copied()) {
            // Tests know their helpers by the paths at which cargo built them.
            guest.add(&program.path, &program.path)?;
        }
        for outcome in guest.run(&args.boots(init), &script(&tests, &args.filter))? {
            match outcome {
                Ok(count) => passed += count,
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    ensure!(passed > 0, "no test ran");
    step(&format!("{passed} tests passed in the guests"));
    Ok(())
}

impl Args {
    /// The service's tests hold with BPF LSM and without, so its two boots differ in that as well.
    fn boots(&self, init: Init) -> Vec<Boot> {
        let boot = move |kernel| {
            let without = self.no_lsm || (init == Init::Systemd && kernel == Kernel::V6_12);
            Boot { kernel, init, bpf_lsm: !without }
        };
        let chosen = |kernel: &Kernel| self.kernel.is_none_or(|only| only == *kernel);
        [Kernel::V6_1, Kernel::V6_12].into_iter().filter(chosen).map(boot).collect()
    }
}

/// A guest that has the bare binary or, under systemd, the packages to install.
fn guest_with_agentwatch(init: Init, profile: Profile) -> Result<Guest> {
    let guest = Guest::new()?;
    if init == Init::Systemd {
        let packages = dist::build(profile)?;
        guest.add(&packages.deb, Path::new("/packages/agentwatch.deb"))?;
        guest.add(&packages.tarball, Path::new("/packages/agentwatch.tar.gz"))?;
    } else {
        guest.add(&cargo::build(profile)?, Path::new("/usr/local/bin/agentwatch"))?;
    }
    Ok(guest)
}

/// Builds the test binaries and their helpers.
fn build_tests(args: &Args) -> Result<Vec<Executable>> {
    let mut names = args.tests.clone();
    if names.is_empty() {
        names = cargo::integration_tests()?;
        names.retain(|name| name == "kernel" || only_there(name));
    }
    toolchain::ensure()?;
    step("Building the guests' tests");
    let mut build = cargo::command("test");
    build
        .args(["--no-run", cargo::MESSAGES])
        .args(names.iter().map(|name| format!("--test={name}")));
    let mut programs = cargo::executables(&mut build)?;
    programs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(programs)
}

/// A script that runs every test binary, and fails if any did.
fn script(tests: &[&Executable], filter: &[String]) -> String {
    let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
    let filter = filter.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
    let run = |test: &&Executable| {
        let (name, path) = (&test.name, quote(&test.path.to_string_lossy()));
        format!("echo '     Running {name}'\n{path} --color=never {filter} || status=1\n")
    };
    let ci = if std::env::var_os("CI").is_some() { "export CI=1\n" } else { "" };
    format!("{ci}status=0\n{}exit $status\n", tests.iter().map(run).collect::<String>())
}
