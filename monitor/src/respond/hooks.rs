//! The entries of a client's settings file that register or disable hooks.

use std::path::Path;

use serde_json::Value;

use super::node::{Kind, Node};
use crate::policy::parse_settings;

/// Where Claude Code, Gemini CLI and Codex keep them.
const POINTERS: [&str; 7] = [
    "/hooks",
    "/disableAllHooks",
    "/allowManagedHooksOnly",
    "/hooksConfig",
    "/tools/enableHooks",
    "/features/hooks",
    "/features/codex_hooks",
];

/// The hook entries of one file. Layout and the order of keys do not count.
#[derive(Debug, Default, PartialEq)]
pub struct Hooks(Vec<(&'static str, Value)>);

impl Hooks {
    /// False for the temporary siblings through which settings are saved.
    pub fn can_be_in(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "json" || extension == "toml")
    }

    /// A file that is missing or broken registers nothing.
    pub fn of(node: Option<&Node>) -> Self {
        match node.map(|node| &node.kind) {
            Some(Kind::File(bytes)) => Self::parse(bytes.as_bytes()),
            _ => Self::default(),
        }
    }

    fn parse(text: impl AsRef<[u8]>) -> Self {
        let settings = parse_settings(text.as_ref()).unwrap_or_default();
        let entries = POINTERS.into_iter().filter_map(|at| Some((at, settings.pointer(at)?)));
        let entries = entries.filter(|(at, value)| match value {
            Value::Null => false,
            Value::Object(members) => !members.is_empty(),
            Value::Bool(false) => !matches!(*at, "/disableAllHooks" | "/allowManagedHooksOnly"),
            _ => true,
        });
        Self(entries.map(|(at, value)| (at, value.clone())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hook_entries_count() {
        let cases = [
            (r#"{"hooks":{"a":1,"b":2}}"#, r#"{ "model":"x", "hooks":{"b":2,"a":1} }"#, true),
            ("", r#"{"hooks":{},"disableAllHooks":false,"permissions":{}}"#, true),
            ("model = 'a'", "model = 'b'", true),
            ("{}", r#"{"disableAllHooks":true}"#, false),
            (r#"{"hooks":{"a":1}}"#, r#"{"hooks":{"a":2}}"#, false),
            (r#"{"hooks":{"a":1}}"#, r#"{"hooks":"#, false),
            ("{}", r#"{"hooksConfig":{"enabled":false}}"#, false),
            ("// c\n{\"hooks\":{\"a\":1}}", "// c\n{}", false),
            ("", "[features]\nhooks = false", false),
        ];
        for (before, after, same) in cases {
            assert_eq!(Hooks::parse(before) == Hooks::parse(after), same, "{before} to {after}");
        }
    }
}
