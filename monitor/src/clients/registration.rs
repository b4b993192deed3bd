//! Adds the hook to a client's settings, and takes it out, leaving all else as it was saved.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::adapter::{Form, Pin};
use super::companion::Companion;
use super::settings_file::{PLUGIN_COMMAND, plugin_command, script_of};
use super::{Adapter, Event, SCRIPT_PATH, all, settings};
use crate::shell::split_unquoted;

/// What follows `hook` in a registration that attaches.
pub(crate) const ATTACH: &str = " --attach";

/// Which entries of a settings file are the gate's to replace or remove.
#[derive(Clone, Copy)]
pub(crate) enum Entries<'a> {
    /// Those that run it for any project. `own_script` says that the project's script is the one
    /// that `init` writes, so an entry for it counts.
    Plain { own_script: bool },
    /// The companions of the project with this root, and of projects that have been removed.
    Beneath(&'a Path),
}

/// Whether a command or a script runs the hook so that it attaches.
pub(crate) fn attaches(code: &str) -> bool {
    code.contains(&format!("hook{ATTACH}"))
}

/// The commands in `text` that run the gate, and nothing else, before a call.
pub(crate) fn commands(text: &str, adapter: &Adapter, own_script: bool) -> Vec<String> {
    let settings = settings::parse(text.as_bytes()).unwrap_or_default();
    let commands =
        settings::commands_before_calls(&settings, adapter).into_iter().map(|it| it.command);
    let entries = Entries::Plain { own_script };
    commands.filter(|it| is_gate(&json!({"command": it}), entries)).map(Into::into).collect()
}

/// `text` with `command` registered for each of the client's events, once.
pub(crate) fn register(
    text: &str,
    adapter: &Adapter,
    command: &str,
    ours: Entries<'_>,
) -> Result<String> {
    let (entry, is_grouped) = match adapter.registration.form {
        Form::Groups(entry) => (entry, true),
        Form::Entries(entry) => (entry, false),
        Form::Plugin(code) => {
            let is_free = text.trim().is_empty() || plugin_command(text).is_some();
            ensure!(is_free, "`agentwatch init` did not write it: give it another name");
            let with = |command: &str| format!("{PLUGIN_COMMAND}{}", json!(command));
            return Ok(code.replacen(&with(""), &with(command), 1));
        }
    };
    let (root, settings) = parse(text, adapter)?;
    name_format(&settings, adapter)?;
    let hooks = settings.object_value_or_create("hooks").context("`hooks` is not an object")?;
    for &(name, event) in adapter.hooks.events {
        let groups = hooks.array_value_or_create(name);
        let groups = groups.with_context(|| format!("`hooks.{name}` is not a list"))?;
        let entry = entry(command, event);
        let group = match event {
            _ if !is_grouped => entry,
            Event::BeforeCall | Event::AfterCall => json!({"matcher": "*", "hooks": [entry]}),
            _ => json!({"hooks": [entry]}),
        };
        let is_there = |other: &CstNode| other.to_serde_value().as_ref() == Some(&group);
        if !groups.elements().iter().any(is_there) {
            remove_entries(&groups, ours);
            // As a formatter would have it.
            settings.ensure_multiline();
            hooks.ensure_multiline();
            groups.ensure_multiline();
            groups.append(to_cst_value(group));
        }
    }
    Ok(root.to_string())
}

/// `text` without the hook, and without the lists that held nothing else.
pub(crate) fn unregister(text: &str, adapter: &Adapter, ours: Entries<'_>) -> Result<String> {
    if let Form::Plugin(_) = adapter.registration.form {
        return Ok(if plugin_command(text).is_some() { String::new() } else { text.to_owned() });
    }
    let (root, settings) = parse(text, adapter)?;
    let Some(hooks) = settings.object_value("hooks") else { return Ok(text.to_owned()) };
    let mut removed = false;
    for event in hooks.properties() {
        if let Some(groups) = event.array_value().filter(|it| remove_entries(it, ours)) {
            removed = true;
            if groups.elements().is_empty() {
                event.remove();
            }
        }
    }
    if !removed {
        return Ok(text.to_owned());
    }
    if let Some(property) = settings.get("hooks").filter(|_| hooks.properties().is_empty()) {
        property.remove();
    }
    remove_lone_format(&settings, adapter);
    Ok(root.to_string())
}

/// `text` with the setting of `pin`, unless that is set already.
pub(crate) fn pin(text: &str, adapter: &Adapter, pin: Pin) -> Result<String> {
    let (root, settings) = parse(text, adapter)?;
    let (switches, key, value) = match pin {
        Pin::Setting(object, key) => {
            let switches = settings.object_value_or_create(object);
            (switches.with_context(|| format!("`{object}` is not an object"))?, key, true)
        }
        Pin::False(key) => (settings, key, false),
        Pin::Table(..) | Pin::Listed(..) => return Ok(text.to_owned()),
    };
    if switches.get(key).is_none() {
        switches.append(key, value.into());
    }
    Ok(root.to_string())
}

/// `text` without what [`pin`] adds, unless other hooks are left that may rely on it.
pub(crate) fn unpin(text: &str, adapter: &Adapter, pin: Pin) -> Result<String> {
    let (key, value) = match pin {
        Pin::Setting(object, key) => (object, json!({key: true})),
        Pin::False(key) => (key, json!(false)),
        Pin::Table(..) | Pin::Listed(..) => return Ok(text.to_owned()),
    };
    let (root, settings) = parse(text, adapter)?;
    let is_ours = |it: &CstObjectProp| it.to_serde_value().as_ref() == Some(&value);
    if let Some(pin) = settings.get(key).filter(is_ours)
        && settings.get("hooks").is_none()
    {
        pin.remove();
        remove_lone_format(&settings, adapter);
    }
    Ok(root.to_string())
}

