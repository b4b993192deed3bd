//! What `doctor` found, as text, as JSON and against `--require`.

use std::fmt;

use serde::Serialize;

use super::canary::CanaryChange;
use super::canary_run::{ChangeCoverage, Coverage};
use super::versions::InstalledClient;
use crate::cli::view::words;
use crate::policies::Requirement;
use crate::records::{Bootstrap, ManagedHooks, VERSION};
use crate::sys::{BytePath, printable};

/// Whether something works, and what shows that.
#[derive(Default, Serialize)]
pub(crate) struct Check {
    pub ok: bool,
    detail: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Layers {
    pub gate: Check,
    pub tracepoints: Check,
    pub landlock: Check,
    pub bpf_lsm: Check,
    pub bpf_override: Check,
}

#[derive(Default, Serialize)]
pub(crate) struct DoctorReport {
    v: u32,
    r#type: &'static str,
    /// The project in the working directory.
    pub root: Option<BytePath>,
    pub daemon: Check,
    pub layers: Layers,
    /// Why the kernel can skip the checks of `bpf-override`, if it can.
    pub skippable: Option<String>,
    /// What keeps a client from running the hook when it starts here, a sentence each.
    pub hook_problems: Vec<String>,
    pub(super) clients: Vec<InstalledClient>,
    changes: Vec<ChangeCoverage>,
    /// The project's open bootstrap windows.
    pub bootstrap: Vec<Bootstrap>,
    /// The project's git hooks that no layer refuses, since only their contents can tell.
    pub compared_hooks: Vec<ManagedHooks>,
    pub advice: Vec<String>,
}

impl Check {
    pub(crate) fn yes(detail: impl Into<String>) -> Self {
        Self { ok: true, detail: detail.into() }
    }

    pub(crate) fn no(detail: impl Into<String>) -> Self {
        Self { ok: false, detail: detail.into() }
    }

    pub(crate) fn of(result: anyhow::Result<String>) -> Self {
        result.map_or_else(|error| Self::no(format!("{error:#}")), Self::yes)
    }
}

impl DoctorReport {
    pub(crate) fn new(changes: Vec<ChangeCoverage>) -> Self {
        Self { v: VERSION, r#type: "doctor", changes, ..Self::default() }
    }

    /// How the machine falls short of `requirement`, if it does.
    pub(crate) fn unmet(&self, requirement: Requirement) -> Option<String> {
        let (name, check) = match requirement {
            Requirement::Prevented => return self.weaker_than(Coverage::Prevented),
            Requirement::Detected => return self.weaker_than(Coverage::Detected),
            Requirement::Gate => ("gate", &self.layers.gate),
            Requirement::Tracepoints => ("tracepoints", &self.layers.tracepoints),
            Requirement::Landlock => ("landlock", &self.layers.landlock),
            Requirement::BpfLsm => ("bpf-lsm", &self.layers.bpf_lsm),
            Requirement::BpfOverride => ("bpf-override", &self.layers.bpf_override),
            Requirement::Daemon => ("daemon", &self.daemon),
        };
        (!check.ok).then(|| format!("missing: {name} ({})", check.detail))
    }

    fn weaker_than(&self, least: Coverage) -> Option<String> {
        // Only the checks see io_uring, and they refuse what they see.
        let counts = |it: &&ChangeCoverage| {
            least == Coverage::Prevented || it.op != CanaryChange::IoUring.name()
        };
        let weak =
            self.changes.iter().filter(counts).filter(|it| it.outside.min(it.protected) < least);
        let ops: Vec<_> = weak.map(|it| it.op).collect();
        (!ops.is_empty()).then(|| format!("not {}: {}", least.name(), ops.join(", ")))
    }
}

impl fmt::Display for DoctorReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Layers { gate, tracepoints, landlock, bpf_lsm, bpf_override } = &self.layers;
        let checks = [
            ("daemon", &self.daemon),
            ("gate", gate),
            ("tracepoints", tracepoints),
            ("landlock", landlock),
            ("bpf-lsm", bpf_lsm),
            ("bpf-override", bpf_override),
        ];
        for (name, Check { ok, detail }) in checks {
            let answer = if *ok { "yes" } else { "no" };
            writeln!(f, "{name:<13}{answer:<5}{}", printable(detail.as_bytes()))?;
        }
        if !self.clients.is_empty() {
            writeln!(f)?;
        }
        self.clients.iter().try_for_each(|client| writeln!(f, "{client}"))?;
        self.hook_problems.iter().try_for_each(|problem| writeln!(f, "\n{problem}"))?;
        writeln!(f, "\n{:<13}{:<13}protected file", "change", "outside")?;
        for ChangeCoverage { op, outside, protected, restored } in &self.changes {
            let restored = if *restored { ", put back" } else { "" };
            writeln!(f, "{op:<13}{:<13}{}{restored}", outside.name(), protected.name())?;
        }
        if let Some(why) = &self.skippable {
            writeln!(
                f,
                "\nThese refusals are not certain: {why}, so under load it may skip a check. A \
                 change that gets through is recorded, and a protected file is put back. `run` adds \
                 Landlock where the client can live with it, and each skip is reported as a loss."
            )?;
        }
        for Bootstrap { manifest, paths, until, .. } in &self.bootstrap {
            writeln!(f, "\nThe bootstrap window of {manifest} is open until {until:.0}, for:")?;
            paths.iter().try_for_each(|path| writeln!(f, "  {path}"))?;
        }
        if !self.compared_hooks.is_empty() {
            writeln!(
                f,
                "\nA tool that you have set up writes these git hooks, so no layer refuses a write to \
                 them. Each is compared afterwards, and put back unless it is that tool's own:"
            )?;
        }
        for ManagedHooks { manager, globs } in &self.compared_hooks {
            globs.iter().try_for_each(|glob| writeln!(f, "  {}: {glob}", words::label(manager)))?;
        }
        if !self.advice.is_empty() {
            writeln!(f, "\nTo get more:")?;
        }
        self.advice.iter().try_for_each(|line| writeln!(f, "- {line}"))
    }
}
