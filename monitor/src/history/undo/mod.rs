//! Takes a session's changes back, or makes them again, in the caller's own process.
//!
//! `plan` compares the changes with the files as they are, and decides. `apply` carries that out.
//! The agent chose the paths and contents, so no link is followed and nothing is written outside the
//! root.

mod apply;
mod disk;
mod plan;
#[cfg(test)]
mod tests;

pub(crate) use disk::Disk;
pub(crate) use plan::{Direction, Obstacle, Options, Plan, Step};
