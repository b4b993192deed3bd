//! Reading clients' settings files.

use std::path::Path;

use serde_json::Value;

use super::adapter::{Adapter, Form};
use super::all;
use super::hooks::Event;
pub(crate) use super::settings_file::parse;
use super::settings_file::{any_entries, entries, script_of};

/// A command that settings register as a hook.
pub(crate) struct HookCommand<'a> {
    pub command: &'a str,
    /// With these there is no shell, and `command` is only the program.
    pub args: Option<Vec<&'a str>>,
}

impl<'a> HookCommand<'a> {
    /// The command of one entry in a list of hooks.
    pub(crate) fn of(entry: &'a Value) -> Self {
        let args = entry["args"].as_array();
        Self {
            command: script_of(entry).as_str().unwrap_or_default(),
            args: args.map(|args| args.iter().filter_map(Value::as_str).collect()),
        }
    }
}

/// The commands that `settings` have `adapter`'s client run before each tool call.
pub(crate) fn commands_before_calls<'a>(
    settings: &'a Value,
    adapter: &Adapter,
) -> Vec<HookCommand<'a>> {
    commands_at(settings, adapter, |event| matches!(event, Event::BeforeCall))
}

/// The commands that it runs at the events at which it can be attached.
pub(crate) fn commands_that_can_attach<'a>(
    settings: &'a Value,
    adapter: &Adapter,
) -> Vec<HookCommand<'a>> {
    commands_at(settings, adapter, |event| matches!(event, Event::Start | Event::BeforeCall))
}

fn commands_at<'a>(
    settings: &'a Value,
    adapter: &Adapter,
    wanted: fn(Event) -> bool,
) -> Vec<HookCommand<'a>> {
    let names = adapter.hooks.events.iter().filter(|(_, event)| wanted(*event));
    let hooks = names.flat_map(|(name, _)| match adapter.registration.form {
        Form::Groups(_) => entries(settings, name).map(|entry| entry.hook).collect(),
        Form::Entries(_) | Form::Plugin(_) => any_entries(settings, name),
    });
    hooks.map(HookCommand::of).collect()
}

/// The entries of one settings file that register hooks or switch them on and off. Layout and the
/// order of keys do not count.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct HookEntries(Vec<(&'static str, Value)>);

impl HookEntries {
    /// False for the temporary files through which settings are saved.
    pub(crate) fn can_be_in(path: &Path) -> bool {
        path.extension()
            .is_some_and(|extension| ["json", "jsonc", "toml"].iter().any(|it| extension == *it))
    }

    /// A broken file has none.
    pub(crate) fn parse(bytes: impl AsRef<[u8]>) -> Self {
        let settings = parse(bytes.as_ref()).unwrap_or_default();
        let mut entries = Vec::new();
        for registration in all().map(|adapter| &adapter.registration) {
            for &key in registration.hook_keys {
                let counts = |value: &&Value| match value {
                    Value::Null => false,
                    Value::Object(members) => !members.is_empty(),
                    Value::Bool(false) => !registration.false_by_default.contains(&key),
                    _ => true,
                };
                let found = settings.pointer(key).map(without_trust);
                entries.extend(found.filter(|it| counts(&it)).map(|it| (key, it)));
            }
        }
        Self(entries)
    }
}

/// `value` without the notes that the user trusts a hook, and the tables that held only those.
fn without_trust(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let is_trust = |key: &str| all().any(|adapter| adapter.registration.trust_key == Some(key));
    let kept = members.iter().filter(|(key, _)| !is_trust(key));
    let kept = kept.map(|(key, value)| (key.clone(), without_trust(value)));
    kept.filter(|(_, value)| value.as_object().is_none_or(|it| !it.is_empty())).collect()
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
            ("", "[hooks.state.a]\ntrusted_hash = 'x'", true),
            ("", "[hooks.state.a]\ntrusted_hash = 'x'\nenabled = false", false),
            ("{}", r#"{"env":{"CLAUDE_CODE_SHELL_PREFIX":"x"}}"#, false),
        ];
        for (before, after, same) in cases {
            assert_eq!(
                HookEntries::parse(before) == HookEntries::parse(after),
                same,
                "{before} to {after}"
            );
        }
    }
}
