//! Claude Code.

use std::fs;

use serde_json::{Value, json};

use super::{Adapter, Ending, Event, Payload, Registration, plain_intent};
use crate::policy::{Footprint, Place};
use crate::record::{Client, ToolKind, printable};

const USER_DIR: Place = Place::at("CLAUDE_CONFIG_DIR", ".claude");

pub static ADAPTER: Adapter = Adapter {
    client: Client::Claude,
    program: "claude",
    events: &[
        ("SessionStart", Event::Start),
        ("PreToolUse", Event::BeforeCall),
        ("PostToolUse", Event::AfterCall),
        ("PostToolUseFailure", Event::AfterCall),
        ("Stop", Event::Other),
        ("ConfigChange", Event::Guarded(keep_hooks_on)),
    ],
    sent: |_| true,
    tools: &[
        (ToolKind::File, &["Write", "Edit", "MultiEdit", "NotebookEdit"]),
        (ToolKind::Shell, &["Bash", "Monitor"]),
        (ToolKind::Read, &["Read", "Glob", "Grep", "LS", "LSP", "WebFetch", "WebSearch"]),
    ],
    intent: |kind, payload, cwd| match payload.tool() {
        // It can listen to a WebSocket instead of running a command.
        "Monitor" if payload.get("tool_input")["command"].is_null() => Ok(Default::default()),
        _ => plain_intent(kind, payload, cwd),
    },
    ending,
    refusal,
    registration: Registration {
        managed: "managed-settings.d/agentwatch.json",
        pin: None,
        turns_off,
        comments: false,
        skills: ".claude/skills",
        root: "\"$CLAUDE_PROJECT_DIR\"",
        entry,
        next_step: None,
    },
    footprint: Footprint {
        dir: ".claude",
        user_dir: (USER_DIR, ""),
        settings: &["settings.json", "settings.local.json"],
        shared_settings: &["settings.local.json"],
        managed_dir: "/etc/claude-code",
        managed_settings: &["managed-settings.json", "managed-settings.d"],
        bookkeeping: &[
            (Place::at(USER_DIR.variable, ""), "{.claude.json,.claude.json.*/**}"),
            (
                Place::HOME,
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
            (Place::CACHE, "{claude,claude-cli-nodejs,dconf}/**"),
            (Place::STATE, "claude/**"),
            (Place::CONFIG, "{git/ignore,anthropic/**}"),
            (Place::RUNTIME, "{cc-socks,dconf}/**"),
        ],
        other_bookkeeping: &["/tmp/{claude-*,cc-socks*}/**", ".claude/scheduled_tasks.*"],
    },
};

pub fn refusal(reason: &str) -> Value {
    json!({"hookSpecificOutput": {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": reason,
    }})
}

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
    if !fs::metadata(path).ok()?.is_file() {
        return None;
    }
    let text = fs::read_to_string(path).ok()?;
    let settings: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    turns_off(&settings).then(|| {
        let reason = format!(
            "agentwatch: {} now sets disableAllHooks, which would turn the guard off, so the old \
             settings stay in force. Remove that key, or restart the client if you meant it.",
            printable(path.as_bytes())
        );
        json!({"decision": "block", "reason": reason, "systemMessage": reason})
    })
}
