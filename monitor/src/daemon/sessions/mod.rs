//! The running sessions.
//!
//! [`Sessions`] starts a session or takes it over, and hands its parts to a [`RunningSession`]. From
//! then on that is its one owner: nothing else changes or removes the kernel's entry, the correlator,
//! the responder, the counters, the saved file or the cgroup.

mod frozen;
mod history;
mod members;
mod parts;
mod registry;
pub(crate) mod restart;
mod running;

pub(crate) use frozen::{Frozen, Stranded};
pub(crate) use parts::{Compiling, compile};
pub(crate) use registry::{Entrants, Sessions};
pub(crate) use restart::TakeOver;
pub(crate) use running::{RunningSession, context_line};
