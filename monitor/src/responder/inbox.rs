//! What waits for a responder. Its thread may hang on the user's files, so this is bounded in bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use crate::correlator::{Action, Made};
use crate::policies::Table;
use crate::records::{Grant, Op};
use crate::sys::BytePath;
use crate::sys::budget::{Budget, Charge, Part, Resource, weigh};

pub(super) enum Message {
    Act(Action),
    /// Another session has changed this path without a grant.
    ChangedByOther(BytePath, Op),
    /// The session's grants, and its rules compiled with them.
    Grants(Vec<Grant>, Arc<Table>),
    /// inotify has something.
    Changed,
    Settle(Box<dyn FnOnce() + Send>),
    Quit,
}

/// The sending end.
#[derive(Clone)]
pub(super) struct Outbox {
    /// With no charge, the message stands for some that were dropped.
    sender: Sender<(Message, Option<Charge>)>,
    budget: Arc<Budget>,
    has_dropped: Arc<AtomicBool>,
}

pub(super) struct Inbox {
    receiver: Receiver<(Message, Option<Charge>)>,
    has_dropped: Arc<AtomicBool>,
    /// That of the messages that were received since [`Self::release`].
    taken: Charge,
}

pub(super) fn channel(budget: Arc<Budget>) -> (Outbox, Inbox) {
    let ((sender, receiver), has_dropped) = (mpsc::channel(), Arc::<AtomicBool>::default());
    let inbox = Inbox {
        receiver,
        has_dropped: has_dropped.clone(),
        taken: budget.open(Resource::Activity),
    };
    (Outbox { sender, budget, has_dropped }, inbox)
}

impl Outbox {
    /// Where there is no room for a change, the responder hears of a gap, and compares every file.
    pub(super) fn send(&self, message: Message) {
        let mut memory = self.budget.open(Resource::Activity);
        let mut fits = |bytes, part| memory.add_within(size_of::<Message>() + bytes, part);
        let length = |path: &BytePath| path.as_bytes().len();
        let is_kept = match &message {
            Message::Act(Action::Guarded(it)) => {
                fits(length(&it.path) + it.other.as_ref().map_or(0, length), Part::Most)
            }
            Message::Act(Action::Moved(it)) => {
                fits(size_of_val(&*it.write) + length(&it.write.path) + length(&it.to), Part::Most)
            }
            Message::Act(Action::Expect(_, openings)) => fits(weigh(openings), Part::Most),
            Message::Act(
                Action::Strayed(path, _) | Action::Made(Made::Pack(path) | Made::Pushed(path)),
            )
            | Message::ChangedByOther(path, _) => fits(length(path), Part::Most),
            Message::Act(Action::Stop { processes, .. }) => {
                fits(size_of_val(&processes[..]), Part::All)
            }
            Message::Act(_) | Message::Settle(_) => fits(0, Part::All),
            // A table is paid for, and inotify wakes it once for each look.
            Message::Grants(..) | Message::Changed | Message::Quit => true,
        };
        let unsent = match is_kept {
            true => self.sender.send((message, Some(memory))).err().map(|error| error.0.0),
            false => Some(message),
        };
        if let Some(Message::Settle(done)) = unsent {
            done();
        } else if !is_kept && !self.has_dropped.swap(true, Ordering::SeqCst) {
            let _ = self.sender.send((Message::Act(Action::Gap), None));
        }
    }
}

impl Inbox {
    /// `None` if nothing came in time.
    pub(super) fn receive(&mut self, timeout: Duration) -> Option<Message> {
        let (message, memory) = match self.receiver.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => return Some(Message::Quit),
            received => received.ok()?,
        };
        match memory {
            Some(memory) => self.taken.force(self.taken.amount() + memory.amount()),
            None => self.has_dropped.store(false, Ordering::SeqCst),
        }
        Some(message)
    }

    /// Gives back the memory of the messages that have been dealt with.
    pub(super) fn release(&mut self) {
        self.taken.force(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_for_a_stuck_responder_is_bounded_and_ends_in_one_gap() {
        let (outbox, mut inbox) = channel(Budget::of(61_003));
        let path = BytePath::from(&*"x".repeat(4000));
        (0..100_000).for_each(|_| outbox.send(Message::ChangedByOther(path.clone(), Op::Open)));
        let all = Vec::from_iter(std::iter::from_fn(|| inbox.receive(Duration::ZERO)));
        assert!((10_000..13_000).contains(&all.len()), "{}", all.len());
        let gaps = all.iter().position(|it| matches!(it, Message::Act(Action::Gap)));
        assert_eq!(gaps, Some(all.len() - 1));
    }
}
