//! What has to be known of a client. No field has a default, so none can be forgotten.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::commands::CommandSources;
use super::files::ClientFiles;
use super::hooks::{Event, Hooks, Tools};
use super::start::Startup;
use crate::records::{Client, Helper};
use crate::sys::{BytePath, EnvDir};

/// All that is known of one client.
pub(crate) struct Adapter {
    pub client: Client,
    /// The name of its program, which `init --client` takes too.
    pub program: &'static str,
    /// Its name in a sentence.
    pub title: &'static str,
    /// The version that the tests run, if they run it.
    pub tested: Option<&'static str>,
    pub hooks: Hooks,
    pub tools: Tools,
    pub registration: Registration,
    pub startup: Startup,
    pub paths: ClientPaths,
    pub files: ClientFiles,
    pub processes: Processes,
    pub landlock: LandlockNeeds,
}

/// Where and how the hook is registered.
pub(crate) struct Registration {
    /// The file, from its directory in a project and from its managed directory.
    pub file: &'static str,
    pub managed: &'static str,
    pub form: Form,
    /// The key with which a new file names its format, and its value in JSON.
    pub format: Option<(&'static str, &'static str)>,
    /// What else keeps a user from turning a managed hook off.
    pub pin: Option<Pin>,
    /// Whether these settings turn every hook off.
    pub turns_off: fn(&Value) -> bool,
    /// JSON pointers to the settings that register hooks or switch them on and off.
    pub hook_keys: &'static [&'static str],
    /// Those of them for which `false` is the same as being absent.
    pub false_by_default: &'static [&'static str],
    /// The key with which it notes among them that the user trusts a hook.
    pub trust_key: Option<&'static str>,
    /// The client reads comments in its settings.
    pub comments: bool,
    /// The directory of a project's skills.
    pub skills: &'static str,
    /// A shell word for the project's root, as the hook's shell sees it.
    pub root: &'static str,
    /// What an entry may append to the command.
    pub command_suffix: Option<&'static str>,
    /// What the user has yet to do before the client runs a project's hook.
    pub next_step: Option<&'static str>,
    pub lookup: Lookup,
    /// The setting without which it starts a server that all projects share.
    pub shared_server: Option<Switch>,
}

/// The shell word for the project's root, where the client has no variable for it.
pub(super) const ROOT_FROM_GIT: &str = "\"$(git rev-parse --show-toplevel 2>/dev/null || pwd)\"";

/// What a registration looks like.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// Each event has groups of entries. The function makes the entry that runs a shell command.
    Groups(fn(&str, Event) -> Value),
    /// Each event has the entries themselves.
    Entries(fn(&str, Event) -> Value),
    /// A file of its own with this code, where `""` stands for the command after
    /// [`super::settings_file::PLUGIN_COMMAND`].
    Plugin(&'static str),
}

/// Where a client that starts in a project looks for that project's registration.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// Only where it starts, so it needs a second registration for subdirectories.
    StartDir,
    /// At the top of its git worktree.
    Checkout,
    /// At the top of the repository's main checkout.
    MainCheckout,
}

/// A boolean in a TOML file, in its directory for a project or for the host.
#[derive(Clone, Copy)]
pub(crate) struct Switch {
    pub file: &'static str,
    pub table: &'static str,
    pub key: &'static str,
}

/// A host-wide setting that keeps hooks on.
#[derive(Clone, Copy)]
pub(crate) enum Pin {
    /// This key of this object is `true` in the managed settings.
    Setting(&'static str, &'static str),
    /// This key is `false` there.
    False(&'static str),
    /// This TOML file beside them holds this table.
    Table(&'static str, &'static str),
    /// This JSON file beside them has this list, which names the registration's file.
    Listed(&'static str, &'static str),
}

/// Its settings, which are locked, and how it saves them.
pub(crate) struct ClientPaths {
    /// Its directory in a project.
    pub dir: &'static str,
    /// Its directory for the user: a base, and a name in it unless that is empty.
    pub user_dir: (EnvDir, &'static str),
    /// What shows that a project uses it, from the root.
    pub signs: &'static [&'static str],
    /// The settings that it saves: in those two directories, and directly in a project.
    pub settings: &'static [&'static str],
    pub user_settings: &'static [&'static str],
    pub root_settings: &'static [&'static str],
    /// Where else it finds hooks, in either directory. A name that ends in `/` is a directory of them.
    pub hook_files: &'static [&'static str],
    /// Globs in its directory in a project for what could undo the gate, and that it never saves.
    pub locked: &'static [&'static str],
    /// Another client's settings in a project, whose hooks it runs too.
    pub borrowed: &'static [&'static str],
    /// Those that it saves in the main checkout when it runs in a linked worktree.
    pub shared_settings: &'static [&'static str],
    /// Its directory for the whole host.
    pub managed_dir: &'static str,
    /// The settings there. A name that ends in `/` is a directory of them.
    pub managed_settings: &'static [&'static str],
    /// The globs in a project that a new manifest protects.
    pub harness: &'static [&'static str],
    /// Whether its tool shell writes this path for the client, and not for the command.
    pub is_shell_bookkeeping: fn(&[u8]) -> bool,
    /// Globs for what it appends to the name of any file that it saves by renaming.
    pub temporary_suffixes: &'static [&'static str],
    /// The same for its other files beside its settings, such as locks.
    pub settings_suffixes: &'static [&'static str],
    /// Globs for the whole names of other temporary files beside its settings.
    pub temporary_names: &'static [&'static str],
}

