//! Gemini CLI.

mod files;
mod processes;
mod start;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt as _;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::files::HOME;
use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Pin, Registration,
};
use super::hooks::{Event, Hooks, Tools};
use super::intent::{Intent, IntentError, command_argument, file_argument};
use super::output::{self, Answers};
use super::payload::Payload;
use super::{gemini_family, unlisted};
use crate::records::{Client, ToolKind};

/// The client looks through 50 directories, and skips ignored ones, which this search does not.
const MAX_SEARCHED: usize = 500;

const IGNORE_FAILURE: &str = " || true";

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Gemini,
    program: "gemini",
    title: "Gemini CLI",
    tested: Some("0.72.0"),
    hooks: Hooks {
        events: &[
            ("SessionStart", Event::Start),
            ("BeforeTool", Event::BeforeCall),
            ("AfterTool", Event::AfterCall),
            ("AfterAgent", Event::Other),
        ],
        turn_ends: &["SessionStart", "AfterAgent", "SessionEnd"],
        sent: |payload| {
            let event = payload.event();
            event.starts_with("Before")
                || event.starts_with("After")
                || payload.text("timestamp").is_some() && !event.contains("ToolUse")
        },
        translate: |_| {},
        answers: Answers {
            refusal: |reason| json!({"decision": "deny", "reason": reason}),
            ..output::USUAL
        },
        start_dir_variable: None,
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, &["write_file", "replace"]),
            (ToolKind::Shell, &["run_shell_command"]),
            (
                ToolKind::Read,
                &["read_file", "read_many_files", "list_directory", "glob", "grep_search"],
            ),
        ],
        other_kind: unlisted::kind_of,
        command_argument: "command",
        subagents: &[],
        has_call_ids: false,
        parallel_edits: true,
        intent,
        ending: gemini_family::ending,
    },
    registration: Registration {
        file: "settings.json",
        managed: "settings.json",
        form: Form::Groups(entry),
        format: None,
        pin: Some(Pin::Setting("hooksConfig", "enabled")),
        turns_off: |settings| settings["hooksConfig"]["enabled"] == false,
        hook_keys: &["/hooks", "/hooksConfig", "/tools/enableHooks"],
        false_by_default: &[],
        trust_key: None,
        comments: true,
        skills: ".gemini/skills",
        root: "$GEMINI_PROJECT_DIR",
        command_suffix: Some(IGNORE_FAILURE),
        next_step: Some("Gemini CLI runs a project's hooks only in a folder that you trust."),
        lookup: Lookup::StartDir,
        shared_server: None,
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".gemini",
        user_dir: (HOME, ".gemini"),
        signs: &[".gemini"],
        settings: &["settings.json", "trustedFolders.json"],
        user_settings: &["settings.json", "trustedFolders.json"],
        root_settings: &[],
        hook_files: &[],
        locked: &[],
        borrowed: &[],
        shared_settings: &[],
        managed_dir: "/etc/gemini-cli",
        managed_settings: &["settings.json"],
        harness: &[".gemini/{commands,hooks,policies,skills}/**", ".gemini/.env"],
        is_shell_bookkeeping: |_| false,
        temporary_suffixes: &[".*.tmp"],
        settings_suffixes: &[".lock", ".orig"],
        temporary_names: &[],
    },
    files: files::FILES,
    processes: processes::PROCESSES,
    landlock: LandlockNeeds {
        names: &["gemini", "gemini.js"],
        open_user_dir: OpenUserDir::Always,
        home_file: None,
    },
};

/// A hook that the shell cannot start counts as a refusal. That is right before a call, but the
/// client answers a refused turn with another, without end.
fn entry(command: &str, event: Event) -> Value {
    let on_failure = if matches!(event, Event::BeforeCall) { "" } else { IGNORE_FAILURE };
    json!({"type": "command", "command": format!("{command}{on_failure}"), "timeout": 30_000})
}

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    if kind == ToolKind::Shell {
        let dir = cwd.join(payload.argument("dir_path").unwrap_or_default());
        // It runs bash, whatever the user's shell is.
        return Intent::command_in(Some("bash".into()), command_argument(payload)?, &dir);
    }
    // The client repairs a model's path: it drops NULs and a leading `@`, and decodes `%XX`.
    let given = file_argument(payload)?.replace('\0', "");
    let bare = given.strip_prefix('@').map(|rest| rest.trim_start_matches('/'));
    let scope_exists = || given.split('/').next().is_some_and(|first| cwd.join(first).exists());
    let name = percent_decoded(bare.filter(|_| !scope_exists()).unwrap_or(&given));
    let mut path = cwd.join(&name);
    let edits = payload.tool() == "replace" && payload.argument("old_string") != Some("");
    let mut others = Vec::new();
    if edits && name.is_relative() && !path.exists() {
        others = files_ending_in(&name, cwd);
        path = others.pop().unwrap_or(path);
    }
    others.extend(bare.into_iter().flat_map(|bare| [cwd.join(bare), cwd.join(&given)]));
    let mut intent = Intent::write(&path, payload.tool());
    for other in others {
        intent.possible.extend(Intent::write(&other, payload.tool()).seen.changes);
    }
    Ok(intent)
}

/// `text` decoded as by JavaScript's `decodeURIComponent`, or as it is where that would fail.
fn percent_decoded(text: &str) -> PathBuf {
    let decode = || {
        let mut parts = text.split('%');
        let mut bytes = Vec::from(parts.next()?);
        for part in parts {
            bytes.push(u8::from_str_radix(part.get(..2)?, 16).ok()?);
            bytes.extend(&part.as_bytes()[2..]);
        }
        str::from_utf8(&bytes).is_ok().then(|| OsString::from_vec(bytes))
    };
    decode().map_or_else(|| text.into(), PathBuf::from)
}

/// The files that `replace` may take a relative `name` to mean when nothing has that name.
fn files_ending_in(name: &Path, root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut queue = VecDeque::from([root.to_owned()]);
    for _ in 0..MAX_SEARCHED {
        let Some(dir) = queue.pop_front() else { break };
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let path = entry.path();
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let ends = path.to_string_lossy().ends_with(&*name.to_string_lossy());
                found.extend((ends && path.file_name() == name.file_name()).then_some(path));
            } else if !path.ends_with(".git") && !path.ends_with("node_modules") {
                queue.push_back(path);
            }
        }
    }
    found
}
