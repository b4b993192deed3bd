//! `agentwatch watch`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use rustix::process::geteuid;

use super::launch::{SessionArgs, existing_root, working_directory};
use crate::launcher::daemon_client::DaemonClient;
use crate::launcher::signals::Signals;
use crate::launcher::summary::say;
use crate::policies::default_root;
use crate::protocol::Started;
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::printable;
use crate::sys::{BytePath, Instance, ProcessRoot};

/// How often to check that the cgroup still exists, and that the session has not been stopped.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cgroup's directory, or its name as /proc/PID/cgroup shows it
    #[arg(long, value_name = "PATH")]
    cgroup: PathBuf,
    #[command(flatten)]
    options: SessionArgs,
}

pub(crate) fn main(Args { cgroup, options }: Args) -> Result<ExitCode> {
    ensure!(geteuid().is_root(), "only root can watch a cgroup: use `sudo agentwatch watch`");
    let cgroup = find(&cgroup)?;
    let root = match &options.root {
        Some(root) => root_as_seen(&cgroup, root)?,
        None => default_root(&working_directory()?)?,
    };
    let prepare = options.request(options.spec(root, Vec::new())?, None, Some(cgroup.dir.clone()));
    let (mut daemon, prepared) =
        DaemonClient::open(&Instance::from_env(), &prepare)?.context("no daemon")?;
    let events = options.events_file()?;
    let signals = Signals::take(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP])?;
    let Started { session, layers, notes, .. } = daemon.start(None)?;
    notes.iter().for_each(|note| say(printable(note.as_bytes())));
    let known = options.announce(&session, &prepared, layers, false);
    while signals.next().is_none() && cgroup.exists() && !daemon.has_ended(&session) {
        daemon.sleep(&signals, Some(POLL_INTERVAL));
    }
    let conclusion = options.conclude(daemon, &session, known, events);
    Ok(if conclusion.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn find(path: &Path) -> Result<Cgroup> {
    let beneath = cgroup::mount()?.join(path.strip_prefix("/").unwrap_or(path));
    Cgroup::open(path).or_else(|error| Cgroup::open(&beneath).map_err(|_| error))
}

/// The root, which may exist only in the mount namespace of the cgroup's processes.
fn root_as_seen(cgroup: &Cgroup, root: &Path) -> Result<BytePath> {
    existing_root(root).or_else(|error| {
        let seen_by = |pid| ProcessRoot::of(Some(pid)).is_ok_and(|theirs| theirs.has_dir(root));
        let seen = root.is_absolute() && cgroup.processes().into_iter().min().is_some_and(seen_by);
        if seen { Ok(root.components().collect::<PathBuf>().into()) } else { Err(error) }
    })
}
