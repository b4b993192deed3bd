//! Qwen Code.

mod files;
mod processes;
mod start;

use std::path::Path;

use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Pin, Registration,
};
use super::entries::{REFUSE_ON_FAILURE, entry_with_status};
use super::hooks::{Event, Hooks, Tools};
use super::intent::{Intent, IntentError, command_argument, file_argument};
use super::payload::Payload;
use super::{gemini_family, output, unlisted};
use crate::records::{Client, ToolKind};

const FILE_TOOLS: &[&str] = &["write_file", "edit", "notebook_edit"];
const SHELL_TOOLS: &[&str] = &["run_shell_command", "monitor"];

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Qwen,
    program: "qwen",
    title: "Qwen Code",
    tested: Some("0.24.4"),
    hooks: Hooks {
        events: &[
            ("SessionStart", Event::Start),
            ("PreToolUse", Event::BeforeCall),
            ("PostToolUse", Event::AfterCall),
            ("PostToolUseFailure", Event::AfterCall),
            ("Stop", Event::Other),
        ],
        turn_ends: &["SessionStart", "Stop"],
        // Claude Code's events, with Gemini CLI's time and tools.
        sent: |payload| {
            let is_own_tool = [FILE_TOOLS, SHELL_TOOLS].concat().contains(&payload.tool());
            payload.text("timestamp").is_some() && payload.text("permission_mode").is_some()
                || payload.text("hook_event_name").is_some_and(|it| it.contains("ToolUse"))
                    && payload.text("tool_use_id").is_some()
                    && is_own_tool
        },
        translate: |_| {},
        answers: output::USUAL,
        start_dir_variable: Some("QWEN_PROJECT_DIR"),
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, FILE_TOOLS),
            (ToolKind::Shell, SHELL_TOOLS),
            (
                ToolKind::Read,
                &[
                    "read_file",
                    "list_directory",
                    "glob",
                    "grep_search",
                    "lsp",
                    "web_fetch",
                    "web_search",
                ],
            ),
        ],
        other_kind: unlisted::kind_of,
        command_argument: "command",
        subagents: &["agent"],
        has_call_ids: true,
        parallel_edits: true,
        intent,
        ending: gemini_family::ending,
    },
    registration: Registration {
        file: "settings.json",
        managed: "settings.json",
        form: Form::Groups(entry_with_status),
        // It would rewrite a file that has none.
        format: Some(("$version", "4")),
        pin: Some(Pin::False("disableAllHooks")),
        turns_off: |settings| settings["disableAllHooks"] == true,
        hook_keys: &[
            "/hooks",
            "/disableAllHooks",
            "/tools/executionSandbox",
            "/env/QWEN_CODE_SAFE_MODE",
            "/env/QWEN_CODE_SIMPLE",
        ],
        false_by_default: &["/disableAllHooks"],
        trust_key: None,
        comments: true,
        skills: ".qwen/skills",
        root: "\"$QWEN_PROJECT_DIR\"",
        command_suffix: Some(REFUSE_ON_FAILURE),
        next_step: None,
        lookup: Lookup::StartDir,
        shared_server: None,
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".qwen",
        user_dir: (files::USER_DIR, ""),
        signs: &[".qwen"],
        settings: &["settings.json"],
        user_settings: &["settings.json", "trustedFolders.json"],
        root_settings: &[],
        hook_files: &[],
        // Its variables can turn hooks off.
        locked: &[".env"],
        borrowed: &[],
        shared_settings: &[],
        managed_dir: "/etc/qwen-code",
        managed_settings: &["settings.json", "system-defaults.json"],
        harness: &[".qwen/{agents,commands,hooks,rules,skills}/**"],
        is_shell_bookkeeping: |_| false,
        temporary_suffixes: &[".*.tmp"],
        settings_suffixes: &[".lock", ".orig", ".tmp"],
        temporary_names: &[],
    },
    files: files::FILES,
    processes: processes::PROCESSES,
    landlock: LandlockNeeds {
        names: &["qwen", "qwen-code", "cli-entry.js"],
        open_user_dir: OpenUserDir::Always,
        home_file: None,
    },
};

/// It has tidied a file's path by the time that the hook sees it.
fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    if kind == ToolKind::Shell {
        let dir = cwd.join(payload.argument("directory").unwrap_or_default());
        // It runs bash, whatever the user's shell is.
        return Intent::command_in(Some("bash".into()), command_argument(payload)?, &dir);
    }
    Ok(Intent::write(&cwd.join(file_argument(payload)?), payload.tool()))
}
