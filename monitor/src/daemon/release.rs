//! `daemon --release`: letting go of all that a stopped daemon left in force.

use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context as _, Result};

use super::claim::Claim;
use super::process;
use super::saved::{self, SavedSession, SavedSessions};
use super::sessions::Stranded;
use super::sessions::restart::{last_records, left_behind};
use crate::bpf::Kernel;
use crate::config::HostConfig;
use crate::protocol::Connection;
use crate::storage::Store;
use crate::sys::Instance;
use crate::sys::cgroup::Cgroup;

const MAX_REMOVE_RETRIES: usize = 100;
/// How long the programs may run on, and stop processes, after their pins have gone.
const DETACH_TIME: Duration = Duration::from_millis(500);

/// The sessions' processes run on, unwatched. Returns the number of sessions.
pub(crate) fn release(instance: &Instance) -> Result<usize> {
    process::start_log(tracing::Level::WARN);
    let _claim = Claim::take(instance)?
        .context("the daemon is running: stop it first, with `systemctl stop agentwatch`")?;
    let saved_sessions = SavedSessions::open(instance)?;
    let sessions = left_behind(&saved_sessions)?;
    let config = HostConfig::load(instance).unwrap_or_default();
    match Kernel::load(instance, &config.layers) {
        Ok(mut kernel) => {
            let (mut holds, _) = kernel.take_holds()?;
            kernel.take_over()?;
            if holds.has_earlier() {
                thread::sleep(DETACH_TIME);
                holds.release_all();
            }
        }
        // Where the programs cannot load, none were left.
        Err(_) if sessions.is_empty() => {}
        Err(error) => return Err(error),
    }
    for frozen in saved_sessions
        .with_file("frozen")
        .iter()
        .filter_map(|id| Stranded::load(&saved_sessions, id))
    {
        frozen.thaw(&saved_sessions);
        if frozen.start.pid.is_some()
            && frozen.exists()
            && sessions.iter().all(|it| it.info.id != frozen.id)
        {
            dissolve(&frozen.cgroup)?;
        }
    }
    let mut records = Vec::new();
    for SavedSession { info, .. } in sessions.iter().rev() {
        if !info.in_place() && info.boot == saved::boot() {
            dissolve(&info.cgroup).with_context(|| format!("cannot remove {}", info.cgroup.dir))?;
        }
        records.extend(last_records(&saved_sessions, info));
        saved_sessions.forget(&info.id);
    }
    // A service manager may be listening on it.
    if matches!(Connection::open(instance), Ok(None)) {
        let _ = fs::remove_file(instance.socket());
    }
    if !records.is_empty() {
        let stored = Store::open(&instance.state_dir(), config.retention)
            .and_then(|mut s| s.append(&records));
        if let Err(error) = stored {
            tracing::warn!("cannot record that the sessions were released: {error:#}");
        }
    }
    Ok(sessions.len())
}

/// Moves the processes out of `cgroup` and removes it. They may fork, or take a moment to go, while
/// they are being moved.
fn dissolve(cgroup: &Cgroup) -> io::Result<()> {
    let mut retries = 0;
    loop {
        match cgroup.evacuate().and_then(|()| cgroup.remove()) {
            Err(_) if retries < MAX_REMOVE_RETRIES => retries += 1,
            outcome => return outcome,
        }
    }
}
