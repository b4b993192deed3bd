//! Lists the commands that a session's clients may start as helpers, and whose each one is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use monitor_common::role::{self, Keys};
use serde_json::Value;

use super::{UserDirs, helper_paths};
use crate::clients::commands::{Plugins, RegisteredCommand};
use crate::clients::identity::INTERPRETERS;
use crate::clients::{self, Adapter, settings_file};
use crate::records::{Helper, KnownHelpers, Rules};
use crate::sys::BytePath;

/// The programs that clients run for themselves, or for the user.
const PROGRAMS: [(Helper, &[&str]); 3] = [
    (Helper::Git, &["git"]),
    (Helper::Program, &["npm", "xdg-mime", "update-desktop-database"]),
    (
        Helper::User,
        &["editor", "sensible-editor", "vi", "vim", "nvim", "nano", "emacs", "micro", "hx"],
    ),
];
/// The most commands that are read from the user's settings, and from the project's.
const MAX_COMMANDS: usize = 200;

/// The commands in the settings of all clients.
#[derive(Default)]
struct Commands {
    user: Vec<RegisteredCommand>,
    project: Vec<RegisteredCommand>,
}

/// Gives `rules` its helpers, and lets the user's own keep their logs and state. A client may
/// start in any of `projects`.
pub(super) fn add(rules: &mut Rules, projects: &[&Path], user_dirs: &UserDirs) {
    let mut commands = Commands::default();
    clients::all().for_each(|adapter| commands.read(adapter, projects, user_dirs));
    let Commands { mut user, mut project } = commands;
    let too_many = project.len() > MAX_COMMANDS;
    project.retain(|command| !user.contains(command));
    user.truncate(MAX_COMMANDS);
    project.truncate(MAX_COMMANDS);

    let mut keys = BTreeMap::new();
    // A project's command whose arguments the client expands is known only by its program.
    let programs =
        project.iter().filter(|it| !it.is_script).map(|it| BytePath::from(&*it.words[0]));
    let programs: Vec<_> = programs.collect();
    let is_projects = |name: &str| {
        too_many
            || programs
                .iter()
                .any(|it| it.base_name() == name || it.base_name().contains(['$', '}']))
    };
    let of_clients = clients::all().map(|it| (Helper::Program, it.processes.own_programs));
    for (helper, names) in PROGRAMS.into_iter().chain(of_clients) {
        let own = names.iter().filter(|name| helper == Helper::Git || !is_projects(name));
        keys.extend(own.map(|name| (name_key(name.as_bytes()), helper)));
    }
    let names = clients::all().map(|adapter| adapter.program).chain(INTERPRETERS);
    keys.extend(names.map(|name| (name_key(name.as_bytes()), Helper::Starting)));
    let own = clients::all().flat_map(|adapter| adapter.processes.own_commands);
    keys.extend(own.map(|&(start, helper)| (keys_of([start.as_bytes()]).prefix, helper)));
    // The project's come last, so that one which imitates the user's gains nothing by it.
    let user_keys = user.iter().filter(|_| !too_many).flat_map(command_keys);
    keys.extend(user_keys.map(|key| (key, Helper::User)));
    keys.extend(project.iter().flat_map(command_keys).map(|key| (key, Helper::Project)));

    let project_servers = project.iter().any(|command| command.server.is_some());
    rules.helpers = KnownHelpers { keys: keys.into_iter().collect(), project_servers };
    rules.allowances.extend(helper_paths::allowances(&user, &rules.root, user_dirs));
}

