//! What a session may change: the manifest, the allowed set, grants, and the one matcher.
//!
//! [`Rules::load`] gathers the guards (the manifests and the built-in locks) and the allowed set (the
//! defaults, the policy files and the flags). [`Rules::judge`] answers for one path with no compile
//! step, and [`Table`] gives the same answers as an automaton that the kernel can run.
//!
//! # Outside a session
//!
//! Outside a session there is no fixed root. The gate judges a path by [`Rules::guarding`] for the
//! project that the client works in ([`default_root`] of its directory), and for the
//! [`governing_root`] of the path if that is another project. For a recursive change it also asks
//! [`Rules::guarded_beneath`]. [`Rules::sentinel`] is the sentinel's file and
//! [`UserDirs::state_dir`] holds the rest of the gate's state. Both are locked.

mod absolute;
mod advice;
mod attaching;
mod builtin_locks;
mod client_files;
mod default_paths;
mod defaults;
mod edit;
mod file;
mod git;
mod git_config;
mod git_locks;
mod given;
mod glob;
mod grant;
mod grant_file;
mod guarded;
mod helper_paths;
mod helpers;
mod hook_managers;
mod host;
mod judge;
mod links;
mod live;
mod load;
mod manifest;
mod marks;
mod pattern;
mod proposals;
mod registered;
mod requests;
mod require;
mod roots;
mod starts;
mod table;
#[cfg(test)]
mod tests;
mod tool_table;
mod tools;
mod user;
mod user_dirs;
mod walk;
mod worktrees;
mod writable;

pub(crate) use absolute::absolute_glob;
pub(crate) use attaching::{ATTACH_FLAG, GateCommands};
pub(crate) use edit::UserPolicy;
pub(crate) use file::{StringList, TomlFile, Version};
pub(crate) use git_config::{Repair, remote_settings, repair as repair_git_config};
pub(crate) use given::Given;
#[cfg(any(test, fuzzing))]
pub(crate) use glob::checked_alternatives;
pub(crate) use glob::{escape, expand};
pub(crate) use grant_file::{FileGrants, GrantFile, Scope, StoredGrant};
pub(crate) use guarded::{FollowedPaths, WildcardGuards};
pub(crate) use helpers::listed_helper;
pub(crate) use hook_managers::HookContents;
pub(crate) use host::{GrantsTable, Handoffs, HostPolicy, UsersTable};
pub(crate) use judge::Ruling;
pub(crate) use marks::Mark;
pub(crate) use proposals::{Attempt, Proposer};
pub(crate) use requests::SessionSpec;
pub(crate) use require::{Protection, Requirement};
pub(crate) use roots::{MANIFEST, default_root, default_root_for, governing_root, main_checkout};
pub(crate) use starts::{ClientStart, HookState, Starts, own_environment, plain_hook_problems};
pub(crate) use table::{Table, TableAnswer};
pub(crate) use tools::list as list_tools;
pub(crate) use user::Entry;
pub(crate) use user_dirs::UserDirs;
pub(crate) use writable::{Writable, is_lock};