/// The kernel programs copy more than this many bytes of a tool's command.
pub(crate) const MIN_COPIED_COMMAND: usize = 1024;

/// How its processes look to the kernel.
pub(crate) struct Processes {
    /// Whether an executable, or a script that Node.js runs, has a name of this client's.
    pub has_name: fn(&BytePath) -> bool,
    /// How the true path of such a script ends.
    pub scripts: &'static [&'static str],
    /// Whether these arguments make its executable do a small job for a client, and not be one.
    pub is_helper: fn(&[BytePath]) -> bool,
    /// Whether they make it a server that any client of the user's would use.
    pub is_shared_server: fn(&[BytePath]) -> bool,
    /// The start of the last argument of each command that it runs for itself, and what that is.
    pub own_commands: &'static [(&'static str, Helper)],
    /// Where its settings name other commands for it to run.
    pub commands: CommandSources,
    /// The tool's command, if the script of an `sh -c` is this client's wrapper around one. The
    /// script may be cut short.
    pub unwrap_command: fn(&str) -> Option<String>,
    /// The other programs that it runs for itself, by name.
    pub own_programs: &'static [&'static str],
    /// The environment variable in which it gives a command the id of its call.
    pub call_id_variable: Option<&'static str>,
    /// A variable that it gives a tool's shell and not a hook's, where nothing else tells them apart.
    pub tool_variable: Option<&'static str>,
}

/// What it needs behind a Landlock fence, which has no wildcards and forbids mounts.
pub(crate) struct LandlockNeeds {
    /// The names of its program, script and package, by which a command line names it.
    pub names: &'static [&'static str],
    pub open_user_dir: OpenUserDir,
    pub home_file: Option<HomeFile>,
}

/// When the whole of its user directory is opened, for the locks and temporary files at its top.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OpenUserDir {
    Never,
    /// When the command line names the client.
    WhenNamed,
    /// Also behind a wrapper that hides the name, since the client cannot start otherwise.
    Always,
}

/// A JSON file that it keeps directly in the home directory, which stays closed.
#[derive(Clone, Copy)]
pub(crate) struct HomeFile {
    pub name: &'static str,
    /// How the user can move it to a directory that is open.
    pub how_to_move: &'static str,
}

impl ClientPaths {
    /// Whether projects that do not use the client have its directory too, as with `.github`.
    pub(crate) fn shares_dir(&self) -> bool {
        !self.signs.contains(&self.dir)
    }

    /// Whether the project at `root` has files of the client's.
    pub(crate) fn is_used_in(&self, root: &Path) -> bool {
        self.signs.iter().any(|name| root.join(name).exists())
    }

    /// Every file of the project at `root` in which it may find hooks and servers of its own.
    pub(crate) fn project_files(&self, root: &Path) -> Vec<PathBuf> {
        let names = [self.settings, self.hook_files].concat();
        [files_in(&root.join(self.dir), &names), files_in(root, self.root_settings)].concat()
    }

    /// The same in its directory for the user.
    pub(crate) fn user_files(&self, dir: &Path) -> Vec<PathBuf> {
        files_in(dir, &[self.user_settings, self.hook_files].concat())
    }

    /// The same for the host.
    pub(crate) fn host_files(&self) -> Vec<PathBuf> {
        files_in(self.managed_dir.as_ref(), self.managed_settings)
    }
}

/// The files with these names in `dir`. A name that ends in `/` stands for the JSON files in there.
pub(super) fn files_in(dir: &Path, names: &[&str]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for name in names {
        let path = dir.join(name);
        if !name.ends_with('/') {
            files.push(path);
            continue;
        }
        let listed = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut listed =
            Vec::from_iter(listed.filter(|it| it.extension().is_some_and(|it| it == "json")));
        listed.sort();
        files.extend(listed);
    }
    files
}
