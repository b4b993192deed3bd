//! Claude Code.

mod files;
mod processes;
mod start;

use std::env;
use std::path::Path;

use serde_json::{Value, json};

use self::files::USER_DIR;
use super::adapter::{
    Adapter, ClientPaths, Form, HomeFile, LandlockNeeds, Lookup, OpenUserDir, Registration,
};
use super::hooks::{Ending, Event, Hooks, Tools};
use super::intent::{Intent, command_argument, file_argument, locate};
use super::payload::Payload;
use super::{output, unlisted};
use crate::records::{Client, ToolKind};
use crate::sys::{printable, text};

/// The script that a team commits and registers with every client, from the project's root.
pub(crate) const SCRIPT_PATH: &str = ".claude/hooks/block-harness-edit.sh";
/// The sentinel's file, whichever client runs, unless a manifest names another.
pub(crate) const DEFAULT_SENTINEL: &str = ".claude/.improve-tooling-active";
/// The tool that `check` says is writing, when it is asked about a path.
pub(crate) const WRITE_TOOL: &str = "Write";

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Claude,
    program: "claude",
    title: "Claude Code",
    tested: Some("2.1.358"),
    hooks: Hooks {
        events: &[
            ("SessionStart", Event::Start),
            ("PreToolUse", Event::BeforeCall),
            ("PostToolUse", Event::AfterCall),
            ("PostToolUseFailure", Event::AfterCall),
            ("Stop", Event::Other),
            ("ConfigChange", Event::Refusable(keep_hooks_on)),
        ],
        turn_ends: &["SessionStart", "Stop", "SessionEnd"],
        sent: |_| true,
        translate: |_| {},
        answers: output::USUAL,
        start_dir_variable: Some("CLAUDE_PROJECT_DIR"),
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, &[WRITE_TOOL, "Edit", "MultiEdit", "NotebookEdit"]),
            (ToolKind::Shell, &["Bash", "Monitor"]),
            (ToolKind::Read, &["Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch"]),
        ],
        other_kind: unlisted::kind_of,
        command_argument: "command",
        subagents: &["Task", "Agent"],
        has_call_ids: true,
        parallel_edits: false,
        intent: |kind, payload, cwd| match payload.tool() {
            // It can listen to a WebSocket instead of running a command.
            "Monitor" if payload.get("tool_input")["command"].is_null() => Ok(Default::default()),
            _ if kind == ToolKind::Shell => Intent::command_in(
                env::var("CLAUDE_CODE_SHELL").ok(),
                command_argument(payload)?,
                cwd,
            ),
            _ => Ok(Intent::write(&locate(file_argument(payload)?.trim(), cwd), payload.tool())),
        },
        ending,
    },
    registration: Registration {
        file: "settings.json",
        managed: "managed-settings.d/agentwatch.json",
        form: Form::Groups(entry),
        format: None,
        pin: None,
        turns_off,
        hook_keys: &[
            "/hooks",
            "/disableAllHooks",
            "/allowManagedHooksOnly",
            "/env/CLAUDE_CODE_SAFE_MODE",
            "/env/CLAUDE_CODE_SIMPLE",
            "/env/CLAUDE_CODE_SHELL_PREFIX",
        ],
        false_by_default: &["/disableAllHooks", "/allowManagedHooksOnly"],
        trust_key: None,
        comments: false,
        skills: ".claude/skills",
        root: "\"$CLAUDE_PROJECT_DIR\"",
        command_suffix: None,
        next_step: None,
        lookup: Lookup::StartDir,
        shared_server: None,
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".claude",
        user_dir: (USER_DIR, ""),
        signs: &[".claude"],
        settings: &["settings.json", "settings.local.json"],
        user_settings: &["settings.json", "settings.local.json"],
        root_settings: &[],
        hook_files: &[],
        locked: &[],
        borrowed: &[],
        shared_settings: &["settings.local.json"],
        managed_dir: "/etc/claude-code",
        managed_settings: &["managed-settings.json", "managed-settings.d/"],
        harness: &[
            ".claude/agents/**",
            ".claude/commands/**",
            ".claude/hooks/**",
            ".claude/rules/**",
            ".claude/skills/**",
            ".mcp.json",
        ],
        // Its shell ends every call by saving the working directory.
        is_shell_bookkeeping: |path| path.starts_with(b"/tmp/claude-") && path.ends_with(b"-cwd"),
        temporary_suffixes: &[".tmp.*"],
        settings_suffixes: &[],
        temporary_names: &[],
    },
    files: files::FILES,
    processes: processes::PROCESSES,
    landlock: LandlockNeeds {
        names: &["claude", "claude.js", "claude-code"],
        open_user_dir: OpenUserDir::WhenNamed,
        home_file: Some(HomeFile {
            name: ".claude.json",
            how_to_move: "move it into ~/.claude and set CLAUDE_CONFIG_DIR=~/.claude",
        }),
    },
};

fn ending(payload: &Payload) -> Ending {
    let response = payload.get("tool_response");
    let failed = payload.event() == "PostToolUseFailure"
        || response["error"].as_str().is_some_and(|error| !error.is_empty());
    let same = response["structuredPatch"].as_array().is_some_and(Vec::is_empty)
        && response["type"] != "create";
    Ending { failed, changed: !failed && !same }
}

fn entry(command: &str, event: Event) -> Value {
    let mut entry = json!({"type": "command", "command": command, "timeout": 30});
    if matches!(event, Event::BeforeCall) {
        entry["onFailure"] = "block".into();
    }
    entry
}

fn turns_off(settings: &Value) -> bool {
    settings["disableAllHooks"] == true
}

/// Settings reload while the client runs. Refusing the reload keeps the old ones, and the hooks.
fn keep_hooks_on(payload: &Payload) -> Option<Value> {
    let path = payload.text("file_path")?;
    let settings: Value = serde_json::from_str(&text::read(path.as_ref())?).ok()?;
    turns_off(&settings).then(|| {
        let reason = format!(
            "agentwatch: {} now sets disableAllHooks, which would turn the guard off, so the old \
             settings stay in force. Remove that key, or restart the client if you meant it.",
            printable(path.as_bytes())
        );
        json!({"decision": "block", "reason": reason, "systemMessage": reason})
    })
}

/// The payload that announces a shell command, for trying the gate.
pub(crate) fn sample_shell_call(id: &str, cwd: &Path, command: &str) -> Value {
    json!({
        "hook_event_name": "PreToolUse",
        "session_id": id,
        "tool_use_id": id,
        "cwd": cwd.to_string_lossy(),
        "tool_name": "Bash",
        "tool_input": {"command": command},
    })
}
