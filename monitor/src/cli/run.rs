//! `agentwatch run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt as _;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::{Context as _, Result, bail, ensure};
use procfs::process::{FDPermissions, FDTarget, Process};
use rustix::event::{PollFd, PollFlags, poll};

use super::launch::{SessionArgs, existing_root, working_directory};
use crate::config::HostConfig;
use crate::launcher::child::{Child, shell_status};
use crate::launcher::daemon_client::DaemonClient;
use crate::launcher::landlock::{self, Fence};
use crate::launcher::preflight::{self, Preflight};
use crate::launcher::signals::{self, Signals};
use crate::launcher::sudo::Invoker;
use crate::launcher::summary::say;
use crate::policies::{Protection, SessionSpec, Writable, default_root};
use crate::protocol::{Launch, Prepared, Started};
use crate::records::{Layer, Mode, Rules};
use crate::shell::{SHELLS, quote};
use crate::sys::{BytePath, Instance, Owner, printable};

const START_DAEMON: &str = "start one with `sudo systemctl start agentwatch`, or use sudo";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    options: SessionArgs,
    /// Leave Landlock out, as a sandbox needs that the command starts out of sight
    #[arg(long)]
    no_landlock: bool,
    /// Keep history for `diff` and `undo` even with no hook, and wait for the first copy
    #[arg(long)]
    history: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let instance = Instance::from_env();
    let invoker = Invoker::find()?;
    if let Some(invoker) = &invoker {
        // SAFETY: `run` starts no thread.
        unsafe { invoker.restore_environment() };
    }
    // SAFETY: `run` starts no thread.
    unsafe { preflight::set_client_variables() };
    let owner = invoker.as_ref().map(|invoker| invoker.owner.clone());
    let outputs = inherited_outputs();
    let (spec, preflight) = owner
        .clone()
        .map_or_else(Owner::current, Ok)?
        .with_rights(|| examine(&args, outputs))??;
    let daemon = DaemonClient::open(&instance, &args.options.request(spec.clone(), owner, None))?;
    invoker.as_ref().map(Invoker::become_them).transpose()?;
    let (status, failed) = match daemon {
        Some((daemon, prepared)) => run_watched(&args, &spec, &preflight, daemon, &prepared)?,
        None => (run_unwatched(&args, &spec, &preflight, &instance)?, false),
    };
    if let Some(signal) = status.signal() {
        signals::die_of(signal);
    }
    Ok(match shell_status(status) {
        0 if failed => ExitCode::FAILURE,
        status => ExitCode::from(status as u8),
    })
}

/// The session that the command needs, and what its clients mean for it.
fn examine(args: &Args, outputs: Vec<BytePath>) -> Result<(SessionSpec, Preflight)> {
    let named_root = args.options.root.as_deref().map(existing_root).transpose()?;
    let cwd = working_directory()
        .or_else(|error| named_root.as_deref().map(Path::to_owned).ok_or(error))?;
    let starts = preflight::starts(&args.command, &cwd)?;
    let dir = preflight::project_dir(&starts, &cwd);
    let mut spec = args.options.spec(named_root.map_or_else(|| default_root(dir), Ok)?, outputs)?;
    spec.given = starts.given(&spec.root);
    if dir != cwd {
        spec.places.cwd = Some(dir.into());
    }
    let preflight = Preflight::check(&starts, &spec);
    Ok((spec, preflight))
}

/// Runs the command in a session. Returns its status, and whether `run` has a failure of its own.
fn run_watched(
    args: &Args,
    spec: &SessionSpec,
    preflight: &Preflight,
    mut daemon: DaemonClient,
    prepared: &Prepared,
) -> Result<(ExitStatus, bool)> {
    let events = args.options.events_file()?;
    let mut fence = (prepared.mode == Mode::Enforce && !prepared.refuses_all())
        .then(|| fence(args, spec, preflight, &prepared.rules, Some(prepared)))
        .transpose()?
        .flatten();
    let (signals, mut child) = fork_paused(args, fence.as_mut())?;
    let program = Path::new(&args.command[0]).file_name().unwrap_or_default();
    let Started { session, layers, history, notes } = daemon.start(Some(Launch {
        pid: child.pid(),
        command: command_line(&args.command),
        shell: SHELLS.iter().any(|shell| program == *shell),
        landlock: fence.is_some(),
        no_gate: preflight.no_gate,
        history: args.history,
    }))?;
    fence.iter_mut().for_each(Fence::follow_cgroup);
    notes.iter().for_each(|note| say(printable(note.as_bytes())));
    if args.history {
        ensure!(
            history,
            "the command is not started, since the daemon keeps no history of it: restart the daemon if it is older than this command"
        );
        daemon.wait_for_first_copy(&session, &signals)?;
    }
    let mut known = args.options.announce(&session, prepared, layers, preflight.elsewhere);
    let status = run_to_exit(&mut child, &signals, || daemon.sleep(&signals, None))?;
    drop(child);
    known.status = Some(shell_status(status));
    let conclusion = args.options.conclude(daemon, &session, known, events);
    if conclusion.survivors {
        // They may yet need the directories that the fence made for them. Its tidier waits for them.
        std::mem::forget(fence);
    }
    Ok((status, conclusion.failed))
}

