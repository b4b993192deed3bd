//! How much history is kept, and for how long.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::storage::{age, size, small_size};

/// The `[history]` table of the host policy.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a [history] table")]
pub(crate) struct Limits {
    pub enabled: bool,
    /// The largest file that is copied.
    #[serde(deserialize_with = "small_size")]
    pub max_file: u64,
    /// The most that one project adds to its user's store.
    #[serde(deserialize_with = "size")]
    pub max_project: u64,
    /// The size of one user's store.
    #[serde(deserialize_with = "size")]
    pub max_user: u64,
    /// How long a session's history stays after its end.
    #[serde(deserialize_with = "age")]
    pub max_age: SignedDuration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            enabled: true,
            max_file: 64 << 20,
            max_project: 2 << 30,
            max_user: 5 << 30,
            max_age: SignedDuration::from_hours(14 * 24),
        }
    }
}

/// What keeps a file from being copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Bound {
    File,
    Project,
    User,
    Disk,
}

impl Bound {
    /// That it was reached, and what to do.
    pub(crate) fn reached(self, limits: &Limits) -> String {
        let fix = "`agentwatch history --purge` makes room";
        let full = |whose: &str, key: &str, bytes| {
            let size = in_units(bytes);
            format!(
                "{whose} history has reached {key} ({size}), so new contents get no copy: {fix}"
            )
        };
        match self {
            Self::File => {
                format!("files over max_file ({}) get no copy", in_units(limits.max_file))
            }
            Self::Project => full("this project's", "max_project", limits.max_project),
            Self::User => full("your", "max_user", limits.max_user),
            Self::Disk => format!("the disk is nearly full, so new contents get no copy: {fix}"),
        }
    }
}

/// A size as people read it.
pub(crate) fn in_units(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = format!("{:.1}", bytes as f64 / (1u64 << (10 * power)) as f64);
    let unit = ["bytes", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", number.trim_end_matches(".0"))
}
