//! OpenCode. It has no hook commands, so `plugin.js` runs the hook from inside it.

mod files;
mod start;

use std::path::Path;

use super::adapter::{
    Adapter, ClientPaths, Form, LandlockNeeds, Lookup, OpenUserDir, Pin, Processes, ROOT_FROM_GIT,
    Registration,
};
use super::any_agent::{ANSWERS, CALL_ID_VARIABLE};
use super::commands::CommandSources;
use super::hooks::{Ending, Event, Hooks, Tools};
use super::intent::{Intent, IntentError, command_argument};
use super::payload::Payload;
use super::settings_file::PLUGIN_EVENT;
use super::start::own_options;
use crate::records::{Client, ToolKind};
use crate::shell::patch_changes;
use crate::sys::EnvDir;

const FAILURE: &str = "tool.execute.error";

pub(crate) const ADAPTER: Adapter = Adapter {
    client: Client::Opencode,
    program: "opencode",
    title: "OpenCode",
    tested: Some("1.19.5"),
    hooks: Hooks {
        events: &[
            ("chat.message", Event::Start),
            (PLUGIN_EVENT, Event::BeforeCall),
            ("tool.execute.after", Event::AfterCall),
            (FAILURE, Event::AfterCall),
        ],
        // The plugin reports the end of every call.
        turn_ends: &[],
        sent: |payload| payload.text("client") == Some("opencode"),
        translate: |_| {},
        answers: ANSWERS,
        start_dir_variable: None,
    },
    tools: Tools {
        kinds: &[
            (ToolKind::File, &["write", "edit", "apply_patch"]),
            (ToolKind::Shell, &["bash"]),
            (ToolKind::Read, &["read", "glob", "grep", "lsp", "webfetch", "websearch"]),
            (ToolKind::Other, &["plan_enter", "plan_exit"]),
        ],
        // An MCP server's tool is `SERVER_TOOL`.
        other_kind: |payload| {
            if payload.tool().contains('_') { ToolKind::Mcp } else { ToolKind::Other }
        },
        command_argument: "command",
        subagents: &["task"],
        has_call_ids: true,
        parallel_edits: true,
        intent,
        // Its file tools write even what is there already.
        ending: |payload| Ending {
            failed: payload.event() == FAILURE,
            changed: payload.event() != FAILURE,
        },
    },
    registration: Registration {
        file: start::PLUGIN,
        managed: start::MANAGED_PLUGIN,
        form: Form::Plugin(include_str!("plugin.js")),
        // For the host's settings, which it would rewrite if they had none.
        format: Some(("$schema", r#""https://opencode.ai/config.json""#)),
        pin: Some(Pin::Listed(start::SETTINGS[0], "plugin")),
        turns_off: |_| false,
        hook_keys: &["/plugin"],
        false_by_default: &[],
        trust_key: None,
        comments: true,
        skills: ".opencode/skills",
        root: ROOT_FROM_GIT,
        command_suffix: None,
        next_step: None,
        lookup: Lookup::Checkout,
        shared_server: None,
    },
    startup: start::STARTUP,
    paths: ClientPaths {
        dir: ".opencode",
        user_dir: (EnvDir::CONFIG, "opencode"),
        signs: &[".opencode", "opencode.json", "opencode.jsonc"],
        settings: start::SETTINGS,
        user_settings: &["opencode.json", "opencode.jsonc", "config.json"],
        root_settings: start::SETTINGS,
        hook_files: &[start::PLUGIN],
        // All of these run inside the client.
        locked: &["{plugin,plugins,tool,tools}"],
        borrowed: &[],
        shared_settings: &[],
        managed_dir: "/etc/opencode",
        managed_settings: &["opencode.json", "opencode.jsonc", start::MANAGED_PLUGIN],
        harness: &[".opencode/{agent,agents,command,commands,skill,skills}/**"],
        is_shell_bookkeeping: |_| false,
        temporary_suffixes: &[],
        settings_suffixes: &[],
        temporary_names: &[],
    },
    files: files::FILES,
    processes: Processes {
        has_name: |program| {
            matches!(program.base_name(), "opencode" | "opencode.exe" | ".opencode")
        },
        scripts: &["opencode-ai/bin/opencode"],
        is_helper: |_| false,
        is_shared_server: |args| start::listens(&own_options(args, &start::STARTUP)).is_some(),
        own_commands: &[],
        commands: CommandSources {
            shell_keys: &[],
            servers_key: "mcp",
            user_files: &[],
            project_files: &[],
            project_variables: &[],
            plugins: None,
        },
        unwrap_command: |_| None,
        // With these it unpacks ripgrep and language servers.
        own_programs: &["tar", "unzip"],
        call_id_variable: Some(CALL_ID_VARIABLE),
        tool_variable: None,
    },
    landlock: LandlockNeeds {
        names: &["opencode", "opencode.exe", "opencode-ai"],
        open_user_dir: OpenUserDir::Never,
        home_file: None,
    },
};

fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    let argument = |key, what| payload.argument(key).ok_or(IntentError::Missing(what));
    match payload.tool() {
        _ if kind == ToolKind::Shell => {
            let dir = cwd.join(payload.argument("workdir").unwrap_or_default());
            Intent::command(command_argument(payload)?, &dir)
        }
        "apply_patch" => {
            Ok(Intent::changes(patch_changes(argument("patchText", "`patchText`")?, cwd)?))
        }
        tool => Ok(Intent::write(&cwd.join(argument("filePath", "`filePath`")?), tool)),
    }
}