/// Has settings that are empty say which format they are in.
fn name_format(settings: &CstObject, adapter: &Adapter) -> Result<()> {
    if let Some((key, value)) = adapter.registration.format
        && settings.properties().is_empty()
    {
        settings.append(key, to_cst_value(value.parse()?));
    }
    Ok(())
}

/// Takes that out again, if nothing else is left.
fn remove_lone_format(settings: &CstObject, adapter: &Adapter) {
    let format = adapter.registration.format.and_then(|(key, _)| settings.get(key));
    if let Some(format) = format.filter(|_| settings.properties().len() == 1) {
        format.remove();
    }
}

/// `text` with `item` in the list `key` if it is `wanted`, and otherwise without.
pub(crate) fn list(
    text: &str,
    adapter: &Adapter,
    key: &str,
    item: &str,
    wanted: bool,
) -> Result<String> {
    let (root, settings) = parse(text, adapter)?;
    name_format(&settings, adapter)?;
    let list =
        settings.array_value_or_create(key).with_context(|| format!("`{key}` is not a list"))?;
    let found = list.elements().into_iter().find(|it| it.to_serde_value() == Some(item.into()));
    match (found, wanted) {
        (None, true) => drop(list.append(item.into())),
        (Some(found), false) => found.remove(),
        _ => return Ok(text.to_owned()),
    }
    if let Some(property) = settings.get(key).filter(|_| list.elements().is_empty()) {
        property.remove();
        remove_lone_format(&settings, adapter);
    }
    Ok(root.to_string())
}

/// Whether `text` turns every hook off.
pub(crate) fn disables_hooks(text: &str, adapter: &Adapter) -> bool {
    let settings = parse(text, adapter).ok().and_then(|(root, _)| root.to_serde_value());
    settings.is_some_and(|settings| (adapter.registration.turns_off)(&settings))
}

/// Accepts only what the client does, since it would ignore the hook in a file that it cannot read.
/// For that reason too, a byte order mark is dropped.
fn parse(text: &str, adapter: &Adapter) -> Result<(CstRootNode, CstObject)> {
    let text = text.trim_start_matches('\u{feff}');
    if !adapter.registration.comments && !text.trim().is_empty() {
        serde_json::from_str::<IgnoredAny>(text)?;
    }
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_trailing_commas: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text, &options)?;
    let settings = root.object_value_or_create().context("it is not a JSON object")?;
    Ok((root, settings))
}

/// Removes the gate's entries from one event's groups. Returns whether there were any.
fn remove_entries(groups: &CstArray, which: Entries<'_>) -> bool {
    let mut removed = false;
    for group in groups.elements().iter().filter_map(CstNode::as_object) {
        let Some(entries) = group.array_value("hooks") else {
            if group.to_serde_value().is_some_and(|entry| is_gate(&entry, which)) {
                removed = true;
                group.remove();
            }
            continue;
        };
        let (ours, theirs): (Vec<_>, Vec<_>) = (entries.elements().into_iter())
            .partition(|entry| entry.to_serde_value().is_some_and(|entry| is_gate(&entry, which)));
        removed |= !ours.is_empty();
        if theirs.is_empty() && !ours.is_empty() {
            group.remove();
        } else {
            ours.into_iter().for_each(CstNode::remove);
        }
    }
    removed
}

/// Whether `entry` runs the gate and nothing else. One that does more is the user's.
fn is_gate(entry: &Value, which: Entries<'_>) -> bool {
    let arguments = entry["args"].as_array().into_iter().flatten();
    let words = std::iter::once(script_of(entry)).chain(arguments).filter_map(Value::as_str);
    let whole = words.collect::<Vec<_>>().join(" ");
    let suffixes = all().rev().filter_map(|adapter| adapter.registration.command_suffix);
    let mut command = whole.as_str();
    for suffix in suffixes {
        command = command.trim_end_matches(suffix);
    }
    let Companion { beneath, command } =
        Companion::parse(command).unwrap_or(Companion { beneath: None, command });
    // A directory whose parent is missing too may be on a disk that is not mounted.
    let is_gone = |dir: &Path| !dir.exists() && dir.parent().is_some_and(Path::exists);
    let own_script = match (which, beneath) {
        (Entries::Plain { own_script }, None) => own_script,
        (Entries::Beneath(root), Some(dir)) if dir == root || is_gone(&dir) => false,
        _ => return false,
    };
    let command = match command.split_once(" ] || ") {
        Some((test, rest)) if test.starts_with("[ ! -e ") => rest,
        _ => command,
    };
    let command = command.strip_suffix(ATTACH).unwrap_or(command);
    let is_word = |text: &str| {
        let is_separator = |c: char| c.is_whitespace() || ";&|".contains(c);
        split_unquoted(&text.replace(r"\'", ""), is_separator).count() == 1
    };
    match command.strip_suffix(" hook").or(command.strip_suffix(" guard-check")) {
        Some(program) => {
            let name = program.rsplit('/').next().unwrap_or(program);
            is_word(program) && name.trim_start_matches(['"', '\'']).starts_with("agentwatch")
        }
        None => {
            let is_script = command.trim_end_matches(['"', '\'']).ends_with(SCRIPT_PATH);
            own_script && is_script && is_word(command)
        }
    }
}

fn to_cst_value(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => flag.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(to_cst_value).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.into_iter().map(|(key, it)| (key, to_cst_value(it))).collect(),
        ),
    }
}
