//! `cargo xtask vm`: runs tests, or a script, in qemu guests.

mod arm64;
mod console;
mod disk;
mod guest;
mod image;
mod plan;
mod script;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, ensure};

use self::disk::Disk;
pub use self::guest::{Boot, Guest, Init, Kernel, Layer};
pub use self::plan::WITHOUT_LSM;
use self::plan::{Plan, Scope};
use self::script::{TESTS_DIR, script};
use crate::cargo::{self, Binary, Profile, TestBinary, TestBuild};
use crate::dist;
use crate::process::{join, step};
use crate::processor::Processor::X86_64;

/// The options of `cargo xtask vm`.
#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Kernel>,
    /// Boot with BPF LSM inactive and the kernel locked down, so that bpf-override refuses
    #[arg(long)]
    no_lsm: bool,
    /// The same, with preempt=full
    #[arg(long, conflicts_with = "no_lsm")]
    preempt: bool,
    /// Boot with BPF LSM inactive, and have the tests turn bpf-override off
    #[arg(long, conflicts_with_all = ["no_lsm", "preempt"])]
    landlock: bool,
    /// Test the unoptimised binary, which builds faster
    #[arg(long)]
    debug: bool,
    /// Test the release build, which takes longer to make
    #[arg(long, conflicts_with = "debug")]
    release: bool,
    /// Cross-build, and run the tests that depend on the processor in an arm64 guest: 6.12, unless another kernel is chosen
    #[arg(long, conflicts_with_all = ["debug", "kvm", "tests", "systemd", "clients", "long"])]
    arm64: bool,
    /// Use KVM and two CPUs instead of emulating one
    #[arg(long)]
    kvm: bool,
    /// Run only this test binary, such as kernel, lsm, systemd, clients or tools; can be repeated
    #[arg(long = "test", value_name = "NAME")]
    tests: Vec<String>,
    /// Run a bash script in place of the tests, with agentwatch on its PATH
    #[arg(long, value_name = "SCRIPT", conflicts_with_all = ["tests", "filter"])]
    exec: Option<String>,
    /// Run the script under systemd, with the packages in /packages and nothing installed
    #[arg(long, requires = "exec")]
    systemd: bool,
    /// Run the script with the agent clients in /clients
    #[arg(long, requires = "exec", conflicts_with = "systemd")]
    clients: bool,
    /// Run the tests of hosts that take long: ten boots, Docker, the .rpm, a user at every limit, and an upgrade from this .deb
    #[arg(long, value_name = "OLD_DEB", conflicts_with_all = ["exec", "tests"])]
    long: Option<PathBuf>,
    /// Arguments for each test binary, such as part of a test's name
    #[arg(last = true)]
    filter: Vec<String>,
    #[arg(skip)]
    shared: bool,
}

/// Whether a test binary must not run on this machine.
pub fn needs_guest(binary: &TestBinary) -> bool {
    matches!(binary.name.as_str(), "lsm" | "systemd")
}

/// Gets qemu, the kernels, the root file system and the disk of agent clients.
pub fn setup() -> Result<()> {
    image::ensure(X86_64)?;
    Disk::Clients.ensure().map(drop)
}

pub fn main(args: &Args) -> Result<()> {
    let profile = if args.release { Profile::Release } else { Profile::EndToEnd };
    if let (true, Scope::Only(layer)) = (args.arm64, args.scope()) {
        let kernel = args.kernel.unwrap_or(Kernel::V6_12);
        let boot = Boot { kernel, init: Init::Shell, layer, disk: None, kvm: false };
        let filter = Vec::from_iter(args.filter.iter().map(String::as_str));
        return arm64::run(boot, profile, &filter, args.exec.as_deref());
    }
    let build = cargo::build_tests()?;
    let binary = if args.debug { build.agentwatch.clone() } else { cargo::build(profile)? };
    let Some(script) = &args.exec else { return run_tests(args, &build, &binary) };
    let init = if args.systemd { Init::Systemd } else { Init::Shell };
    let fits = |Plan { boot, .. }: &Plan| {
        boot.init == init && boot.disk == args.clients.then_some(Disk::Clients)
    };
    let plans = args.plans().into_iter().filter(fits);
    let mut boots = Vec::from_iter(plans.map(|plan| (plan.boot, script.clone())));
    boots.sort_by_key(|(boot, _)| boot.kernel);
    boots.dedup_by_key(|(boot, _)| boot.kernel);
    run_boots(args, &build, &binary, &boots).map(drop)
}

