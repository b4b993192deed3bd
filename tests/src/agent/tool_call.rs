//! One tool call, and each client's name and input for it.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Client;
use crate::wait::wait_timeout;

/// One tool call, in terms that fit every client. Its id is the `call` of its records, if the
/// client [keeps it](Client::keeps_call_ids).
#[derive(Clone, Debug)]
pub struct ToolCall {
    pub(super) id: String,
    tool: Tool,
}

#[derive(Clone, Debug)]
enum Tool {
    Shell(String),
    Background(String),
    Read(PathBuf),
    Write(PathBuf, String),
    Edit { path: PathBuf, old: String, new: String },
    Named(String, Value),
}

impl ToolCall {
    pub fn shell(id: &str, command: &str) -> Self {
        Self { id: id.into(), tool: Tool::Shell(command.into()) }
    }

    /// A command that the client leaves running while the conversation goes on.
    pub fn background(id: &str, command: &str) -> Self {
        Self { id: id.into(), tool: Tool::Background(command.into()) }
    }

    /// Reads a file, which Claude Code wants before it changes one.
    pub fn read(id: &str, path: impl AsRef<Path>) -> Self {
        Self { id: id.into(), tool: Tool::Read(path.as_ref().into()) }
    }

    /// Writes whole lines to a file with the client's own file tool.
    pub fn write(id: &str, path: impl AsRef<Path>, content: &str) -> Self {
        Self { id: id.into(), tool: Tool::Write(path.as_ref().into(), content.into()) }
    }

    /// Replaces whole lines of a file with the client's own file tool.
    pub fn edit(id: &str, path: impl AsRef<Path>, old: &str, new: &str) -> Self {
        let tool = Tool::Edit { path: path.as_ref().into(), old: old.into(), new: new.into() };
        Self { id: id.into(), tool }
    }

    /// Any tool, by the name and input that the model's API carries.
    pub fn named(id: &str, name: &str, input: Value) -> Self {
        Self { id: id.into(), tool: Tool::Named(name.into(), input) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The tool's name and input for `client`.
    pub(super) fn name_and_input(&self, client: Client) -> (&str, Value) {
        use Client::{Claude, Codex, Copilot, Gemini, Opencode, Qwen};
        match (&self.tool, client) {
            (Tool::Named(name, input), _) => (name, input.clone()),
            (Tool::Shell(command), Claude) => ("Bash", json!({"command": command})),
            (Tool::Shell(command), Codex) => ("exec_command", exec(command)),
            (Tool::Shell(command), Gemini | Qwen) => {
                ("run_shell_command", json!({"command": command}))
            }
            (Tool::Shell(command), Copilot) => {
                ("bash", json!({"command": command, "description": self.id, "initial_wait": 600}))
            }
            // It waits out the timeout of a command that is stopped, and its default is longer than a test's.
            (Tool::Shell(command), Opencode) => {
                let timeout = wait_timeout().as_millis() as u64;
                ("bash", json!({"command": command, "description": self.id, "timeout": timeout}))
            }
            (Tool::Background(command), Copilot) => {
                ("bash", json!({"command": command, "description": self.id, "mode": "async"}))
            }
            (Tool::Background(command), Opencode) => {
                ("bash", json!({"command": format!("({command}) > /dev/null 2>&1 &")}))
            }
            (Tool::Background(command), Claude) => {
                ("Bash", json!({"command": command, "run_in_background": true}))
            }
            (Tool::Background(command), Codex) => {
                ("exec_command", json!({"cmd": command, "yield_time_ms": 250}))
            }
            (Tool::Background(command), Gemini | Qwen) => {
                ("run_shell_command", json!({"command": command, "is_background": true}))
            }
            (Tool::Read(path), Claude) => ("Read", json!({"file_path": path})),
            (Tool::Read(path), Codex) => ("exec_command", exec(&format!("cat {path:?}"))),
            (Tool::Read(path), Gemini | Qwen) => ("read_file", json!({"file_path": path})),
            (Tool::Read(path), Copilot) => ("view", json!({"path": path})),
            (Tool::Read(path), Opencode) => ("read", json!({"filePath": path})),
            (Tool::Write(path, content), Copilot) => {
                ("create", json!({"path": path, "file_text": content}))
            }
            (Tool::Write(path, content), Opencode) => {
                ("write", json!({"filePath": path, "content": content}))
            }
            (Tool::Write(path, content), Codex) => patch("Add", path, &marked('+', content)),
            (Tool::Write(path, content), _) => {
                let name = if client == Claude { "Write" } else { "write_file" };
                (name, json!({"file_path": path, "content": content}))
            }
            (Tool::Edit { path, old, new }, Codex) => {
                patch("Update", path, &format!("@@\n{}{}", marked('-', old), marked('+', new)))
            }
            (Tool::Edit { path, old, new }, Copilot) => {
                ("edit", json!({"path": path, "old_str": old, "new_str": new}))
            }
            (Tool::Edit { path, old, new }, Opencode) => {
                ("edit", json!({"filePath": path, "oldString": old, "newString": new}))
            }
            (Tool::Edit { path, old, new }, _) => {
                let mut input = json!({"file_path": path, "old_string": old, "new_string": new});
                if client != Gemini {
                    return (if client == Claude { "Edit" } else { "edit" }, input);
                }
                input["instruction"] = "Replace it.".into();
                ("replace", input)
            }
        }
    }
}

/// Codex hands back a command that is still running after `yield_time_ms`, at most 30 seconds.
fn exec(command: &str) -> Value {
    json!({"cmd": command, "yield_time_ms": 30_000})
}

fn patch(action: &str, path: &Path, body: &str) -> (&'static str, Value) {
    let path = path.display();
    let text = format!("*** Begin Patch\n*** {action} File: {path}\n{body}*** End Patch\n");
    ("apply_patch", text.into())
}

fn marked(sign: char, text: &str) -> String {
    text.lines().map(|line| format!("{sign}{line}\n")).collect()
}
