//! Restores protected files, and stops what cannot be restored, where nothing could prevent a change.
//!
//! A responder keeps a `baseline` of the guarded files. inotify tells it that one has changed, and
//! the correlator tells it which changes were a session's. The `worker` compares the two: what its
//! session was forbidden is undone by `restore`, and what no session was forbidden becomes the new
//! baseline.

mod baseline;
mod inbox;
mod processes;
mod quarantine;
mod restore;
mod saved;
mod setup;
mod worker;

use std::sync::Arc;

use anyhow::Context as _;

use crate::correlator::Action;
use crate::policies::Table;
use crate::records::{Grant, Op};
use crate::sys::{BytePath, spawn_vital};
use inbox::{Message, Outbox};
pub(crate) use setup::{Report, Setup};
use worker::Worker;

/// One session's responder. It works on its own thread, so no call here blocks but `start`.
pub(crate) struct Responder(Outbox);

impl Responder {
    /// Takes the baseline. Blocks on the owner's files: call it off the engine's thread.
    /// Also returns what the baseline lacks, a sentence each.
    pub(crate) fn start(setup: Setup) -> anyhow::Result<(Self, Vec<String>)> {
        let (sender, inbox) = inbox::channel(setup.store.budget.clone());
        let mut worker = Worker::new(setup, sender.clone(), inbox)?;
        let notes = worker.take_notes();
        spawn_vital("respond", move || worker.run())
            .context("cannot start the responder's thread")?;
        Ok((Self(sender), notes))
    }

    /// Takes every action of the session. `MarkClient` names a process that is never killed.
    pub(crate) fn act(&self, action: Action) {
        self.0.send(Message::Act(action));
    }

    /// Takes a change to one of its guarded paths that another session has made without a grant.
    pub(crate) fn changed_by_other(&self, path: BytePath, op: Op) {
        self.0.send(Message::ChangedByOther(path, op));
    }

    /// Takes the session's grants, and its rules compiled with them.
    pub(crate) fn set_grants(&self, grants: Vec<Grant>, table: Arc<Table>) {
        self.0.send(Message::Grants(grants, table));
    }

    /// Calls `done`, on the responder's thread, once all that was asked so far is finished and reported.
    pub(crate) fn settle(&self, done: Box<dyn FnOnce() + Send>) {
        self.0.send(Message::Settle(done));
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.0.send(Message::Quit);
    }
}