/// Runs the chosen tests of `build` against `binary`, on the chosen kernels.
pub fn run_tests(args: &Args, build: &TestBuild, binary: &Binary) -> Result<()> {
    let end_to_end = || build.tests.iter().filter(|it| !it.is_unit);
    for name in &args.tests {
        let known = Vec::from_iter(end_to_end().map(|it| it.name.as_str()));
        ensure!(known.contains(&name.as_str()), "{name} is none of {}", known.join(", "));
    }
    let mut boots = Vec::new();
    for Plan { boot, only, skip } in args.plans() {
        let mut test_args = Vec::from_iter(args.filter.iter().map(String::as_str));
        // A test binary takes several filters as alternatives, so the user's must stand alone.
        test_args.extend(only.iter().filter(|_| args.filter.is_empty()));
        test_args.extend(skip.iter().flat_map(|tests| ["--skip", tests]));
        let mut tests = Vec::new();
        for test in end_to_end().filter(|it| args.chooses(it) && runs_in(it, boot)) {
            if test.count(&test_args)? > 0 {
                tests.push(test);
            }
        }
        if !tests.is_empty() {
            boots.push((boot, script(&tests, &test_args)));
        }
    }
    let passed = run_boots(args, build, binary, &boots)?;
    ensure!(passed > 0, "no test ran");
    step(&format!("{passed} tests passed in the guests"));
    Ok(())
}

impl Args {
    /// The guests of `cargo xtask test`.
    pub fn shared(kvm: bool) -> Self {
        Self { kvm, shared: true, ..Self::default() }
    }

    fn chooses(&self, test: &TestBinary) -> bool {
        if self.long.is_some() {
            test.name == "systemd"
        } else if self.tests.is_empty() {
            test.name == "kernel" || needs_guest(test) || (test.name == "clients" && self.shared)
        } else {
            self.tests.contains(&test.name)
        }
    }

    fn plans(&self) -> Vec<Plan> {
        let mut plans = plan::list(self.scope(), self.kvm);
        for plan in &mut plans {
            match self.long {
                Some(_) => plan.only = plan::LONG,
                None => plan.skip.extend(plan::LONG),
            }
        }
        plans.retain(|plan| self.kernel.is_none_or(|only| only == plan.boot.kernel));
        plans
    }

    fn scope(&self) -> Scope {
        match self {
            Self { no_lsm: true, .. } => Scope::Only(Layer::Override),
            Self { preempt: true, .. } => Scope::Only(Layer::PreemptedOverride),
            Self { landlock: true, .. } => Scope::Only(Layer::Landlock),
            Self { shared: true, .. } => Scope::Shared,
            _ => Scope::Only(Layer::Lsm),
        }
    }
}

fn runs_in(test: &TestBinary, boot: Boot) -> bool {
    match test.name.as_str() {
        name @ ("clients" | "tools") => boot.disk.map(Disk::name) == Some(name),
        _ if boot.disk.is_some() => false,
        "systemd" => boot.init == Init::Systemd,
        "lsm" => boot.init == Init::Shell && boot.layer != Layer::Landlock,
        _ => boot.init == Init::Shell,
    }
}

/// Runs each script in its boot, and returns how many tests passed in all.
fn run_boots(
    args: &Args,
    build: &TestBuild,
    binary: &Binary,
    boots: &[(Boot, String)],
) -> Result<u32> {
    let needs_packages = boots.iter().any(|(boot, _)| boot.init == Init::Systemd);
    let packages = needs_packages.then(|| dist::package(binary, &build.manuals)).transpose()?;
    let run = |(boot, script): &(Boot, String)| {
        let mut guest = Guest::new(X86_64)?;
        guest.may_reboot = args.long.is_some();
        args.long.iter().try_for_each(|old| guest.add(old, Path::new("/packages/old.deb")))?;
        if let (Init::Systemd, Some(packages)) = (boot.init, &packages) {
            guest.add(&packages.deb, Path::new("/packages/agentwatch.deb"))?;
            guest.add(&packages.rpm, Path::new("/packages/agentwatch.rpm"))?;
            guest.add(&packages.tarball, Path::new("/packages/agentwatch.tar.gz"))?;
        } else {
            guest.add(&binary.path, Path::new("/usr/local/bin/agentwatch"))?;
        }
        for test in build.tests.iter().filter(|it| !it.is_unit && args.chooses(it)) {
            guest.add(&test.path, &Path::new(TESTS_DIR).join(&test.name))?;
        }
        // Tests know their helper by the path at which cargo built it.
        guest.add(&build.syscall, &build.syscall)?;
        guest.run(*boot, script)
    };
    image::ensure(X86_64)?;
    let queue = Mutex::new(boots.iter());
    let next = || queue.lock().ok()?.next();
    // Guests share a core, since each often waits for its kernel to attach or detach a program.
    let at_once = 2 * thread::available_parallelism()?.get();
    let outcomes: Vec<Result<u32>> = thread::scope(|scope| {
        let work = || Vec::from_iter(std::iter::from_fn(next).map(run));
        let workers = Vec::from_iter((0..at_once).map(|_| scope.spawn(work)));
        workers.into_iter().flat_map(join).collect()
    });
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let linted = packages.iter().filter(|_| args.shared).try_for_each(dist::lint);
    let failures =
        Vec::from_iter(errors.chain(linted.as_ref().err()).map(|error| format!("{error:#}")));
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(outcomes.into_iter().flatten().sum())
}
