//! What `require` in the host policy, and `doctor --require`, can ask for.

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::records::{Layer, Session};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ValueEnum)]
pub(crate) enum Requirement {
    /// Every kind of change is prevented
    #[value(alias = "prevent")]
    Prevented,
    /// Every change by a system call is detected or prevented; io_uring does not count
    #[value(alias = "detect")]
    Detected,
    Gate,
    Tracepoints,
    Landlock,
    #[value(alias = "lsm")]
    BpfLsm,
    BpfOverride,
    Daemon,
}

/// What guards a process.
pub(crate) struct Protection {
    pub has_daemon: bool,
    pub layers: Vec<Layer>,
    /// The kernel refuses every forbidden change.
    pub refuses_all: bool,
}

impl Protection {
    /// That of a process in all of these sessions.
    pub(crate) fn of<'a>(sessions: impl Iterator<Item = &'a Session> + Clone) -> Self {
        let layers = sessions.clone().flat_map(|it| it.layers.iter().copied()).collect();
        Self {
            has_daemon: true,
            layers,
            refuses_all: sessions.into_iter().any(Session::refuses_all),
        }
    }
}

impl Requirement {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let known = || Vec::from_iter(Self::value_variants().iter().map(|it| it.name())).join(", ");
        Self::from_str(text, true)
            .map_err(|_| anyhow!("`{text}` cannot be required; expected here: {}", known()))
    }

    pub(super) fn name(self) -> String {
        self.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
    }

    /// A layer that refuses more stands in for one that refuses less.
    pub(super) fn is_met_by(self, protection: &Protection) -> bool {
        let has = |layer| protection.layers.contains(&layer);
        match self {
            Self::Daemon => protection.has_daemon,
            Self::Gate => has(Layer::Gate),
            Self::Detected | Self::Tracepoints => has(Layer::Tracepoints),
            Self::Landlock => has(Layer::Landlock) || protection.refuses_all,
            Self::BpfOverride => has(Layer::BpfOverride) || has(Layer::BpfLsm),
            Self::BpfLsm => has(Layer::BpfLsm),
            Self::Prevented => protection.refuses_all,
        }
    }
}
