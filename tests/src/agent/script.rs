//! What the model will ask for, turn by turn.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::Client;

/// The model's side of one conversation. After its last turn the model says that it is done.
#[derive(Default)]
pub struct Script<'a> {
    steps: VecDeque<Step<'a>>,
    subagents: Vec<(String, Script<'a>)>,
}

enum Step<'a> {
    Turn(Vec<ToolCall>),
    Pause(Box<dyn FnOnce() + Send + 'a>),
}

impl<'a> Script<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a turn with one call.
    pub fn call(self, call: ToolCall) -> Self {
        self.together([call])
    }

    /// Adds a turn with several calls, which the client may run at once.
    pub fn together(mut self, calls: impl IntoIterator<Item = ToolCall>) -> Self {
        self.steps.push_back(Step::Turn(calls.into_iter().collect()));
        self
    }

    /// Runs `work` in the test, outside the session, while the client waits for the next turn.
    pub fn pause(mut self, work: impl FnOnce() + Send + 'a) -> Self {
        self.steps.push_back(Step::Pause(Box::new(work)));
        self
    }

    /// Adds a turn that starts Claude Code subagents at once: a call id and a script for each.
    pub fn subagents<const N: usize>(mut self, scripts: [(&str, Self); N]) -> Self {
        let calls = scripts.map(|(id, script)| {
            self.subagents.push((id.to_owned(), script));
            let input = json!({
                "description": id,
                "prompt": prompt(id),
                "subagent_type": "general-purpose",
                "run_in_background": false,
            });
            ToolCall::named(id, "Agent", input)
        });
        self.together(calls)
    }

    /// This script and those of its subagents, each with the prompt that asks for it.
    pub(super) fn by_prompt(mut self, name: &str) -> Vec<(String, Self)> {
        let subagents = std::mem::take(&mut self.subagents);
        let rest = subagents.into_iter().flat_map(|(id, script)| script.by_prompt(&id));
        [(prompt(name), self)].into_iter().chain(rest).collect()
    }

    /// Goes through any pauses and returns the next turn's calls; none at the end.
    pub(super) fn next_turn(&mut self) -> Vec<ToolCall> {
        loop {
            match self.steps.pop_front() {
                Some(Step::Pause(work)) => work(),
                Some(Step::Turn(calls)) => return calls,
                None => return Vec::new(),
            }
        }
    }
}

fn prompt(name: &str) -> String {
    format!("Play the script <{name}>.")
}

/// One tool call, in terms that fit every client. Its id is the `call` of its records, except with
/// Gemini CLI, whose hooks get none.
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
        use Client::{Claude, Codex, Gemini};
        match (&self.tool, client) {
            (Tool::Named(name, input), _) => (name, input.clone()),
            (Tool::Shell(command), Claude) => ("Bash", json!({"command": command})),
            (Tool::Shell(command), Codex) => ("exec_command", exec(command)),
            (Tool::Shell(command), Gemini) => ("run_shell_command", json!({"command": command})),
            (Tool::Background(command), Claude) => {
                ("Bash", json!({"command": command, "run_in_background": true}))
            }
            (Tool::Background(command), Codex) => {
                ("exec_command", json!({"cmd": command, "yield_time_ms": 250}))
            }
            (Tool::Background(command), Gemini) => {
                ("run_shell_command", json!({"command": command, "is_background": true}))
            }
            (Tool::Read(path), Claude) => ("Read", json!({"file_path": path})),
            (Tool::Read(path), Codex) => ("exec_command", exec(&format!("cat {path:?}"))),
            (Tool::Read(path), Gemini) => ("read_file", json!({"file_path": path})),
            (Tool::Write(path, content), Codex) => patch("Add", path, &marked('+', content)),
            (Tool::Write(path, content), _) => {
                let name = if client == Claude { "Write" } else { "write_file" };
                (name, json!({"file_path": path, "content": content}))
            }
            (Tool::Edit { path, old, new }, Codex) => {
                patch("Update", path, &format!("@@\n{}{}", marked('-', old), marked('+', new)))
            }
            (Tool::Edit { path, old, new }, _) => {
                let mut input = json!({"file_path": path, "old_string": old, "new_string": new});
                if client == Claude {
                    return ("Edit", input);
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
