//! Time-limited openings in the policy.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::sys::BytePath;

/// Leave to change some paths until a deadline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grant {
    /// What it can open.
    pub kind: GrantKind,
    /// The absolute globs that it opens.
    pub paths: Vec<BytePath>,
    /// When it ends.
    pub until: Timestamp,
}

/// The two kinds of grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GrantKind {
    /// The workflow's: opens protected paths.
    Sentinel,
    /// The user's: opens protected, locked and outside paths.
    Unlock,
}

/// A grant that was given or taken back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GrantChange {
    /// Which of the two.
    pub event: GrantEvent,
    /// The grant.
    #[serde(flatten)]
    pub grant: Grant,
    /// The user who asked.
    pub uid: u32,
}

/// What happened to a grant. Expiry is not recorded: `until` says when it comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum GrantEvent {
    /// It was given.
    Opened,
    /// It was taken back.
    Closed,
}
