//! The real clients, as people run them.

mod added_dirs;
mod attach;
mod claude;
mod forms;
mod harness;
mod idle;
mod matrix;
mod project;
mod records;
mod shared_servers;
mod stray;
mod twice;
mod undo;
