//! What the end-to-end tests share. A test does an operation and expects the event:
//!
//! ```no_run
//! use agentwatch_tests::{Scratch, json};
//!
//! let s = Scratch::new();
//! let run = s.audit("mkdir build").ok();
//! run.events.expect(json!({"op": "mkdir", "path": s.root.join("build")}));
//! run.events.expect_none(json!({"type": "alert"}));
//! ```
//!
//! Tests run as root. The name of a file in `tests/` says where it runs:
//!
//! | Name | This machine | Guests, which have BPF LSM | The systemd guest |
//! |---|---|---|---|
//! | `kernel_*.rs` | yes | yes | |
//! | `guest_*.rs` | | yes | |
//! | `systemd_*.rs` | | | yes |
//! | any other | yes | | |
//!
//! Helpers panic when they cannot do their job, which fails the test.

mod agent;
mod cases;
mod cgroup;
mod daemon;
mod hook;
mod http;
mod isolation;
mod machine;
mod process;
mod records;
mod run;
mod scratch;
mod shell;
mod socket;
mod stand_in;
pub mod syscall;
mod tree;
mod wait;

pub use agent::{Agent, AgentRun, Client, Script, ToolCall};
pub use cases::{Case, cases};
pub use cgroup::Cgroup;
pub use daemon::Daemon;
pub use hook::Answer;
pub use http::HttpRequest;
pub use isolation::with_private_mounts;
pub use machine::{available, binary, in_guest, which};
pub use process::{Background, Exec, Output};
pub use records::Records;
pub use run::Run;
pub use rustix::process::Signal;
pub use scratch::{OTHER_USER, Scratch, USER};
pub use serde_json::{Value, json};
pub use shell::Shell;
pub use socket::Socket;
pub use stand_in::StandIn;
pub use tree::{Entry, Tree};
pub use wait::{wait_for, wait_until};
