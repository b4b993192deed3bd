//! Claude Code's processes.

use super::super::adapter::{MIN_COPIED_COMMAND, Processes};
use super::super::commands::{CommandSources, Plugins};
use super::files::CONFIG_HOME;
use crate::records::Helper;
use crate::sys::BytePath;

pub(super) const PROCESSES: Processes = Processes {
    has_name,
    scripts: &["@anthropic-ai/claude-code/cli.js"],
    // Its executable is also its search tools, and the first program inside its sandbox.
    is_helper: |args| {
        let is_tool = |first: &BytePath| matches!(first.base_name(), "rg" | "ugrep" | "bfs");
        args.first().is_some_and(|first| is_tool(first) || first.starts_with("/proc"))
    },
    is_shared_server: |args| {
        let words: Vec<_> = args.iter().take(3).map(BytePath::as_bytes).collect();
        matches!(words[..], [_, b"daemon", b"run"] | [_, b"bg-spare" | b"bg-pty-host", ..])
    },
    own_commands: &[
        ("\n      \\builtin echo '--- claude-code-snapshot-started", Helper::Program),
        ("{ unset -f command && TMOUT= command read", Helper::Sandbox),
    ],
    commands: CommandSources {
        shell_keys: &[
            "/statusLine/command",
            "/fileSuggestion/command",
            "/apiKeyHelper",
            "/awsAuthRefresh",
            "/awsCredentialExport",
            "/otelHeadersHelper",
        ],
        servers_key: "mcpServers",
        user_files: &[(CONFIG_HOME, ".claude.json")],
        project_files: &[".mcp.json"],
        project_variables: &["CLAUDE_PROJECT_DIR"],
        plugins: Some(Plugins {
            list: "plugins/installed_plugins.json",
            files: &["hooks/hooks.json", ".mcp.json", ".claude-plugin/plugin.json"],
            variable: "CLAUDE_PLUGIN_ROOT",
        }),
    },
    unwrap_command,
    own_programs: &[],
    call_id_variable: None,
    tool_variable: None,
};

fn has_name(program: &BytePath) -> bool {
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
