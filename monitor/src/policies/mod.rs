//! What a session may change: the manifest, the allowed set, grants, and the one matcher.
//!
//! [`Rules::load`] gathers the guards (the manifests and the built-in locks) and the allowed set (the
//! defaults, the policy files and the flags). [`Rules::judge`] answers for one path with no compile
//! step, and [`Table`] gives the same answers as an automaton that the kernel can run.
//!
//! # Outside a session
//!
//! The gate alone has no root of its own. It judges a path by [`Rules::guarding`] the project that
//! the client works in ([`default_root`] of its directory), and by those of [`governing_root`] of
//! the path where that is another project. For a recursive change it also asks
//! [`Rules::guarded_beneath`]. [`Rules::sentinel`] names the sentinel's file, [`UserDirs::state_dir`]
//! is where the rest of the gate's state belongs, and both are locked.

mod automaton;
mod builtin_locks;
mod default_paths;
mod defaults;
mod edit;
mod file;
mod git;
mod glob;
mod grant;
mod grant_file;
mod guarded;
mod host;
mod judge;
mod load;
mod manifest;
mod paths;
mod pattern;
mod registered;
mod table;
#[cfg(test)]
mod tests;
mod user_dirs;
mod walk;
mod writable;

pub(crate) use edit::UserPolicy;
pub(crate) use file::{StringList, TomlFile, Version};
pub(crate) use glob::{escape, expand};
pub(crate) use grant_file::{FileGrants, GrantFile, Scope, StoredGrant};
pub(crate) use host::{GrantsTable, HostPolicy, UsersTable};
pub(crate) use judge::Ruling;
pub(crate) use load::SessionSpec;
pub(crate) use paths::{MANIFEST, absolute_glob, default_root, governing_root};
pub(crate) use table::{Table, TableAnswer};
pub(crate) use user_dirs::UserDirs;
pub(crate) use writable::Writable;