/// Runs the command without a daemon, under the gate and Landlock alone.
fn run_unwatched(
    args: &Args,
    spec: &SessionSpec,
    preflight: &Preflight,
    instance: &Instance,
) -> Result<ExitStatus> {
    let (options, host) = (&args.options, HostConfig::load(instance)?.policy);
    let mode = options.mode.map_or_else(|| host.default_mode(&spec.places), Ok)?;
    let needs = [
        ("--events", options.events.is_some()),
        ("--fail-on", options.fail_on.is_some()),
        ("--history", args.history),
        ("audit mode", mode == Mode::Audit),
    ];
    if let Some((option, _)) = needs.iter().find(|(_, asked)| *asked) {
        bail!("{option} needs a daemon, and none is running; only root can {START_DAEMON}");
    }
    let rules = Rules::load(instance, &host, spec)?;
    rules.notes.iter().for_each(say);
    let mut fence = fence(args, spec, preflight, &rules, None)?;
    let has_gate = !rules.hooked.is_empty() && !preflight.no_gate;
    let layers = [has_gate.then_some(Layer::Gate), fence.as_ref().map(|_| Layer::Landlock)];
    let layers = Vec::from_iter(layers.into_iter().flatten());
    let names = Vec::from_iter(layers.iter().map(|layer| layer.title())).join(", ");
    if let Some(unmet) = host.unmet(&Protection { has_daemon: false, layers, refuses_all: false }) {
        bail!(
            "{unmet}, so the command is not started. No daemon is running: root can {START_DAEMON}"
        );
    }
    let layers = if names.is_empty() { "none" } else { &names };
    say(format_args!(
        "no daemon is running (layers: {layers}): changes are not recorded, no alerts are raised \
         and protected files are not put back. For that, root must {START_DAEMON}"
    ));
    let (signals, mut child) = fork_paused(args, fence.as_mut())?;
    run_to_exit(&mut child, &signals, || {
        _ = poll(&mut [PollFd::new(&signals, PollFlags::IN)], None)
    })
}

/// Prepares the Landlock fence, unless it is to be left out. `prepared` is the daemon's answer, if
/// there is a daemon. Its notes, or the reason why there is none, are printed even with `--quiet`.
/// Where the kernel has Landlock, a fence that cannot be built is an error.
fn fence(
    args: &Args,
    spec: &SessionSpec,
    preflight: &Preflight,
    rules: &Rules,
    prepared: Option<&Prepared>,
) -> Result<Option<Fence>> {
    let (grants, nested, otherwise) = match prepared {
        Some(it) if it.bpf_override => {
            (&it.grants[..], it.nested, "refused only by bpf-override, which can be skipped")
        }
        Some(it) => (&it.grants[..], it.nested, "only detected by agentwatch, not refused"),
        None => (&[][..], false, "neither refused nor detected by agentwatch, with no daemon"),
    };
    let needs_mounts =
        preflight.sandbox.as_ref().map(|it| format!("since {it} cannot start behind it"));
    if let Some(cause) = needs_mounts.or_else(|| args.no_landlock.then(|| "as you asked".into())) {
        say(format_args!(
            "Landlock is left out, {cause}: a write outside the allowed paths is {otherwise}"
        ));
        return Ok(None);
    }
    let mut opened = Vec::from_iter(grants.iter().flat_map(Writable::granted));
    // Only a daemon restores what is forbidden in these.
    opened.extend(rules.restored_dirs().filter(|_| prepared.is_some()));
    match Fence::prepare(rules, opened, &spec.places, &args.command, nested) {
        Ok(fence) => {
            fence.notes().iter().for_each(say);
            Ok(Some(fence))
        }
        Err(error) if landlock::is_absent() => {
            say(format_args!("{error:#}: a write outside the allowed paths is {otherwise}"));
            Ok(None)
        }
        Err(error) => bail!(
            "cannot build the Landlock fence, so the command is not started: {error:#}. With \
             `--no-landlock`, a write outside the allowed paths is {otherwise}"
        ),
    }
}

/// Forks the command's process, which waits for [`run_to_exit`] before it executes the command.
fn fork_paused(args: &Args, fence: Option<&mut Fence>) -> Result<(Signals, Child)> {
    let signals = Signals::take_all()?;
    let (program, arguments) = args.command.split_first().context("no command")?;
    // The fork must come first: it is safe only while the process has one thread.
    let child = Child::hold(program, arguments, fence.as_deref(), &signals)?;
    if let Some(fence) = fence {
        fence.start_tidier(child.pid(), &signals).context("cannot start a process")?;
        fence.start_home_file_sync()?;
    }
    Ok((signals, child))
}

/// Lets the command run, and forwards signals to it until it exits. `sleep` waits for a signal.
fn run_to_exit(
    child: &mut Child,
    signals: &Signals,
    mut sleep: impl FnMut(),
) -> Result<ExitStatus> {
    child.release();
    loop {
        if let Some(status) =
            child.forward_signals(signals).context("cannot wait for the command")?
        {
            return Ok(status);
        }
        sleep();
    }
}

/// The files and terminals that the command inherits open for writing.
fn inherited_outputs() -> Vec<BytePath> {
    let descriptors = Process::myself().and_then(|process| process.fd()).into_iter().flatten();
    let writable = descriptors.flatten().filter(|fd| fd.mode().contains(FDPermissions::WRITE));
    let named = writable.filter(|fd| matches!(fd.target, FDTarget::Path(_)));
    // The link is read again for its exact bytes.
    let paths = named.filter_map(|fd| std::fs::read_link(format!("/proc/self/fd/{}", fd.fd)).ok());
    let mut outputs: Vec<_> = paths.map(BytePath::from).collect();
    outputs.sort();
    outputs.dedup();
    outputs
}

/// `words` as they could be typed to a shell.
fn command_line(words: &[OsString]) -> String {
    let quote = |word: &OsString| quote(&BytePath::from(&**word).encode());
    let mut line = words.iter().map(quote).collect::<Vec<_>>().join(" ");
    // Longer than what is recorded, so that a secret across that limit is still masked whole.
    line.truncate(line.floor_char_boundary(64 << 10));
    line
}
