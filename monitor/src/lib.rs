//! agentwatch sees every file change that a coding agent makes, ties it to a tool call, and refuses
//! or reports the ones that policy forbids.
//!
//! ```text
//! client ─ hook JSON ─> gate ─> server ─ calls ──┐
//!    │                                           v          ┌─ records ─> store ─> cli, export
//!    └─ syscalls ─> eBPF ─ ring ─> kernel ─> correlate ─────┤
//!                    ^                                      └─ actions ─> respond
//!                    └─ cgroups, rules, grants ─ session <─ policy
//! ```
//!
//! [`record`] is the schema that they all speak, [`instance`] says where state lives, and [`owner`]
//! lets the daemon act with a user's rights.

pub mod cli;
pub mod correlate;
pub mod export;
pub mod gate;
pub mod instance;
pub mod kernel;
pub mod owner;
pub mod policy;
pub mod record;
pub mod respond;
pub mod server;
pub mod session;
pub mod store;
