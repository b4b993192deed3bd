//! Stops offenders and restores protected files, where nothing could prevent a change.
//!
//! A responder keeps a `baseline` of the guarded files. `notify` tells it that one has changed, and
//! the correlator tells it which changes were the session's. The `worker` compares the two: what the
//! session was forbidden is undone by `restore`, and everything else becomes the new baseline.

mod baseline;
mod file_state;
mod files;
mod notify;
mod processes;
mod quarantine;
mod restore;
mod saved;
mod setup;
mod worker;

use std::sync::mpsc;
use std::thread;

use anyhow::Context as _;

use crate::correlator::Action;
pub(crate) use setup::{Report, Setup};
use worker::{Message, Worker};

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
