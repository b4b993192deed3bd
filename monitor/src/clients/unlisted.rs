//! Tools that no adapter lists, such as an MCP server's: judged by their names and arguments.

use std::path::Path;

use super::intent::{Intent, IntentError, change, locate};
use super::payload::Payload;
use crate::records::{Effect, ToolKind};

const READS: &[&str] = &[
    "read",
    "get",
    "list",
    "search",
    "find",
    "grep",
    "glob",
    "view",
    "show",
    "stat",
    "status",
    "tree",
    "info",
    "diff",
    "log",
    "blame",
    "fetch",
    "query",
    "describe",
    "inspect",
    "cat",
    "ls",
    "check",
    "analyze",
    "diagnostics",
    "hover",
    "definition",
    "references",
    "symbols",
    "outline",
];
const WRITES: &[&str] = &[
    "write", "edit", "create", "update", "replace", "insert", "append", "patch", "save", "put",
    "set", "modify", "copy",
];
const REMOVES: &[&str] = &["delete", "remove", "move", "rename", "rm", "mv", "unlink"];
const RUNS: &[&str] = &["run", "exec", "execute", "shell", "bash", "terminal"];

const PATH_ARGUMENTS: &[&str] =
    &["file_path", "notebook_path", "path", "filePath", "relative_path", "destination", "new_path"];
/// Arguments that name a path which changes only if the tool moves it.
const SOURCE_ARGUMENTS: &[&str] = &["source", "old_path"];

pub(crate) fn kind(tool: &str) -> ToolKind {
    if tool.starts_with("mcp_") { ToolKind::Mcp } else { ToolKind::Other }
}

pub(super) fn kind_of(payload: &Payload) -> ToolKind {
    kind(payload.tool())
}

/// A tool whose name does not say that it reads is taken to write the paths that it is given.
pub(crate) fn intent(kind: ToolKind, payload: &Payload, cwd: &Path) -> Result<Intent, IntentError> {
    let tool = payload.tool();
    let words = words(tool);
    let says = |verbs: &[&str]| words.iter().any(|word| verbs.contains(&word.as_str()));
    if let Some(command) = payload.argument("command").filter(|_| says(RUNS)) {
        // It may run on another machine, so its paths are not facts about this one.
        let mut intent = Intent::command(command, cwd)?;
        intent.possible = std::mem::take(&mut intent.seen.changes);
        return Ok(intent);
    }
    let removes = says(REMOVES);
    let writes = removes || says(WRITES);
    if !writes && (says(READS) || says(RUNS)) {
        return Ok(Intent::default());
    }
    let effect = if removes { Effect::Entry } else { Effect::Content };
    let keys = PATH_ARGUMENTS.iter().chain(if removes { SOURCE_ARGUMENTS } else { &[] });
    let paths = keys.filter_map(|key| payload.argument(key)).filter(|path| !path.is_empty());
    let changes = paths.map(|path| change(&locate(path, cwd), effect, tool)).collect();
    let mut intent = if writes {
        Intent::changes(changes)
    } else {
        Intent { possible: changes, ..Intent::default() }
    };
    intent.seen.opaque = kind == ToolKind::Mcp;
    Ok(intent)
}

/// The lower-case words of a tool's name, without its server's where that can be told apart.
fn words(tool: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in tool.rsplit("__").next().unwrap_or(tool).chars() {
        if !c.is_alphanumeric() || c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        spaced.extend(c.to_lowercase().filter(|c| c.is_alphanumeric()));
        after_lower = c.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
