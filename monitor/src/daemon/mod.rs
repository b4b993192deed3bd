//! The daemon: joins the kernel programs, the correlators, the responders and the store, and serves
//! them on a socket. `docs/architecture.md` lists its threads.
//!
//! From the top: `serve` is the main loop, `socket` answers requests, `state` is what they share,
//! `sessions` owns the running sessions, and `services` is the threads and files that a session uses.

mod backlog;
mod claim;
mod engine;
mod help;
mod helper;
mod idle;
mod marks;
mod prepared;
mod process;
mod quota;
mod recent_tables;
mod recorder;
mod release;
pub(crate) mod saved;
mod scratch;
mod serve;
mod services;
mod sessions;
mod socket;
mod state;
mod stats;
mod tasks;
mod unlocks;
mod watches;

pub(crate) use help::help;
pub(crate) use helper::use_processes;
pub(crate) use release::release;
pub(crate) use scratch::make_scratch_dir;
pub(crate) use serve::serve;
#[cfg(any(test, fuzzing))]
pub(crate) use socket::{parse, parsed_bytes};
