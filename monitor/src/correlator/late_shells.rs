//! Waits for the shell of a call that has ended without one. A client may report the end of a
//! background call before its shell has started.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::calls::{KnownCall, MAX_REPORTED_ENDS};
use super::tree::SubtreeKind;

/// How long after a call's end its shell is waited for.
const GRACE: SignedDuration = SignedDuration::from_secs(10);

/// A call that has ended with no shell so far.
pub(super) struct EndedCall {
    pub known: Arc<KnownCall>,
    pub end: Timestamp,
}

impl EndedCall {
    fn due(&self) -> Timestamp {
        self.end.saturating_add(GRACE).unwrap_or(self.end)
    }
}

/// The calls that wait, oldest first.
#[derive(Default)]
pub(super) struct LateShells(VecDeque<EndedCall>);

impl LateShells {
    pub(super) fn wait_for(&mut self, call: EndedCall) {
        self.0.push_back(call);
    }

    /// A shell has started the command with this digest, whichever call it is bound to.
    pub(super) fn command_started(&mut self, digest: u64) {
        self.0.retain(|call| call.known.digest != Some(digest));
    }

    /// A tool shell or a sandbox has started. Unless its call is certain, it may be any of these.
    pub(super) fn tool_started(&mut self, kind: &SubtreeKind) {
        match kind {
            SubtreeKind::Call(binding) if binding.candidates.is_none() => {
                self.0.retain(|call| call.known.id() != binding.known.id());
            }
            _ => self.clear(),
        }
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Takes the oldest call if it has waited long enough, or if too many wait.
    pub(super) fn take_due(&mut self, now: Timestamp) -> Option<EndedCall> {
        let is_due = self.deadline()? <= now || self.0.len() > MAX_REPORTED_ENDS;
        if is_due { self.0.pop_front() } else { None }
    }

    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.0.front().map(EndedCall::due)
    }
}
