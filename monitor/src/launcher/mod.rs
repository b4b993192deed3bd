//! The side of a session that `run` and `watch` hold. It needs no privilege.

pub(crate) mod child;
pub(crate) mod daemon_client;
pub(crate) mod events;
mod fork;
mod group_signals;
pub(crate) mod landlock;
pub(crate) mod preflight;
pub(crate) mod signals;
pub(crate) mod sudo;
pub(crate) mod summary;
