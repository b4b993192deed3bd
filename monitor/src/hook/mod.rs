//! The gate: the hook that refuses a tool call which would visibly change a protected file.
//!
//! [`answer`] follows one call. The client's adapter reads the payload as an intent. The [`Gate`]
//! decides on it, by the rules of the session or of the project. The answer goes back in the
//! client's format, and the record to the daemon or the [`log`].

mod answer;
pub mod caller;
mod decide;
pub mod log;
pub mod project;

pub use answer::answer;
pub use decide::{Gate, Refusal};
