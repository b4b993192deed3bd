//! What keeps Codex from running a hook: its switch, and its trust in the project and in each hook.

use std::path::PathBuf;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::config::{Config, project_dirs};
use crate::clients::settings_file::{self, Entry, entries};
use crate::clients::start::{IsGate, Obstacles, Start};
use crate::sys::BytePath;

/// Its timeout for a hook that names none, in seconds.
const DEFAULT_TIMEOUT: u64 = 600;

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Managed,
    User,
    Project,
}

pub(super) fn registrations(start: &Start, is_gate: IsGate<'_>) -> Vec<Obstacles> {
    let config = Config::read(start);
    let mut found = Vec::new();
    for (source, file) in files(start) {
        let settings = settings_file::read(&file);
        for entry in entries(&settings, "PreToolUse").filter(|entry| is_gate(entry.hook)) {
            let mut obstacles = Vec::from_iter(switched_off(&config));
            if source != Source::Managed {
                let Entry { group_index, index, .. } = entry;
                let key = format!("{}:pre_tool_use:{group_index}:{index}", file.display());
                obstacles.extend(only_managed(&config));
                obstacles.extend(
                    untrusted_project(start, &config).filter(|_| source == Source::Project),
                );
                obstacles.extend(untrusted_hook(start, &config, &key, &entry));
            }
            found.push(obstacles);
        }
    }
    found
}

/// The files that can register hooks. A linked worktree gets those of the main checkout.
fn files(start: &Start) -> Vec<(Source, PathBuf)> {
    let in_project = project_dirs(start).map(|dir| {
        let inner = start.checkout.as_ref().and_then(|top| dir.strip_prefix(top).ok());
        let in_main = start.main_checkout.as_ref().zip(inner).map(|(main, inner)| main.join(inner));
        (Source::Project, in_main.as_deref().unwrap_or(dir).join(".codex"))
    });
    let users = start.user_dir.clone().map(|dir| (Source::User, dir));
    let dirs =
        [(Source::Managed, start.managed_dir.clone())].into_iter().chain(users).chain(in_project);
    let files = dirs
        .flat_map(|(source, dir)| ["hooks.json", "config.toml"].map(|it| (source, dir.join(it))));
    files.chain([(Source::Managed, start.managed_dir.join("requirements.toml"))]).collect()
}

fn switched_off(config: &Config) -> Option<String> {
    let (on, origin) = config.all().chain([&config.requirements]).rev().find_map(|layer| {
        let features = &layer.settings["features"];
        Some((features["hooks"].as_bool().or(features["codex_hooks"].as_bool())?, &layer.origin))
    })?;
    (!on).then(|| format!("{origin} turns features.hooks off (remove that)"))
}

fn only_managed(Config { requirements, .. }: &Config) -> Option<String> {
    (requirements.settings["allow_managed_hooks_only"] == true).then(|| {
        let origin = &requirements.origin;
        format!("{origin} sets allow_managed_hooks_only (root can run `agentwatch init --managed`)")
    })
}

fn untrusted_project(start: &Start, config: &Config) -> Option<String> {
    let project = BytePath::from(start.main_checkout.as_deref().unwrap_or(&start.cwd));
    (!config.trusted).then(|| match start.flag("ignore-user-config") {
        Some(flag) => format!("{flag} drops its trust in {project} (leave that out)"),
        None => format!("{} does not trust {project} (say yes when Codex asks)", own_file(config)),
    })
}

fn untrusted_hook(start: &Start, config: &Config, key: &str, entry: &Entry<'_>) -> Option<String> {
    let state = |field: &str| {
        let mut layers = config.user.iter().chain(&config.flags).rev();
        layers.find_map(|it| Some((it.settings["hooks"]["state"][key].get(field)?, &it.origin)))
    };
    if let Some((Value::Bool(false), origin)) = state("enabled") {
        return Some(format!("{origin} has enabled = false for the hook (turn it on with /hooks)"));
    }
    let how = match state("trusted_hash") {
        _ if start.options.has("dangerously-bypass-hook-trust") => return None,
        Some((trusted, _)) if *trusted == hash(entry) => return None,
        Some(_) => "trusts only an earlier form of the hook",
        None => "does not trust the hook yet",
    };
    Some(format!("{} {how} (trust it with /hooks)", own_file(config)))
}

fn own_file(config: &Config) -> &str {
    config.user.first().map_or("its configuration", |layer| &layer.origin)
}

/// The hash by which it remembers a hook that the user has trusted.
fn hash(Entry { group, hook, .. }: &Entry<'_>) -> String {
    let mut handler = json!({"async": false, "timeout": DEFAULT_TIMEOUT});
    for (key, value) in hook.as_object().into_iter().flatten() {
        handler[key] = value.clone();
    }
    let mut identity = json!({"event_name": "pre_tool_use", "hooks": [handler]});
    if let Some(matcher) = group.get("matcher") {
        identity["matcher"] = matcher.clone();
    }
    identity.sort_all_objects();
    let sum = digest(&SHA256, identity.to_string().as_bytes());
    sum.as_ref().iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}
