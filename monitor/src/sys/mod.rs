//! What Linux offers, in the forms that the other modules need. It knows nothing of sessions.

mod byte_path;
pub mod cgroup;
mod env_dir;
pub mod file;
mod instance;
pub mod mounts;
mod mutex;
mod owner;
pub mod path;
pub mod pidfd;
mod process_root;
pub mod text;

pub use byte_path::{BytePath, is_beneath, is_temporary, printable};
pub use env_dir::EnvDir;
pub use instance::{HOME_VARIABLE, Instance};
pub use mutex::lock;
pub use owner::Owner;
pub use pidfd::ProcessId;
pub use process_root::ProcessRoot;
