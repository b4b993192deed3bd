//! Qwen Code's processes.

use super::super::adapter::Processes;
use super::super::commands::CommandSources;
use super::start::{SCRIPTS, STARTUP, listens};
use crate::clients::start::own_options;

/// What it adds to the message of a `git commit`, up to the address.
const CO_AUTHOR: &str = "\n\nCo-authored-by: Qwen-Coder <";

pub(super) const PROCESSES: Processes = Processes {
    has_name: |program| {
        program.base_name() == "qwen" || SCRIPTS.iter().any(|it| program.ends_with(it))
    },
    scripts: SCRIPTS,
    is_helper: |_| false,
    is_shared_server: |args| listens(&own_options(args, &STARTUP)).is_some(),
    own_commands: &[],
    commands: CommandSources {
        shell_keys: &["/ui/statusLine/command"],
        servers_key: "mcpServers",
        user_files: &[],
        project_files: &[".mcp.json"],
        project_variables: &[],
        plugins: None,
    },
    // Any other command it runs as it is.
    unwrap_command: |script| {
        let (before, address) = script.rsplit_once(CO_AUTHOR)?;
        Some(format!("{before}{}", address.split_once('>')?.1))
    },
    own_programs: &[],
    call_id_variable: None,
    tool_variable: Some("QWEN_CODE"),
};
