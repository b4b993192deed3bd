//! The types that cross the kernel boundary, and the logic that both sides run.
#![no_std]

pub mod matcher;
mod op;

pub use op::{Effect, Op};

/// The kernel's limit on a path, its closing NUL included.
pub const PATH_MAX: usize = 4096;
