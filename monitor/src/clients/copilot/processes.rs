//! Copilot CLI's processes.

use super::super::adapter::Processes;
use super::super::commands::CommandSources;
use super::files::USER_DIR;
use super::start::{STARTUP, listens};
use crate::clients::start::own_options;
use crate::records::Helper;

pub(super) const PROCESSES: Processes = Processes {
    has_name: |program| {
        program.base_name() == "copilot" || program.ends_with("copilot/npm-loader.js")
    },
    scripts: &["@github/copilot/npm-loader.js"],
    is_helper: |_| false,
    is_shared_server: |args| listens(&own_options(args, &STARTUP)).is_some(),
    own_commands: &[
        ("printf %s '__copilot_login_env_snapshot", Helper::Program),
        // It watches over a detached command, whose own shell it starts.
        ("__copilot_pid_path=$1; __copilot_exit_path", Helper::Sandbox),
    ],
    commands: CommandSources {
        shell_keys: &["/statusLine/command"],
        servers_key: "mcpServers",
        user_files: &[(USER_DIR, "mcp-config.json")],
        project_files: &[".mcp.json", ".github/mcp.json"],
        project_variables: &[],
        plugins: None,
    },
    // Only its sandbox adds to the command.
    unwrap_command: |script| script.strip_prefix("stty raw -echo 2>/dev/null; ").map(Into::into),
    own_programs: &["tgrep"],
    call_id_variable: None,
    tool_variable: Some("COPILOT_AGENT_SESSION_ID"),
};
