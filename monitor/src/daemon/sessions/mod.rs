//! The running sessions.
//!
//! A [`RunningSession`] owns all that the daemon has of one. Its parts on other threads (the kernel's
//! entry, the correlator, the responder and the counters) are made, changed and removed only by it.

mod parts;
mod registry;
pub(crate) mod restart;
mod running;

pub(crate) use parts::{Compiling, Parts, compile};
pub(crate) use registry::Sessions;
pub(crate) use running::{Begin, RunningSession, context_line};
