//! The real clients, as people run them.

mod added_dirs;
mod attach;
mod claude;
mod copilot;
mod forms;
mod harness;
mod idle;
mod matrix;
mod mcp;
mod opencode;
mod project;
mod qwen;
mod records;
mod shared_servers;
mod stray;
mod table;
mod twice;
mod undo;
