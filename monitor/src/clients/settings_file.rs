//! The contents of a settings file, whichever client it is for.

use std::path::Path;
use std::slice;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use serde_json::{Value, json};

use crate::sys::{file, text};

/// The largest file that [`read`] takes. A client may keep its history beside its settings.
const MAX_BYTES: u64 = 16 << 20;

/// What stands before the hook's command, as a JSON string, in a plugin that `init` writes.
pub(super) const PLUGIN_COMMAND: &str = "const AGENTWATCH_COMMAND = ";
/// The event for which such a plugin is taken to register it.
pub(super) const PLUGIN_EVENT: &str = "tool.execute.before";

/// Settings in JSON, TOML, or JSON with comments, or those that a plugin stands for.
pub(crate) fn parse(bytes: &[u8]) -> Option<Value> {
    let text = text::decode_lossy(bytes);
    serde_json::from_str(&text)
        .or_else(|_| toml::from_str(&text))
        .ok()
        .or_else(|| CstRootNode::parse(&text, &ParseOptions::default()).ok()?.to_serde_value())
        .or_else(|| Some(json!({"hooks": {PLUGIN_EVENT: [{"command": plugin_command(&text)?}]}})))
}

/// The command that a plugin runs, if `init` wrote it.
pub(super) fn plugin_command(code: &str) -> Option<String> {
    let mut lines = code.lines().filter_map(|line| line.strip_prefix(PLUGIN_COMMAND));
    serde_json::from_str(lines.next()?.trim_end().strip_suffix(';')?).ok()
}

/// The settings at `path`. A file that is missing or broken has none.
pub(crate) fn read(path: &Path) -> Value {
    file::read_up_to(path, MAX_BYTES).ok().flatten().and_then(|it| parse(&it)).unwrap_or_default()
}

/// A registered hook, and its place among those of its event.
pub(crate) struct Entry<'a> {
    pub group: &'a Value,
    pub group_index: usize,
    pub hook: &'a Value,
    pub index: usize,
}

/// The hooks that `settings` register for `event`.
pub(crate) fn entries<'a>(
    settings: &'a Value,
    event: &str,
) -> impl Iterator<Item = Entry<'a>> + use<'a> {
    let items = |list: &'a Value| list.as_array().into_iter().flatten().enumerate();
    items(&settings["hooks"][event]).flat_map(move |(group_index, group)| {
        items(&group["hooks"]).map(move |(index, hook)| Entry { group, group_index, hook, index })
    })
}

/// The hooks for `event`, for a client that takes them with or without groups, and its events'
/// names in either case.
pub(super) fn any_entries<'a>(settings: &'a Value, event: &str) -> Vec<&'a Value> {
    let events = settings["hooks"].as_object().into_iter().flatten();
    let lists = events.filter(|(name, _)| name.eq_ignore_ascii_case(event));
    let items = lists.filter_map(|(_, list)| list.as_array()).flatten();
    items.flat_map(|it| it["hooks"].as_array().map_or(slice::from_ref(it), Vec::as_slice)).collect()
}

/// The command of one hook.
pub(super) fn script_of(entry: &Value) -> &Value {
    entry.get("bash").unwrap_or(&entry["command"])
}
