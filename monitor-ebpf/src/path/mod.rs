//! Finds a file's true path: absolute, free of `..` and of symbolic links, and as the session's
//! first mounts show it.
//!
//! `absolute` starts from a dentry, and `walk` from the string that a process gave.

pub mod absolute;
pub mod ancestry;
mod dcache;
mod mounts;
pub mod survey;
pub mod walk;
