//! The configuration that Codex reads as it starts.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::clients::settings_file;
use crate::clients::start::{Layer, Start};

/// A deeper key sets nothing that matters here, and its value would take a deep stack.
const MAX_KEY_PARTS: usize = 16;

/// Its configuration, by where it comes from. Each list has the weakest first.
pub(super) struct Config {
    host: Layer,
    pub user: Vec<Layer>,
    /// Empty unless the project is trusted.
    project: Vec<Layer>,
    pub flags: Vec<Layer>,
    pub requirements: Layer,
    pub trusted: bool,
}

impl Config {
    pub(super) fn read(start: &Start) -> Self {
        let read = |path: PathBuf| Layer::at(&path, settings_file::read(&path));
        let own = start.user_dir.as_ref().filter(|_| !start.options.has("ignore-user-config"));
        let user = own.map(|dir| dir.join("config.toml")).into_iter().chain(profile(start));
        let mut config = Self {
            host: read(start.managed_dir.join("config.toml")),
            user: user.map(read).collect(),
            project: Vec::new(),
            flags: flags(start),
            requirements: read(start.managed_dir.join("requirements.toml")),
            trusted: false,
        };
        let dirs = [Some(&start.cwd), start.checkout.as_ref(), start.main_checkout.as_ref()];
        let level = dirs.into_iter().flatten().find_map(|dir| {
            let dir = dir.to_str()?;
            config.all().rev().find_map(|it| it.settings["projects"][dir]["trust_level"].as_str())
        });
        config.trusted = level.map_or(start.options.has("trust"), |level| level == "trusted");
        if config.trusted {
            config.project =
                project_dirs(start).map(|it| read(it.join(".codex/config.toml"))).collect();
        }
        config
    }

    /// The weakest first.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        [&self.host].into_iter().chain(&self.user).chain(&self.project).chain(&self.flags)
    }
}

/// The directories whose `.codex` it reads: from the top of the worktree down to its own.
pub(super) fn project_dirs(start: &Start) -> impl Iterator<Item = &Path> {
    let top = start.checkout.as_ref().unwrap_or(&start.cwd);
    let dirs: Vec<_> = start.cwd.ancestors().take_while(|dir| dir.starts_with(top)).collect();
    dirs.into_iter().rev()
}

/// The file of `--profile`.
pub(super) fn profile(start: &Start) -> Option<PathBuf> {
    let name = start.options.value("p profile")?;
    Some(start.user_dir.as_ref()?.join(format!("{name}.config.toml")))
}

/// What `-c`, `--enable` and `--disable` set.
fn flags(start: &Start) -> Vec<Layer> {
    let mut layers = Vec::new();
    let pairs = start.options.values("c config").filter_map(|it| it.split_once('='));
    for (key, text) in pairs.filter(|(key, _)| key.split('.').count() <= MAX_KEY_PARTS) {
        let value = toml::from_str::<Value>(&format!("it = {text}"));
        let value = value.map_or_else(|_| text.trim().into(), |table| table["it"].clone());
        let nested = key.trim().rsplit('.').fold(value, |inner, name| json!({name: inner}));
        layers.push(Layer::new(format_args!("`-c {key}`"), nested));
    }
    for (flag, on) in [("enable", true), ("disable", false)] {
        layers.extend(start.options.values(flag).map(|name| {
            Layer::new(format_args!("`--{flag} {name}`"), json!({"features": {name: on}}))
        }));
    }
    layers
}
