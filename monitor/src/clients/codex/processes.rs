//! Codex's processes.

use super::super::adapter::Processes;
use super::super::commands::CommandSources;
use super::super::start::own_options;
use super::start::{STARTUP, listens};
use crate::records::Helper;
use crate::sys::BytePath;

pub(super) const PROCESSES: Processes = Processes {
    has_name: |program| {
        let name = program.base_name();
        let release = name.starts_with("codex-") && name.contains("-unknown-linux-");
        matches!(name, "codex" | "codex.js") || release
    },
    scripts: &["@openai/codex/bin/codex.js"],
    is_helper,
    is_shared_server,
    // The event that it gives to the `notify` program, which only the user's settings can name.
    own_commands: &[(r#"{"type":"agent-turn-complete""#, Helper::User)],
    commands: CommandSources {
        shell_keys: &[],
        servers_key: "mcp_servers",
        user_files: &[],
        project_files: &[],
        project_variables: &[],
        plugins: None,
    },
    // It runs a plain `bash -c CMD`.
    unwrap_command: |_| None,
    own_programs: &[],
    call_id_variable: Some("CODEX_TOOL_CALL_ID"),
    tool_variable: None,
};

/// It starts its own executable to set up a sandbox and to apply a patch.
fn is_helper(args: &[BytePath]) -> bool {
    let names = ["codex-linux-sandbox", "codex-execve-wrapper", "apply_patch", "applypatch"];
    args.first().is_some_and(|first| names.contains(&first.base_name()))
        || args.iter().take(2).any(|arg| arg.as_bytes().starts_with(b"--codex-run-as"))
}

fn is_shared_server(args: &[BytePath]) -> bool {
    let options = own_options(args, &STARTUP);
    let has = |operand: &str| options.operands.iter().any(|it| it == operand);
    options.operands.first().is_some_and(|it| it == "app-server")
        && (listens(&options) || options.has("managed-daemon") || has("pid-update-loop"))
}
