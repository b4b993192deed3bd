//! `agentwatch doctor`.

mod advice;
mod attribution;
mod canary;
mod canary_run;
mod report;
mod scratch;
mod versions;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs, thread};

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use landlock::{AccessFs, Ruleset, RulesetAttr as _};

use super::output::Printer;
use super::view::words;
use crate::config::HostConfig;
use crate::hook::caller::Caller;
use crate::policies::{HostPolicy, Requirement, default_root, plain_hook_problems};
use crate::protocol::Connection;
use crate::records::{Layer, Rules};
use crate::sys::Instance;
use advice::Machine;
use canary_run::CanaryRun;
use report::{Check, DoctorReport};
use scratch::ScratchProject;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Fail unless each of these holds; alone, it means `prevented`
    #[arg(long, value_name = "WHAT", value_delimiter = ',', num_args = 0..)]
    #[arg(default_missing_value = "prevented")]
    require: Vec<Requirement>,
    /// Make the canary writes in this scratch directory
    #[arg(long, hide = true)]
    canary: Option<PathBuf>,
    /// Make only this one
    #[arg(long, hide = true, requires = "canary")]
    attempt: Option<usize>,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    match (&args.canary, args.attempt) {
        (Some(scratch), Some(index)) => return canary::try_one(scratch, index),
        (Some(scratch), None) => return canary::try_all(scratch),
        (None, _) => {}
    }
    let report = examine(&Instance::from_env())?;
    let unmet: Vec<_> = args.require.iter().filter_map(|it| report.unmet(*it)).collect();
    let mut output = Printer::new();
    if args.json {
        output.json(&report)?;
    } else {
        output.line(report.to_string().trim_end())?;
    }
    // An explicit flush exits with success on a closed pipe, so this check must come before it.
    ensure!(unmet.is_empty(), "required, but {}", unmet.join("; "));
    output.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn examine(instance: &Instance) -> anyhow::Result<DoctorReport> {
    let HostConfig { policy: host, layers: settings, .. } = HostConfig::load(instance)?;
    let project = project_rules(instance, &host);
    let mut scratch = ScratchProject::build(instance, &host)?;
    let running = Connection::open(instance)
        .map_err(anyhow::Error::from)
        .and_then(|it| it.context("none is running"))
        .map(drop);
    let watched = match &running {
        Ok(()) => Ok(()),
        Err(_) if rustix::process::geteuid().is_root() => scratch.start_daemon(&settings),
        Err(_) => Err(anyhow::anyhow!("it needs the daemon")),
    };
    scratch.is_watched = watched.is_ok();
    let (canaries, ran) = match CanaryRun::run(&scratch) {
        Ok(canaries) => (canaries, Ok(())),
        Err(error) => (CanaryRun::default(), Err(error.context("no session could be run"))),
    };
    let check_layer = |works: bool, seen: &str, otherwise: &str| {
        let failure = [&watched, &ran].into_iter().find_map(|it| it.as_ref().err());
        match failure {
            _ if works => Check::yes(seen),
            Some(error) => Check::no(format!("{error:#}")),
            None => Check::no(otherwise),
        }
    };

    let mut report = DoctorReport::new(canaries.coverages(&scratch));
    let problems = match (&project, env::current_dir()) {
        (Ok(rules), Ok(cwd)) => plain_hook_problems(&rules.hooked, &rules.root, &cwd),
        _ => Vec::new(),
    };
    report.hook_problems = problems.concat();
    let layers = &mut report.layers;
    layers.gate = Check::of(gate(&scratch, &project, &problems));
    layers.tracepoints = check_layer(
        canaries.sensor_works(&scratch),
        "recorded a canary write",
        "a canary write left no record",
    );
    layers.landlock = Check::of(landlock(&scratch).map(|()| "refused a canary write".into()));
    let (no_lsm, no_override) =
        scratch.ask_daemon().map(|it| (it.no_lsm, it.no_override)).unwrap_or_default();
    let check_refusing = |layer, why_not: Option<String>| {
        let why_not = why_not.as_deref().unwrap_or("did not refuse a canary write");
        check_layer(canaries.refuses_by(layer, &scratch), "refused a canary write", why_not)
    };
    layers.bpf_lsm = check_refusing(Layer::BpfLsm, no_lsm);
    layers.bpf_override = check_refusing(Layer::BpfOverride, no_override);
    report.skippable = canaries.skippable().map(String::from);
    report.daemon = Check::of(running.map(|()| "it watched the canaries".into()));
    if let Ok(rules) = project {
        report.compared_hooks = rules.managed_hooks;
        report.bootstrap = rules.bootstrap;
        report.bootstrap.retain(|window| window.is_open(Timestamp::now()));
        report.root = Some(rules.root);
    }
    // In a session, what a client writes as it starts would be a tool call's.
    if matches!(Caller::find(instance), Caller::Outside(_)) {
        report.clients = versions::installed();
    }
    report.advice = advise(&report, &scratch);
    Ok(report)
}

