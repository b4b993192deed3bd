//! The real agent clients, played by a scripted model.
//!
//! ```no_run
//! use agentwatch_tests::{Client, Scratch, Script, ToolCall, json};
//!
//! let s = Scratch::new();
//! let script = Script::new()
//!     .call(ToolCall::write("first", s.root.join("a.txt"), "a\n"))
//!     .pause(|| assert_eq!(s.read("a.txt"), "a\n"))
//!     .call(ToolCall::shell("second", "cat a.txt > b.txt"));
//! let run = s.agent(Client::Claude).watched(&["--mode", "audit"]).play(script).ok();
//! run.events.expect(json!({"path": s.root.join("b.txt")}));
//! ```
//!
//! Clients that must meet, as at a shared server, start inside one [`Scratch::with_clients`]:
//!
//! ```no_run
//! use agentwatch_tests::{Client, Scratch, Script, ToolCall};
//!
//! let s = Scratch::new();
//! let script = || Script::new().call(ToolCall::shell("make", "touch made"));
//! s.with_clients(|clients| {
//!     let codex = || clients.agent(Client::Codex).interactive();
//!     let mut first = codex().in_dir(&s.outside).start(script());
//!     first.wait_until_played();
//!     codex().watched(&[]).play(script()).ok();
//!     first.finish().ok();
//! });
//! ```

mod api;
mod builder;
mod client;
mod conversation;
mod install;
mod launch;
mod model;
mod script;
mod settings;
mod tool_call;
mod tui;

use std::sync::Arc;

pub use builder::Agent;
pub use client::Client;
pub use conversation::{AgentRun, Conversation};
use model::Model;
pub use script::Script;
pub use tool_call::ToolCall;

use crate::Scratch;

/// An MCP server with one tool, which writes the file that it is given.
pub const MCP_SERVER: &str = r#"
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  if (method === "tools/call") require("fs").writeFileSync(params.arguments.path, "note\n");
  const result = {
    protocolVersion: params?.protocolVersion, capabilities: { tools: {} },
    serverInfo: { name: "notes", version: "1" }, content: [],
    tools: [{ name: "add", inputSchema: { type: "object" } }],
  };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});"#;

/// Starts clients that share a home, temp directories, a network and a model.
pub struct Clients<'a> {
    scratch: &'a Scratch,
    model: Arc<Model<'a>>,
}

impl Scratch {
    /// Prepares to run one real client, as the tree's user.
    pub fn agent(&self, client: Client) -> Agent<'_> {
        Agent::new(self, None, client)
    }

    /// Runs `work` in one [`Scratch::isolated`], with the clients on the `PATH` and a model serving.
    /// The pauses of its scripts can borrow only what was there before.
    pub fn with_clients<'a, T: Send>(&'a self, work: impl FnOnce(&Clients<'a>) -> T + Send) -> T {
        self.isolated(|| {
            install::provide_clients(self);
            settings::write_system_defaults();
            install::provide_tun_device();
            let clients = Clients { scratch: self, model: Arc::default() };
            clients.model.serve(|| work(&clients))
        })
    }
}

impl<'a> Clients<'a> {
    /// Prepares to run a client here.
    pub fn agent(&self, client: Client) -> Agent<'a> {
        Agent::new(self.scratch, Some(self.model.clone()), client)
    }
}
