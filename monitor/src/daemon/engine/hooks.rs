//! What the engine does for a hook.

use tokio::sync::oneshot;

use super::Engine;
use crate::records::{Body, Call, Opening, Record, SessionId};
use crate::sys::budget::Budget;

/// What came of a hook's message in one session.
pub(crate) struct Heard {
    pub is_believed: bool,
    /// Answers once the restores that are under way have finished.
    pub restored: Option<oneshot::Receiver<()>>,
    /// What to tell the agent, unless there are restores to wait for.
    pub feedback: Option<String>,
    /// The files that the call's git may write.
    pub opened: Vec<Opening>,
}

impl Engine {
    /// Takes a hook's message for each of `sessions`.
    pub(crate) fn hook(&mut self, sessions: &[SessionId], body: &Body) -> Vec<Heard> {
        let now = self.now;
        let heard = Vec::from_iter(sessions.iter().map(|id| {
            let is_believed = self.correlators.feed(Record::new(now, id.clone(), body.clone()));
            let restored = self.correlators.take_offended(id).map(|responder| {
                let (done, settled) = oneshot::channel();
                responder.settle(Box::new(|| _ = done.send(())));
                settled
            });
            let feedback = match body {
                Body::CallEnd(end) if is_believed && restored.is_none() => {
                    self.feedback(id, &end.call)
                }
                _ => None,
            };
            Heard { is_believed, restored, feedback, opened: self.correlators.take_opened(id) }
        }));
        self.mark_processes();
        heard
    }

    /// What to tell the agent now that `call` has ended.
    pub(crate) fn feedback(&mut self, id: &SessionId, call: &str) -> Option<String> {
        self.correlators.step(id, |correlator, _| correlator.feedback(call))?
    }

    /// Answers once the marks that the sessions of `uid` have made so far are written.
    pub(crate) fn write_marks(&mut self, uid: u32) -> oneshot::Receiver<()> {
        self.hand_on();
        self.recorder.after(&Budget::of(uid), |_| ())
    }

    /// Tells each of `sessions` of a call that was announced outside every session.
    pub(crate) fn announced_elsewhere(&mut self, sessions: &[SessionId], call: &Call) {
        let now = self.now;
        for id in sessions {
            self.correlators.step(id, |it, out| it.announced_elsewhere(now, call, out));
        }
    }
}