/// The rules of the project in the working directory.
fn project_rules(instance: &Instance, host: &HostPolicy) -> anyhow::Result<Rules> {
    Rules::of_plain_run(instance, host, default_root(&env::current_dir()?)?)
}

/// `problems` has, for each client that registers the gate, what keeps it from running.
fn gate(
    scratch: &ScratchProject,
    project: &anyhow::Result<Rules>,
    problems: &[Vec<String>],
) -> anyhow::Result<String> {
    let rules = match project {
        Ok(rules) => rules,
        Err(error) => bail!("{error:#}"),
    };
    ensure!(!rules.hooked.is_empty(), "no client's settings register it for {}", rules.root);
    ensure!(problems.iter().any(Vec::is_empty), "it is registered, but no client will run it here");
    ensure!(scratch.gate_refuses()?, "it is registered, but did not refuse a canary call");
    let clients: Vec<_> = rules.hooked.iter().map(words::label).collect();
    Ok(format!("registered for {}; refused a canary call", clients.join(", ")))
}

/// Tried on a thread of its own, since a session has no Landlock where another layer replaces it.
fn landlock(scratch: &ScratchProject) -> anyhow::Result<()> {
    let canary = scratch.dir.join("landlock");
    let attempt = || {
        Ruleset::default().handle_access(AccessFs::MakeReg)?.create()?.restrict_self()?;
        let refused = fs::File::create_new(&canary)
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
        ensure!(refused, "did not refuse a canary write");
        Ok(())
    };
    thread::scope(|scope| scope.spawn(attempt).join()).ok().context("the canary panicked")?
}

fn advise(report: &DoctorReport, scratch: &ScratchProject) -> Vec<String> {
    let (machine, layers) = (Machine::this(), &report.layers);
    let refuses_all = layers.bpf_lsm.ok || layers.bpf_override.ok && report.skippable.is_none();
    let mut advice = Vec::new();
    if !layers.gate.ok && report.hook_problems.is_empty() {
        advice.push("Run `agentwatch init` in a project to register the gate.".into());
    }
    if !report.daemon.ok {
        advice.push(
            "Start the daemon, so that every user's sessions are recorded: `sudo systemctl enable \
             --now agentwatch`, or `sudo agentwatch daemon`."
                .into(),
        );
    }
    if !layers.landlock.ok && !refuses_all {
        let how = machine.how_to_enable("landlock");
        advice.push(format!("Landlock would refuse writes outside the allowed set. {how}"));
    }
    // Without the sensor BPF LSM was not tried, and may well work.
    if layers.tracepoints.ok && !layers.bpf_lsm.ok {
        let how = machine.how_to_enable("bpf");
        let gain = match refuses_all {
            true => "BPF LSM is not needed here, but would hold on a kernel that preempts too.",
            false => "BPF LSM would prevent every change in the table.",
        };
        advice.push(format!("{gain} {how}"));
    }
    if !scratch.has_outside {
        advice.push(
            "The policy allows every directory that doctor can write in. To test `outside`, run \
             it as root, or in a directory of yours that is not allowed."
                .into(),
        );
    }
    advice
}
