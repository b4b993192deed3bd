//! Chooses how the checks run: the strongest mechanism that refuses a canary's write.

use anyhow::{Context as _, Result, anyhow};
use aya::Btf;
use monitor_common::facts::Facts;
use serde::{Deserialize, Serialize};

use super::canary;
use super::hooks::{CANARY_HOOK, HookTargets, Mechanism};
use super::layout::Description;
use super::maps::Maps;
use super::preemption::Preemption;
use super::programs::{Programs, TRACEPOINTS};

/// The `[layers]` table of the host policy.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a [layers] table")]
pub(crate) struct LayerSettings {
    #[serde(alias = "bpf-override")]
    bpf_override: bool,
}

impl Default for LayerSettings {
    fn default() -> Self {
        Self { bpf_override: true }
    }
}

/// For each mechanism, `Ok` if it is the one in use, or else why it is not.
#[derive(Clone)]
pub(crate) struct Mechanisms {
    pub lsm: Result<(), String>,
    pub overrides: Result<(), String>,
}

impl Mechanisms {
    pub(crate) fn can_refuse(&self) -> bool {
        self.lsm.is_ok() || self.overrides.is_ok()
    }
}

/// The loaded checks.
pub(crate) struct Checks {
    pub mechanisms: Mechanisms,
    /// The programs to attach.
    pub hooks: Vec<&'static str>,
    /// Only for [`Mechanism::Override`].
    pub preemption: Option<Preemption>,
}

impl Checks {
    pub(crate) fn choose(
        programs: &mut Programs,
        maps: &mut Maps,
        (kernel, btf): (Description, &Btf),
        settings: &LayerSettings,
    ) -> Self {
        let mut hooks = Vec::new();
        let mut attempt = |mechanism, targets: Result<HookTargets>| {
            let HookTargets { functions, dentry_argument } = targets?;
            maps.set_facts(Facts { dentry_argument, ..kernel.facts })?;
            let loader = programs.hook_loader(mechanism, btf)?;
            for &(hook, function) in &functions {
                programs.load_hook(&loader, hook, function)?;
                if hook == CANARY_HOOK {
                    canary::is_refused(programs, maps)?.then_some(()).context(match mechanism {
                        Mechanism::Lsm => "`bpf` is not among the kernel's active LSMs",
                        Mechanism::Override => "the kernel ignored the refusal of a canary write",
                    })?;
                }
            }
            hooks = functions.into_iter().map(|(hook, _)| hook).collect();
            anyhow::Ok(())
        };
        let lsm = attempt(Mechanism::Lsm, kernel.lsm_hooks);
        let overrides = match (&lsm, settings.bpf_override) {
            (Ok(()), _) => Err(anyhow!("not needed with BPF LSM")),
            (_, false) => Err(anyhow!("the host policy turns it off")),
            (_, true) => attempt(Mechanism::Override, kernel.override_hooks),
        };
        let preemption = overrides.is_ok().then(Preemption::find);
        let [lsm, overrides] = [lsm, overrides].map(|it| it.map_err(|error| format!("{error:#}")));
        Self { mechanisms: Mechanisms { lsm, overrides }, hooks, preemption }
    }

    /// The programs that a session needs. An LSM hook is never skipped, so that of renames can stand in for
    /// `sys_enter`, which every system call on the machine would pay for.
    pub(crate) fn program_names(&self) -> impl Iterator<Item = &'static str> {
        let is_needed = |name: &&str| *name != "sys_enter" || self.mechanisms.lsm.is_err();
        TRACEPOINTS.iter().copied().filter(is_needed).chain(self.hooks.iter().copied())
    }
}
