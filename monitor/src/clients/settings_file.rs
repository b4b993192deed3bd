//! The contents of a settings file, whichever client it is for.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::CstRootNode;
use serde_json::Value;

use crate::sys::{file, text};

/// The largest file that [`read`] takes. A client may keep its history beside its settings.
const MAX_BYTES: u64 = 16 << 20;

/// Settings in JSON, TOML, or JSON with comments.
pub(crate) fn parse(bytes: &[u8]) -> Option<Value> {
    let text = text::decode_lossy(bytes);
    serde_json::from_str(&text)
        .or_else(|_| toml::from_str(&text))
        .ok()
        .or_else(|| CstRootNode::parse(&text, &ParseOptions::default()).ok()?.to_serde_value())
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
