//! Stops offenders and puts protected files back, where nothing could prevent a change.
//!
//! A responder keeps a `baseline` of the guarded files. `notify` tells it that one has changed, and
//! the correlator tells it which changes were the session's. The `worker` weighs the two: what the
//! session was forbidden is undone by `restore`, and everything else becomes the new baseline.

mod baseline;
mod files;
mod node;
mod notify;
mod processes;
mod quarantine;
mod restore;
mod saved;
mod worker;

use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Context as _;

use crate::correlator::Action;
use crate::records::{Record, Rules, SessionId};
use crate::sys::{BytePath, Instance, Owner};
use worker::{Message, Worker};

/// What a responder found or did.
pub(crate) enum Report {
    /// A `response` record, to be fed to the session's correlator.
    Record(Record),
    /// The client's save of this settings file changed its hook entries.
    HooksChanged(BytePath),
}

/// What a responder needs to know.
pub(crate) struct Setup {
    /// Where baselines and the quarantine are kept.
    pub instance: Instance,
    /// The session.
    pub session: SessionId,
    /// Whose rights files are read and restored with.
    pub owner: Owner,
    /// The session's policy.
    pub rules: Arc<Rules>,
    /// The session's cgroup directory: only processes inside it are ever signalled.
    pub cgroup: BytePath,
    /// A process whose root directory gives the session's paths, for `watch`.
    pub view: Option<u32>,
    /// Stop and restore. False in audit mode and under BPF LSM, where only hook entries are checked.
    pub restore: bool,
    /// Called on the responder's thread.
    pub report: Box<dyn Fn(Report) + Send>,
    /// Blocks until every kernel event up to now has been through `correlate`, and its actions have
    /// been handed to [`Responder::act`]. Called on the responder's thread.
    pub drain: Box<dyn Fn() + Send>,
}

/// One session's responder. It works on its own thread, so no call here blocks but `start`.
pub(crate) struct Responder(mpsc::Sender<Message>);

impl Responder {
    /// Takes the baseline. Blocks on the owner's files: call it off the engine's thread.
    pub(crate) fn start(setup: Setup) -> anyhow::Result<Self> {
        let (sender, inbox) = mpsc::channel();
        let worker = Worker::new(setup, sender.clone(), inbox)?;
        thread::Builder::new()
            .name("respond".into())
            .spawn(move || worker.run())
            .context("cannot start the responder's thread")?;
        Ok(Self(sender))
    }

    /// Takes every action of the session. `MarkClient` names a process that is never killed.
    pub(crate) fn act(&self, action: Action) {
        let _ = self.0.send(Message::Act(action));
    }

    /// Calls `done`, on the responder's thread, once all that was asked so far is finished and reported.
    pub(crate) fn settle(&self, done: Box<dyn FnOnce() + Send>) {
        if let Err(mpsc::SendError(Message::Settle(done))) = self.0.send(Message::Settle(done)) {
            done();
        }
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Quit);
    }
}
