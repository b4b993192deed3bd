//! What Linux offers, in the forms that the other modules need.

mod account;
pub(crate) mod budget;
mod byte_path;
pub(crate) mod cgroup;
pub(crate) mod child;
mod env_dir;
pub(crate) mod escape;
pub(crate) mod file;
mod instance;
pub(crate) mod memory;
pub(crate) mod mounts;
mod mutex;
mod owner;
pub(crate) mod pace;
pub(crate) mod path;
mod path_map;
pub(crate) mod pidfd;
pub(crate) mod priority;
mod process_dir;
mod process_root;
pub(crate) mod text;
mod threads;

pub(crate) use account::{Account, MAX_SUBORDINATES, User};
pub(crate) use byte_path::{BytePath, common_start, is_beneath, is_temporary};
pub(crate) use env_dir::EnvDir;
pub(crate) use escape::printable;
pub(crate) use instance::{HOME_VARIABLE, Instance};
pub(crate) use mutex::lock;
pub(crate) use owner::{Owner, with_ptrace};
pub(crate) use path_map::{PathMap, tree_order};
pub(crate) use pidfd::ProcessId;
pub(crate) use process_dir::ProcessDir;
pub(crate) use process_root::{ProcessRoot, is_in_proc, locate_in};
pub(crate) use threads::spawn_vital;
