//! Stops offenders and puts protected files back, where nothing could prevent a change.
#![allow(unused_variables, missing_docs)]

use std::sync::Arc;

use jiff::Timestamp;

use crate::correlate::Action;
use crate::instance::Instance;
use crate::owner::Owner;
use crate::policy::Rules;
use crate::record::{Name, Record, SessionId};

/// What a responder found or did.
pub enum Report {
    /// A `response` record, to be fed to the session's correlator.
    Record(Record),
    /// The client's save of this settings file changed its hook entries.
    HooksChanged(Name),
}

/// What a responder needs to know.
pub struct Setup {
    pub instance: Instance,
    pub session: SessionId,
    pub owner: Owner,
    pub rules: Arc<Rules>,
    /// The session's cgroup directory: only processes inside it are ever signalled.
    pub cgroup: Name,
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
pub struct Responder;

impl Responder {
    /// Takes the baseline. Blocks on the owner's files: call it off the engine's thread.
    pub fn start(setup: Setup) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// Takes `Stop`, `Guarded` and `Gap`.
    pub fn act(&self, action: Action) {
        unimplemented!()
    }

    /// Calls `done`, on the responder's thread, once all that was asked so far is finished and reported.
    pub fn settle(&self, done: Box<dyn FnOnce() + Send>) {
        let _ = Timestamp::UNIX_EPOCH;
        unimplemented!()
    }
}
