//! The side of a session that `run` and `watch` hold. It needs no privilege.

pub mod child;
pub mod daemon_client;
pub mod events;
mod fork;
mod group_signals;
pub mod landlock;
pub mod signals;
pub mod sudo;
pub mod summary;