impl Commands {
    fn read(&mut self, adapter: &Adapter, projects: &[&Path], user_dirs: &UserDirs) {
        let (paths, sources) = (&adapter.paths, &adapter.processes.commands);
        let user_dir = user_dirs.client_dir(paths);
        let in_home = user_dir.iter().flat_map(|dir| paths.user_files(dir));
        let others = sources
            .user_files
            .iter()
            .filter_map(|&(dir, name)| Some(user_dirs.find(dir)?.join(name)));
        let users: Vec<_> = in_home.chain(others).chain(paths.host_files()).map(read).collect();
        for dir in projects {
            let variables: Vec<_> =
                sources.project_variables.iter().map(|&it| (it, *dir)).collect();
            let own = users.iter().flat_map(|settings| sources.read_for(settings, dir));
            extend(&mut self.user, own, &variables, user_dirs);
            let files = paths.project_files(dir).into_iter();
            let files = files.chain(sources.project_files.iter().map(|name| dir.join(name)));
            let found = files.map(read).flat_map(|settings| sources.read(&settings));
            extend(&mut self.project, found, &variables, user_dirs);
        }
        let Some((plugins, user_dir)) = sources.plugins.as_ref().zip(user_dir) else { return };
        let list = read(user_dir.join(plugins.list));
        for (dir, is_users) in Plugins::installed(&list).take(MAX_COMMANDS) {
            let files = plugins.files.iter().map(|name| read(dir.join(name)));
            let found = files.flat_map(|settings| sources.read(&settings));
            let list = if is_users { &mut self.user } else { &mut self.project };
            extend(list, found, &[(plugins.variable, &dir)], user_dirs);
        }
    }
}

fn read(path: PathBuf) -> Value {
    settings_file::read(&path)
}

/// Adds each command as it is written, and as it is if the client expands `variables` in it.
fn extend(
    list: &mut Vec<RegisteredCommand>,
    commands: impl Iterator<Item = RegisteredCommand>,
    variables: &[(&str, &Path)],
    user_dirs: &UserDirs,
) {
    let home = user_dirs.home.as_deref().map(|home| ("HOME", home));
    // One more than count, to show that there are too many.
    for command in commands.take((MAX_COMMANDS + 1).saturating_sub(list.len())) {
        let expanded = |variables: &[(&str, &Path)]| {
            let expand = |word: &String| {
                variables.iter().fold(word.clone(), |word, (name, dir)| {
                    let dir = dir.to_string_lossy();
                    word.replace(&format!("${{{name}}}"), &dir).replace(&format!("${name}"), &dir)
                })
            };
            RegisteredCommand {
                words: command.words.iter().map(expand).collect(),
                ..command.clone()
            }
        };
        let with_home = [variables, home.as_slice()].concat();
        for form in [&[], variables, &with_home].map(expanded) {
            if !list.contains(&form) {
                list.push(form);
            }
        }
    }
}

/// The keys by which the kernel programs know `command`. An interpreter may replace its first word.
fn command_keys(command: &RegisteredCommand) -> Vec<u32> {
    let keys = keys_of(command.words.iter().map(String::as_bytes));
    let name = |program: &str| name_key(BytePath::from(program).base_name().as_bytes());
    match &command.words[..] {
        _ if command.is_script => vec![keys.last],
        [program] => vec![keys.last, name(program)],
        [program, option] if option.starts_with('-') => vec![keys.pair, name(program)],
        [_, _] => vec![keys.pair, keys.last],
        _ => vec![keys.pair],
    }
}

fn keys_of<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Keys {
    let mut keys = Keys::default();
    words.into_iter().flat_map(|word| word.iter().chain(&[0])).for_each(|&byte| keys.push(byte));
    keys
}

fn name_key(name: &[u8]) -> u32 {
    role::name_key(std::array::from_fn(|at| name.get(at).copied().filter(|_| at < 15).unwrap_or(0)))
}

/// What the kernel programs would have taken a client's child for, which executed `program`.
pub(crate) fn listed_helper(
    known: &KnownHelpers,
    program: &BytePath,
    args: &[BytePath],
) -> Option<Helper> {
    let keys = keys_of(args.iter().map(BytePath::as_bytes));
    let name = name_key(program.base_name().as_bytes());
    let find = |key| known.keys.iter().find(|(known, _)| *known == key).map(|&(_, helper)| helper);
    [keys.pair, keys.last, keys.script, keys.prefix, name].into_iter().find_map(find)
}
