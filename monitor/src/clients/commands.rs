//! The commands that settings tell a client to run: hooks, MCP servers and the like.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::files::UserPaths;
use super::settings_file::script_of;

/// Where one client finds them, beside the `hooks` of its settings.
pub(crate) struct CommandSources {
    /// JSON pointers to other shell commands.
    pub shell_keys: &'static [&'static str],
    /// The key of its table of MCP servers.
    pub servers_key: &'static str,
    /// More files of the user's, which may also have a table for each project under `projects`.
    pub user_files: UserPaths,
    /// More files of the project's, from its root.
    pub project_files: &'static [&'static str],
    /// The variables for the project's directory that it may expand before it runs a command.
    pub project_variables: &'static [&'static str],
    pub plugins: Option<Plugins>,
}

/// Its plugins, which bring hooks and servers.
pub(crate) struct Plugins {
    /// The file in its user directory that lists them.
    pub list: &'static str,
    /// The files in a plugin that register commands.
    pub files: &'static [&'static str],
    /// The variable for a plugin's directory.
    pub variable: &'static str,
}

/// One such command.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RegisteredCommand {
    /// The program and its arguments, or else one script for a shell.
    pub words: Vec<String>,
    pub is_script: bool,
    /// Its name, if it is an MCP server.
    pub server: Option<String>,
    /// The values that it is given in its environment.
    pub environment: Vec<String>,
}

impl CommandSources {
    /// The commands in `settings`.
    pub(crate) fn read(&self, settings: &Value) -> Vec<RegisteredCommand> {
        let groups = members(&settings["hooks"]).flat_map(|(_, groups)| items(groups));
        let hooks = groups.flat_map(|group| items(&group["hooks"]).chain([group]));
        let hooks = hooks.filter_map(|hook| command(script_of(hook), hook, None));
        let others = self.shell_keys.iter().filter_map(|key| settings.pointer(key));
        let others = others.filter_map(|script| command(script, &Value::Null, None));
        let servers = members(&settings[self.servers_key])
            .filter_map(|(name, server)| command(&server["command"], server, Some(name)));
        hooks.chain(others).chain(servers).collect()
    }

    /// The same in one of the user's files, with its part for `project`.
    pub(crate) fn read_for(&self, settings: &Value, project: &Path) -> Vec<RegisteredCommand> {
        let own = &settings["projects"][&*project.to_string_lossy()];
        [self.read(settings), self.read(own)].concat()
    }
}

impl Plugins {
    /// The directory of each plugin in `list`, and whether the user chose it and not a project.
    pub(crate) fn installed(list: &Value) -> impl Iterator<Item = (PathBuf, bool)> {
        let entries = members(&list["plugins"]).flat_map(|(_, entries)| items(entries));
        entries.filter_map(|it| Some((it["installPath"].as_str()?.into(), it["scope"] == "user")))
    }
}

fn command(first: &Value, entry: &Value, server: Option<&String>) -> Option<RegisteredCommand> {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let mut words = Vec::from_iter(items(first).chain([first]).filter_map(text));
    words.first()?;
    words.extend(items(&entry["args"]).filter_map(text));
    let variables = members(&entry["env"]).chain(members(&entry["environment"]));
    Some(RegisteredCommand {
        words,
        is_script: server.is_none() && !entry["args"].is_array(),
        server: server.cloned(),
        environment: variables.filter_map(|(_, value)| text(value)).collect(),
    })
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
