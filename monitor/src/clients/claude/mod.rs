//! Claude Code.

use std::path::Path;

use serde_json::{Value, json};

use super::adapter::{
    Adapter, ClientPaths, Ending, Event, HomeFile, Hooks, LandlockNeeds, MIN_COPIED_COMMAND,
    OpenUserDir, Processes, Registration, Start, Tools,
};
use super::intent::Intent;
use super::output;
use super::payload::Payload;
use crate::records::{Client, ToolKind};
use crate::sys::{BytePath, EnvDir, printable, text};

const USER_DIR: EnvDir = EnvDir::at("CLAUDE_CONFIG_DIR", ".claude");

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
        refusal: output::permission_denied,
        start_dir_variable: Some("CLAUDE_PROJECT_DIR"),
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, &[WRITE_TOOL, "Edit", "MultiEdit", "NotebookEdit"]),
            (ToolKind::Shell, &["Bash", "Monitor"]),
            (ToolKind::Read, &["Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch"]),
        ],
        command_argument: "command",
        subagents: &["Task", "Agent"],
        has_call_ids: true,
        parallel_edits: false,
        intent: |kind, payload, cwd| match payload.tool() {
            // It can listen to a WebSocket instead of running a command.
            "Monitor" if payload.get("tool_input")["command"].is_null() => Ok(Default::default()),
            _ => Intent::usual(kind, payload, cwd),
        },
        ending,
    },
    registration: Registration {
        managed: "managed-settings.d/agentwatch.json",
        pin: None,
        turns_off,
        hook_keys: &["/hooks", "/disableAllHooks", "/allowManagedHooksOnly"],
        false_by_default: &["/disableAllHooks", "/allowManagedHooksOnly"],
        comments: false,
        skills: ".claude/skills",
        root: "\"$CLAUDE_PROJECT_DIR\"",
        entry,
        command_suffix: None,
        next_step: None,
    },
    paths: ClientPaths {
        dir: ".claude",
        user_dir: (USER_DIR, ""),
        settings: &["settings.json", "settings.local.json"],
        shared_settings: &["settings.local.json"],
        managed_dir: "/etc/claude-code",
        managed_settings: &["managed-settings.json", "managed-settings.d"],
        harness: &[
            ".claude/agents/**",
            ".claude/commands/**",
            ".claude/hooks/**",
            ".claude/rules/**",
            ".claude/skills/**",
        ],
        bookkeeping: &[
            (EnvDir::at(USER_DIR.variable, ""), "{.claude.json,.claude.json.*/**}"),
            (
                EnvDir::HOME,
                "{.claude.lock,.local/share/applications/claude-code-url-handler.desktop}",
            ),
            (
                USER_DIR,
                "{projects,sessions,session-env,shell-snapshots,backups,plugins,plans,debug,\
                 rm-guard,file-history,todos,tasks,teams,statsig,telemetry,ide,cache,paste-cache,\
                 image-cache,logs,downloads,usage-data,state,jobs,daemon}/**",
            ),
            (
                USER_DIR,
                "{history.jsonl,.last-cleanup,.credentials.json,stats-cache.json,*-cache.json*,\
                 {history.jsonl,.last-cleanup,.credentials.json}.*/**,*.lock/**,\
                 settings.json.tmp.*,dev-mods,seed-admin,ssh}",
            ),
            (EnvDir::CACHE, "{claude,claude-cli-nodejs,dconf}/**"),
            (EnvDir::STATE, "claude/**"),
            (EnvDir::CONFIG, "{git/ignore,anthropic/**}"),
            (EnvDir::RUNTIME, "{cc-socks,dconf}/**"),
        ],
        other_bookkeeping: &["/tmp/{claude-*,cc-socks*}/**", ".claude/scheduled_tasks.*"],
        // Its shell ends every call by saving the working directory.
        is_shell_bookkeeping: |path| path.starts_with(b"/tmp/claude-") && path.ends_with(b"-cwd"),
        temporary_suffixes: &[".tmp.*"],
        settings_suffixes: &[],
    },
    processes: Processes { is_client, unwrap_command, call_id_variable: None },
    landlock: LandlockNeeds {
        names: &["claude", "claude.js", "claude-code"],
        open_user_dir: OpenUserDir::WhenNamed,
        home_file: Some(HomeFile {
            name: ".claude.json",
            how_to_move: "move it into ~/.claude and set CLAUDE_CONFIG_DIR=~/.claude",
        }),
        sandbox_off,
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

fn is_client(program: &BytePath, _: &[BytePath]) -> bool {
    matches!(program.base_name(), "claude" | "claude.exe")
        || program.ends_with("claude-code/cli.js")
        || program.parent().is_some_and(|directory| directory.ends_with("claude/versions"))
}

/// Claude Code runs `bash -c "PREAMBLE && eval 'CMD' < /dev/null && pwd -P >| FILE"`.
fn unwrap_command(script: &str) -> Option<String> {
    let (preamble, word) = match script.strip_prefix("eval ") {
        Some(word) => ("", word),
        None => script.split_once("&& eval ")?,
    };
    let (command, rest) = first_word(word);
    // A hook may use `eval` too, but it neither loads the snapshot nor saves the directory.
    let cut = rest.is_empty() && command.len() > MIN_COPIED_COMMAND;
    (cut || rest.contains("pwd -P") || preamble.contains("shell-snapshots")).then_some(command)
}

/// Unquotes the shell word that `text` starts with, even one that never closes.
fn first_word(text: &str) -> (String, &str) {
    let (mut word, mut quote) = (String::new(), None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ') => break,
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None, '\\') => word.extend(chars.next()),
            (Some('"'), '\\') if chars.as_str().starts_with(['"', '\\', '$', '`', '!']) => {
                word.extend(chars.next());
            }
            _ => word.push(c),
        }
    }
    (word, chars.as_str())
}

/// The most specific settings that say anything decide, starting with the value of `--settings`.
fn sandbox_off(Start { command, root, home }: &Start<'_>) -> Option<&'static str> {
    let project = [".claude/settings.local.json", ".claude/settings.json"].map(|it| root.join(it));
    let files = project.into_iter().chain(home.map(|home| home.join(".claude/settings.json")));
    let inline = command.iter().filter_map(|it| it.to_str().map(String::from));
    let texts = inline.chain(files.filter_map(|file| text::read(&file)));
    let mut settings = texts.filter_map(|text| serde_json::from_str::<Value>(&text).ok());
    let enabled = settings.find_map(|it| it["sandbox"]["enabled"].as_bool())?;
    enabled.then_some(r#"start it with `--settings '{"sandbox":{"enabled":false}}'`"#)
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
