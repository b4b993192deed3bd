//! Sessions: their cgroups, their saved state, and the side of them that `run` and `watch` hold.

pub mod cgroup;
pub mod child;
pub mod events;
pub mod landlock;
pub mod link;
pub mod process;
pub mod saved;
pub mod signals;
pub mod sudo;
pub mod summary;
mod witness;
