//! The gate: the hook that refuses a tool call which would visibly change a protected file.
//!
//! [`answer`] follows one call. The client's adapter reads the payload as an intent. The [`Gate`]
//! decides on it, by the rules of the session or of the project. The answer goes back in the
//! client's format, and the record to the daemon or the [`log`]. With `--attach`, a hook
//! outside every session first has the daemon [`attach`] its client.

mod answer;
mod attach;
pub(crate) mod caller;
mod decide;
mod elsewhere;
mod git_openings;
mod handoffs;
mod host_rules;
pub(crate) mod log;
mod own_commands;
pub(crate) mod project;
mod refusal;
mod repeats;

pub(crate) use answer::{answer, answer_attaching};
pub(crate) use decide::Gate;
pub(crate) use refusal::Refusal;
