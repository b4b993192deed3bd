//! agentwatch sees every file change that a coding agent makes, ties it to a tool call, and refuses
//! or reports the ones that policy forbids.
//!
//! It is a program first. Other programs use its commands with `--json`, its records and its socket.
//! Of this library, only these are meant for them:
//!
//! - [`cli`]: the whole command line, to embed it or to make manuals and completions from it.
//! - [`ErrorCode`]: the `code` of the socket's errors.
//!
//! The rest is private, so that it can grow. `docs/architecture.md` gives the order of the modules.
//! The other items that version 0.1.0 made public still work, but are deprecated and hidden.

#![warn(unreachable_pub, unnameable_types, missing_docs)]

mod bpf;
pub mod cli;
mod clients;
mod compat;
mod config;
mod correlator;
mod daemon;
mod exporters;
mod files;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod grants;
mod history;
mod hook;
mod install;
mod launcher;
mod policies;
mod protocol;
mod records;
mod responder;
mod shell;
mod storage;
mod sys;

#[doc(hidden)]
#[allow(deprecated)]
pub use compat::{
    correlate, export, gate, instance, kernel, owner, policy, record, respond, server, session,
    store,
};
pub use protocol::ErrorCode;
