//! The gate: the hook that refuses a tool call which would visibly change a protected file.
//!
//! [`answer`] follows one call. The client's adapter reads the payload as an intent. The [`Gate`]
//! decides on it, by the rules of the session or of the project. The answer goes back in the
//! client's format, and the record to the daemon or the [`log`].

mod answer;
pub(crate) mod caller;
mod decide;
pub(crate) mod log;
pub(crate) mod project;
mod repeats;

pub(crate) use answer::answer;
pub(crate) use decide::{Gate, Refusal};
