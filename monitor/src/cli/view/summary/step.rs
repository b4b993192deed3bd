//! One tool call in a summary, with its changes.

use jiff::Timestamp;

use super::net::NetChange;
use crate::cli::view::words;
use crate::records::{Call, CallId, Decision, Verdict};

/// A tool call, or the writes of one verdict that have none.
pub(super) struct Step {
    pub(super) time: Timestamp,
    pub(super) by: Result<CallId, Verdict>,
    /// Absent if there is no call, or its record is gone.
    pub(super) call: Option<Box<Call>>,
    pub(super) writes: u64,
    /// Some write's path or call is in doubt.
    pub(super) uncertain: bool,
    /// It handed work to a service outside the session.
    pub(super) not_followed: bool,
    /// Sorted by effect and then by path.
    pub(super) changes: Vec<NetChange>,
}

impl Step {
    pub(super) fn id(&self) -> Option<String> {
        let agent = self.call.as_ref().and_then(|call| call.agent.as_deref());
        self.by.as_ref().ok().map(|id| words::call_id(id, agent))
    }

    pub(super) fn is_denied(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.decision == Decision::Deny)
    }

    /// Whether a report lists this step.
    pub(super) fn is_reported(&self) -> bool {
        self.is_denied() || self.not_followed || !self.changes.is_empty()
    }
}
