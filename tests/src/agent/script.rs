//! What the model will ask for, turn by turn.

use std::collections::VecDeque;

use serde_json::json;

use super::ToolCall;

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
