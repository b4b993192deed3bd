//! Asking the hook, as a client does.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Exec as _, Scratch};

/// What the hook printed: `null` if nothing.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Scratch {
    /// Runs the hook outside every session. It must exit with status 0.
    #[track_caller]
    pub fn hook(&self, input: impl AsRef<[u8]>) -> Answer {
        Answer::parse(&self.agentwatch(&["hook"]).feed(input).ok().stdout)
    }

    /// What Claude Code sends before it runs a tool in the root.
    pub fn before_tool(&self, tool: &str, input: Value) -> Value {
        json!({
            "session_id": "conversation",
            "cwd": self.root,
            "hook_event_name": "PreToolUse",
            "tool_name": tool,
            "tool_input": input,
            "tool_use_id": "toolu_01",
        })
    }

    /// Asks the hook about a tool call of Claude Code's.
    #[track_caller]
    pub fn ask(&self, tool: &str, input: Value) -> Answer {
        self.hook(self.before_tool(tool, input).to_string())
    }

    /// Asks about an edit. A relative path starts at the root.
    #[track_caller]
    pub fn ask_edit(&self, path: impl AsRef<Path>) -> Answer {
        self.ask("Edit", json!({"file_path": self.root.join(path)}))
    }

    #[track_caller]
    pub fn ask_shell(&self, command: &str) -> Answer {
        self.ask("Bash", json!({"command": command}))
    }
}

impl Answer {
    /// Reads the hook's standard output.
    #[track_caller]
    pub fn parse(stdout: &str) -> Self {
        Self(if stdout.is_empty() { Value::Null } else { serde_json::from_str(stdout).unwrap() })
    }

    /// The reason, if this is Claude Code's and Codex's envelope for a refusal, or Gemini CLI's.
    pub fn refusal(&self) -> Option<&str> {
        let specific = &self.0["hookSpecificOutput"];
        if specific["hookEventName"] == "PreToolUse" && specific["permissionDecision"] == "deny" {
            return specific["permissionDecisionReason"].as_str();
        }
        self.0["reason"].as_str().filter(|_| self.0["decision"] == "deny")
    }

    /// Expects no output at all.
    #[track_caller]
    pub fn allowed(&self) {
        assert!(self.0.is_null(), "expected no output, got {}", self.0);
    }

    /// Expects a refusal with `words` in its reason.
    #[track_caller]
    pub fn refused(&self, words: &str) -> &Self {
        let found = self.refusal().is_some_and(|reason| reason.contains(words));
        assert!(found, "expected a refusal with {words:?}, got {}", self.0);
        self
    }
}
