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
//! Each test has a [`Scratch`] of its own, with its own daemon and cgroup, so tests run in
//! parallel. One that needs a fixed port or a file in `/etc` uses [`Scratch::isolated`]. Wait for a
//! condition with [`wait_until`], not for a time. Helpers panic when they cannot do their job.
//!
//! # Where a test goes
//!
//! Each folder of `tests/tests` is one binary. Name a new file in the folder's `main.rs`.
//!
//! | Folder | Holds the tests that | Runs on |
//! |---|---|---|
//! | `native` | need this machine's tools, or do not depend on the kernel | this machine |
//! | `kernel` | depend on the kernel | this machine and the guests |
//! | `clients` | drive the real agent clients | this machine, and a guest |
//! | `tools` | use the real tools of `tools.txt` | this machine, and a guest on request |
//! | `lsm` | need BPF LSM or `bpf-override` | the guests that have one |
//! | `systemd` | install the package | the systemd guests |
//!
//! - A test that differs by kernel asks [`refuses_all`] or [`landlock_abi`]. The `respond` modules
//!   need a kernel without BPF LSM, and xtask leaves them out on the others.
//! - A test that needs a program says so with [`require!`], and the program goes in `packages.txt`.
//! - A test that drives a real client or a browser, or takes more than a few seconds, is marked
//!   `#[ignore = "slow: WHY"]`. That holds for unit tests too. Only `--quick` leaves these out.
//!
//! # Running tests
//!
//! xtask builds the binary first, and uses sudo, since the tests need root.
//!
//! ```sh
//! cargo xtask test --quick                    # the dev build; no slow tests, guests or linters
//! cargo xtask test --quick respond::          # only the tests with this in their name
//! cargo xtask test --quick --slow codex       # the slow ones too
//! cargo xtask vm --debug --kernel 6.1 -- matrix::on_ext4    # in guests
//! cargo xtask test                            # everything, with the release build
//! ```

mod agent;
mod binary;
mod cases;
mod cgroup;
mod daemon;
mod hook;
mod http;
mod isolation;
mod machine;
mod pid_namespace;
pub mod pressure;
mod process;
mod reconcile;
mod records;
mod run;
mod scratch;
mod shell;
mod socket;
mod stand_in;
pub mod syscall;
mod terminal;
mod tools;
mod tree;
mod wait;

pub use agent::{Agent, AgentRun, Client, Clients, Conversation, MCP_SERVER, Script, ToolCall};
pub use binary::binary;
pub use cases::{Case, cases};
pub use cgroup::Cgroup;
pub use daemon::Daemon;
pub use hook::Answer;
pub use http::HttpRequest;
pub use isolation::with_private_mounts;
pub use machine::{
    available, can_skip_checks, has_bpf_lsm, in_guest, landlock_abi, refuses_all, refusing_layer,
    which,
};
pub use process::{Background, Exec, Output};
pub use records::Records;
pub use run::Run;
pub use rustix::process::Signal;
pub use scratch::{OTHER_USER, Scratch, USER};
pub use serde_json::{Value, json};
pub use shell::Shell;
pub use socket::Socket;
pub use stand_in::StandIn;
pub use terminal::Terminal;
pub use tools::TOOLS;
pub use tree::{Entry, Tree};
pub use wait::{wait_for, wait_until};
