//! Attaches the programs for the first session, and detaches them after the last.
//!
//! The kernel detaches a program when its link's last reference goes: at once if that is a descriptor, and
//! later, in a worker, if it is a pin. Until then it refuses to attach a hook's program again. From Linux 6.10
//! it accepts a tracepoint's, and runs it twice.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context as _, Result};

use super::link::Link;
use super::{Kernel, PROCESSES_PIN};

/// How long to wait for the kernel to detach a program. Each hook takes it a grace period, one after another.
const DETACH_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// The links of all the programs that a session needs, or of none.
#[derive(Default)]
pub(super) struct Attached {
    tracepoints: Vec<Link>,
    hooks: Vec<Link>,
    /// The programs that have ever been attached.
    before: HashSet<&'static str>,
}

impl Kernel {
    /// Whether the programs are attached though no session needs them.
    pub(crate) fn is_idle(&self) -> bool {
        self.sessions.by_id.is_empty() && self.is_attached() && !self.has_patterns
    }

    /// Detaches the programs, unless a session needs them.
    pub(crate) fn detach_if_idle(&mut self) -> Result<()> {
        if self.is_idle() { self.detach() } else { Ok(()) }
    }

    /// Attaches the programs that a session needs, unless they are attached.
    pub(super) fn attach(&mut self) -> Result<()> {
        if self.is_attached() {
            return Ok(());
        }
        let attached = self.attach_each();
        if attached.is_err()
            && let Err(error) = self.detach()
        {
            tracing::warn!("{error:#}");
        }
        attached
    }

    pub(super) fn attach_one(&mut self, name: &'static str, pin: bool) -> Result<()> {
        let link = match self.programs.attach(name) {
            Err(error) if is_in_use(&error) && self.attached.before.contains(name) => {
                self.attach_once_detached(name)?
            }
            link => link?,
        };
        self.attached.before.insert(name);
        let link = if pin { self.pins.pin(name, |at| link.pin(at))? } else { link };
        let Attached { tracepoints, hooks, .. } = &mut self.attached;
        if self.checks.hooks.contains(&name) { hooks } else { tracepoints }.push(link);
        Ok(())
    }

    fn is_attached(&self) -> bool {
        !self.attached.tracepoints.is_empty()
    }

    fn attach_each(&mut self) -> Result<()> {
        let pin = !self.checks.hooks.is_empty() || !self.pins.needs_mount() || self.has_patterns;
        for name in Vec::from_iter(self.checks.program_names()) {
            self.attach_one(name, pin)?;
        }
        if pin {
            self.pins.pin(PROCESSES_PIN, |at| self.maps.processes.pin(at))?;
        }
        Ok(())
    }

    fn attach_once_detached(&mut self, name: &str) -> Result<Link> {
        tracing::info!("waiting for the kernel to detach the program {name}");
        let start = Instant::now();
        loop {
            thread::sleep(RETRY_INTERVAL);
            match self.programs.attach(name) {
                Err(error) if is_in_use(&error) && start.elapsed() < DETACH_TIMEOUT => {}
                Err(error) if is_in_use(&error) => {
                    return Err(error).context(format!(
                        "the program {name} is still attached for an earlier session: end any \
                         process that holds its link, or restart the daemon"
                    ));
                }
                link => return link,
            }
        }
    }

    /// Leaves the slow hooks to the kernel's worker, but not the tracepoints, which must not run twice.
    fn detach(&mut self) -> Result<()> {
        self.attached.hooks.clear();
        let unpinned = self.pins.remove_own();
        self.attached.tracepoints.clear();
        self.sees_new_cgroups = false;
        unpinned
    }
}

/// A hook gives `EBUSY`, and a tracepoint `EEXIST`.
fn is_in_use(error: &anyhow::Error) -> bool {
    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::ResourceBusy | io::ErrorKind::AlreadyExists))
}
