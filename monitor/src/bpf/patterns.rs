//! Tells the programs which new cgroups must wait for their sessions.

use std::path::Path;

use anyhow::Result;

use super::holds::{AWAITED_PIN, HELD_PIN, Holds, Wakeups};
use super::programs::NEW_CGROUPS;
use super::{Kernel, maps};
use crate::sys::cgroup;

impl Kernel {
    /// Call it once, and before [`Self::take_over`].
    pub(crate) fn take_holds(&mut self) -> Result<(Holds, Wakeups)> {
        let awaited = [self.maps.awaited.try_clone()?]
            .into_iter()
            .chain(self.usable_earlier_maps(AWAITED_PIN))
            .collect();
        let held = [self.maps.held.try_clone()?]
            .into_iter()
            .chain(self.usable_earlier_maps(HELD_PIN))
            .collect();
        Ok((Holds { awaited, held }, Wakeups(maps::take(&mut self.programs.ebpf, "WAKEUPS")?)))
    }

    /// From now on, each new cgroup that matches one of `patterns` beneath `mount` waits for its session.
    pub(crate) fn set_patterns(&mut self, mount: &Path, patterns: &[String]) -> Result<()> {
        if !patterns.is_empty() {
            self.programs.load_for_watches()?;
        }
        self.maps.set_patterns(cgroup::id(mount)?, patterns)?;
        self.has_patterns = !patterns.is_empty();
        if !self.has_patterns || self.sees_new_cgroups {
            return Ok(());
        }

        self.attach()?;
        self.attached.add(&mut self.programs, NEW_CGROUPS, Some(&self.pins))?;
        self.sees_new_cgroups = true;
        self.pins.pin(AWAITED_PIN, |at| self.maps.awaited.pin(at))?;
        self.pins.pin(HELD_PIN, |at| self.maps.held.pin(at))
    }
}
