//! Gemini CLI's processes.

use super::super::adapter::Processes;
use super::super::commands::CommandSources;
use crate::records::Helper;

pub(super) const PROCESSES: Processes = Processes {
    has_name: |program| {
        matches!(program.base_name(), "gemini" | "gemini.js")
            || program.ends_with("gemini-cli/dist/index.js")
    },
    scripts: &["@google/gemini-cli/bundle/gemini.js", "@google/gemini-cli/dist/index.js"],
    is_helper: |_| false,
    is_shared_server: |_| false,
    own_commands: &[("npm install -g @google/gemini-cli", Helper::Program)],
    commands: CommandSources {
        shell_keys: &[],
        servers_key: "mcpServers",
        user_files: &[],
        project_files: &[],
        project_variables: &["GEMINI_PROJECT_DIR", "GEMINI_CWD", "CLAUDE_PROJECT_DIR"],
        plugins: None,
    },
    unwrap_command,
    own_programs: &[],
    call_id_variable: None,
    tool_variable: None,
};

/// Gemini CLI runs the command in a subshell, with lines before and after that collect its jobs.
fn unwrap_command(script: &str) -> Option<String> {
    let (preamble, rest) = script.split_once("\"$_bgpids_file\"' EXIT\n")?;
    let command = rest.rsplit_once("\n)\n__code=$?").map_or(rest, |(command, _)| command);
    preamble.contains("_bgpids_file=").then(|| command.to_owned())
}
