//! The ways in which a running daemon can fail to guard.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Problem {
    pub kind: ProblemKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProblemKind {
    Policy,
    Require,
    Watch,
    Session,
    Store,
    /// One that a later version knows.
    #[serde(other)]
    Other,
}

impl ProblemKind {
    pub(crate) const ALL: [Self; 5] =
        [Self::Policy, Self::Require, Self::Watch, Self::Session, Self::Store];

    /// Its name, and what anybody may know of it.
    pub(crate) const fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Policy => {
                ("policy", "the host policy does not load, so an earlier one is in force")
            }
            Self::Require => ("require", "this machine lacks what the host policy requires"),
            Self::Watch => ("watch", "a cgroup that the host policy watches has no session"),
            Self::Session => ("session", "a session is frozen, or its files are not put back"),
            Self::Store => ("store", "the store cannot be written: is the disk full?"),
            Self::Other => ("other", "see the daemon's log"),
        }
    }

    /// With nothing of any user's in it.
    pub(crate) fn in_general(self) -> Problem {
        Problem { kind: self, message: self.describe().1.into() }
    }
}
