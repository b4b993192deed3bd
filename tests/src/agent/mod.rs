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

mod api;
mod client;
mod model;
mod script;

use std::ffi::OsString;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

pub use client::Client;
pub use script::{Script, ToolCall};
use serde_json::Value;

use crate::{Exec as _, Run, Scratch};

/// A client that is about to be started, in [`Scratch::isolated`], with a made-up key.
///
/// It registers no hook: write the client's settings first, or run `agentwatch init`.
pub struct Agent<'a> {
    scratch: &'a Scratch,
    client: Client,
    run_flags: Option<Vec<String>>,
    wrapper: Vec<OsString>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

/// A finished conversation. It has the fields of [`Run`] too.
pub struct AgentRun {
    /// The client's output and, if it was watched, the session's events.
    pub run: Run,
    /// The body of every request to the model, in order.
    pub requests: Vec<Value>,
}

impl Scratch {
    /// Prepares to run a real client in the root, as the tree's user.
    pub fn agent(&self, client: Client) -> Agent<'_> {
        let (wrapper, args, env) = Default::default();
        Agent { scratch: self, client, run_flags: None, wrapper, args, env }
    }
}

impl Agent<'_> {
    /// Starts it under `agentwatch run FLAGS`.
    pub fn watched(mut self, flags: &[&str]) -> Self {
        self.run_flags = Some(flags.iter().map(|flag| flag.to_string()).collect());
        self
    }

    /// Starts it through a wrapper inside the session, such as `["nice", "-n1"]`.
    pub fn behind(mut self, wrapper: &[&str]) -> Self {
        self.wrapper.extend(wrapper.iter().map(Into::into));
        self
    }

    /// Gives it a PID namespace inside the session. That mounts `/proc`, which takes root and which
    /// Landlock refuses.
    pub fn in_pid_namespace(self) -> Self {
        self.behind(&["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"])
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(Into::into));
        self
    }

    /// Lets it run the project's hooks. Codex takes flags in place of a person's review of them.
    pub fn trusting_hooks(self) -> Self {
        let root = self.scratch.root.display();
        let project = format!("projects={{'{root}'={{trust_level='trusted'}}}}");
        match self.client {
            Client::Codex => self.args(&["--dangerously-bypass-hook-trust", "-c", &project]),
            Client::Claude | Client::Gemini => self,
        }
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs the client until the model has played `script` to its end.
    pub fn play(self, script: Script<'_>) -> AgentRun {
        let s = self.scratch;
        s.isolated(|| {
            let installation = mount_for_all_users(&client::installation(), s.dir.join("clients"));
            provide_node(s);
            let (run, requests) = model::serve(self.client, script, |url, prompt| {
                self.start(&installation, url, prompt)
            });
            AgentRun { run, requests }
        })
    }

    fn start(&self, installation: &Path, url: &str, prompt: &str) -> Run {
        let s = self.scratch;
        let launch = self.client.launch(installation, url, prompt);
        let mut words = self.wrapper.iter().chain(&launch.words).chain(&self.args);
        let (mut command, events) = match &self.run_flags {
            Some(flags) => s.run_command(&Vec::from_iter(flags.iter().map(String::as_str))),
            None => (s.command(words.next().unwrap()), s.new_events_file()),
        };
        Run::new(command.args(words).envs(launch.env).envs(self.env.clone()).finish(), events)
    }
}

/// Shows `dir`, which may be in root's home, at a place that an ordinary user can get to.
fn mount_for_all_users(dir: &Path, place: PathBuf) -> PathBuf {
    fs::create_dir_all(&place).unwrap();
    rustix::mount::mount_bind(dir, &place).unwrap();
    place
}

/// Puts a Node.js that is not the system's on the `PATH` of commands.
fn provide_node(s: &Scratch) {
    let node = fs::canonicalize(crate::which("node").expect("node on the PATH")).unwrap();
    if !node.starts_with("/usr") {
        let prefix = mount_for_all_users(node.ancestors().nth(2).unwrap(), s.dir.join("node"));
        // An earlier conversation may have made the link.
        let _ = std::os::unix::fs::symlink(prefix.join("bin/node"), s.bin.with_file_name("node"));
    }
}

impl AgentRun {
    #[track_caller]
    pub fn ok(self) -> Self {
        Self { run: self.run.ok(), ..self }
    }

    /// What the model was told as the result of a call, as JSON text.
    #[track_caller]
    pub fn result(&self, call: &str) -> String {
        let Some(result) = self.requests.iter().find_map(|body| api::result(body, call)) else {
            panic!("the model got no result for {call} from {:?}", self.run);
        };
        result.to_string()
    }

    /// Whether any request to the model held `words`.
    pub fn was_told(&self, words: &str) -> bool {
        let quoted = Value::from(words).to_string();
        self.requests.iter().any(|body| body.to_string().contains(&quoted[1..quoted.len() - 1]))
    }
}

impl Deref for AgentRun {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}
