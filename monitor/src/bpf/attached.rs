//! The links of the attached programs.
//!
//! The kernel detaches a program when its link's last reference goes: at once if that is a descriptor, and
//! later, in a worker, if it is a pin. Until then it refuses to attach a hook's program again. From Linux 6.10
//! it accepts a tracepoint's, and runs it twice.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context as _, Result};

use super::link::Link;
use super::pins::Pins;
use super::programs::{NEW_CGROUPS, Programs, TRACEPOINTS};

/// How long to wait for the kernel to detach a program. Each hook takes it a grace period, one after another.
const DETACH_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Attached {
    tracepoints: Vec<Link>,
    hooks: Vec<Link>,
    /// The programs that have ever been attached.
    before: HashSet<&'static str>,
}

impl Attached {
    pub(super) fn is_empty(&self) -> bool {
        self.tracepoints.is_empty() && self.hooks.is_empty()
    }

    /// Attaches a program, and pins it if there are `pins`.
    pub(super) fn add(
        &mut self,
        programs: &mut Programs,
        name: &'static str,
        pins: Option<&Pins>,
    ) -> Result<()> {
        let mut link = match programs.attach(name) {
            Err(error) if is_in_use(&error) && self.before.contains(name) => {
                attach_once_detached(programs, name)?
            }
            link => link?,
        };
        self.before.insert(name);
        if let Some(pins) = pins {
            link = pins.pin(name, |at| link.pin(at))?;
        }
        let is_tracepoint = TRACEPOINTS.contains(&name) || name == NEW_CGROUPS;
        if is_tracepoint { &mut self.tracepoints } else { &mut self.hooks }.push(link);
        Ok(())
    }

    /// Leaves the slow hooks to the kernel's worker, but not the tracepoints, which must not run twice.
    pub(super) fn detach(&mut self, pins: &Pins) -> Result<()> {
        self.hooks.clear();
        let unpinned = pins.remove_own();
        self.tracepoints.clear();
        unpinned
    }
}

fn attach_once_detached(programs: &mut Programs, name: &str) -> Result<Link> {
    tracing::info!("waiting for the kernel to detach the program {name}");
    let start = Instant::now();
    loop {
        thread::sleep(RETRY_INTERVAL);
        match programs.attach(name) {
            Err(error) if is_in_use(&error) && start.elapsed() < DETACH_TIMEOUT => {}
            Err(error) if is_in_use(&error) => {
                return Err(error).context(format!(
                    "the program {name} is still attached for an earlier session: end any process \
                     that holds its link, or restart the daemon"
                ));
            }
            link => return link,
        }
    }
}

/// A hook gives `EBUSY`, and a tracepoint `EEXIST`.
fn is_in_use(error: &anyhow::Error) -> bool {
    let kind = error.root_cause().downcast_ref().map(io::Error::kind);
    matches!(kind, Some(io::ErrorKind::ResourceBusy | io::ErrorKind::AlreadyExists))
}
