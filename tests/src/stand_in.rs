//! A client in bash, for what the real ones cannot be made to do.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::{Exec as _, Run, Scratch, Shell};

/// A script that sends Claude Code's payloads to the hook and starts shells in its format.
///
/// The hook's answers go to standard output.
pub struct StandIn<'a> {
    scratch: &'a Scratch,
    script: String,
}

/// The least size of an executable that passes for a client.
const CLIENT_SIZE: &str = "16M";

impl Scratch {
    /// Puts on the `PATH` a copy of bash that passes for the client `name`: it has the name and the
    /// size, and lies where no session may write.
    pub fn install_stand_in(&self, name: &str) -> PathBuf {
        let path = self.bin.with_file_name(name);
        // By other processes: a fork in this one could hold the copy open, and so busy.
        Command::new("install").arg("/bin/bash").arg(&path).finish().ok();
        Command::new("truncate").args(["-s", CLIENT_SIZE]).arg(&path).finish().ok();
        path
    }

    /// A stand-in client that has reported the start of its conversation.
    pub fn stand_in(&self) -> StandIn<'_> {
        self.next_steps().send(json!({"hook_event_name": "SessionStart", "source": "startup"}))
    }

    /// A stand-in client in the middle of its conversation.
    pub fn next_steps(&self) -> StandIn<'_> {
        StandIn { scratch: self, script: String::new() }
    }
}

impl StandIn<'_> {
    /// Adds bash that the client process runs itself.
    pub fn itself(mut self, line: &str) -> Self {
        self.script += &format!("{line}\n");
        self
    }

    /// Sends a payload, to which it adds the fields that all have.
    pub fn send(self, mut payload: Value) -> Self {
        payload["session_id"] = "conversation".into();
        payload["cwd"] = json!(self.scratch.root);
        self.itself(&format!("echo {} | agentwatch hook", quoted(&payload.to_string())))
    }

    /// Starts a tool shell that no hook announces, as for the user's `!cmd`.
    pub fn bang(self, command: &str) -> Self {
        let script = format!("true && eval {} < /dev/null && pwd -P >| /dev/null", quoted(command));
        self.itself(&format!("bash -c {}", quoted(&script)))
    }

    /// Starts `sh -c COMMAND`, as a client starts a hook.
    pub fn helper(self, command: &str) -> Self {
        self.itself(&format!("/bin/sh -c {}", quoted(command)))
    }

    /// A whole `Bash` call.
    pub fn shell(self, id: &str, command: &str) -> Self {
        self.call(id, "Bash", json!({"command": command}), |client| client.bang(command))
    }

    /// A whole `Write` call, during which the client runs the bash `line`.
    pub fn write(self, id: &str, path: impl AsRef<Path>, line: &str) -> Self {
        let input = json!({"file_path": self.scratch.root.join(path), "content": "x"});
        self.call(id, "Write", input, |client| client.itself(line))
    }

    /// Reports a call before and after `work`, whatever the hook answers.
    pub fn call(self, id: &str, tool: &str, input: Value, work: impl FnOnce(Self) -> Self) -> Self {
        let mut payload = json!({
            "hook_event_name": "PreToolUse", "tool_use_id": id, "tool_name": tool, "tool_input": input,
        });
        let client = work(self.send(payload.clone()));
        payload["hook_event_name"] = "PostToolUse".into();
        payload["tool_response"] = json!({"type": "create"});
        client.send(payload)
    }

    /// Has an open session's shell play it, and returns the output.
    #[track_caller]
    pub fn feed(self, shell: &mut Shell) -> String {
        shell.eval(&self.script)
    }

    /// Saves the script, to be run with `bash`.
    pub fn save(self) -> PathBuf {
        self.scratch.write(self.scratch.dir.join("client.sh"), self.script + "exit 0\n")
    }

    /// Runs it under `agentwatch run FLAGS`, as a program that passes for Claude Code.
    #[track_caller]
    pub fn run_as_client(self, flags: &[&str]) -> Run {
        let s = self.scratch;
        s.install_stand_in("claude");
        s.run(flags, &["claude", self.save().to_str().unwrap()]).ok()
    }

    /// Runs it under `agentwatch run FLAGS`, as a program that runs the hook and is no client.
    #[track_caller]
    pub fn run(self, flags: &[&str]) -> Run {
        self.scratch.run(flags, &["bash", self.save().to_str().unwrap()]).ok()
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}
