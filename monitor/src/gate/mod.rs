//! The hook: refuses a tool call that would visibly change a protected file.
//!
//! [`hook`] follows one call. A [`client`] adapter reads the payload as an [`Intent`], with the
//! help of [`shell`]. The [`Gate`] decides on it, by the rules of the session or of the project.
//! The answer goes back in the client's envelope, and the record to the daemon or the [`log`].

pub mod caller;
pub mod client;
mod decide;
pub mod grants;
pub mod hook;
pub mod install;
mod intent;
pub mod log;
mod payload;
mod project;
pub mod shell;

pub use decide::{Gate, Refusal};
pub use intent::{Intent, change};
