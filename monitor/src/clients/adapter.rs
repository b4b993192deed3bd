//! What has to be known of a client. No field has a default, so none can be forgotten.

use std::path::Path;

use serde_json::Value;

use super::commands::CommandSources;
use super::files::ClientFiles;
use super::intent::{Intent, IntentError};
use super::payload::Payload;
use super::start::Startup;
use super::unlisted;
use crate::records::{Client, Helper, ToolKind};
use crate::sys::{BytePath, EnvDir};

/// All that is known of one client.
pub(crate) struct Adapter {
    pub client: Client,
    /// The name of its program, which `init --client` takes too.
    pub program: &'static str,
    /// Its name in a sentence.
    pub title: &'static str,
    pub hooks: Hooks,
    pub tools: Tools,
    pub registration: Registration,
    pub startup: Startup,
    pub paths: ClientPaths,
    pub files: ClientFiles,
    pub processes: Processes,
    pub landlock: LandlockNeeds,
}

/// How it talks to its hooks.
pub(crate) struct Hooks {
    /// The events to register, and what each means.
    pub events: &'static [(&'static str, Event)],
    /// The events after which no call of the main agent is waiting to run.
    pub turn_ends: &'static [&'static str],
    /// Whether this client sent the payload.
    pub sent: fn(&Payload) -> bool,
    /// The output that refuses a call, for a reason.
    pub refusal: fn(&str) -> Value,
    /// The variable that gives a hook the directory in which the client started, if the agent can
    /// leave that directory.
    pub start_dir_variable: Option<&'static str>,
}

/// What an event means to the gate.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Event {
    /// A conversation begins.
    Start,
    BeforeCall,
    AfterCall,
    /// The client is about to do something else. The function returns the output that stops it.
    Refusable(fn(&Payload) -> Option<Value>),
    Other,
}

/// Its tools, and how it calls them.
pub(crate) struct Tools {
    /// Its own tools. Any other is judged by its name and arguments.
    pub kinds: &'static [(ToolKind, &'static [&'static str])],
    /// The argument of a shell tool that holds the command.
    pub command_argument: &'static str,
    /// The tools that start a subagent, and stay open while it works.
    pub subagents: &'static [&'static str],
    /// Each call has an id of its own. Otherwise the gate derives one, which a repeat shares.
    pub has_call_ids: bool,
    /// It may announce a second edit of a file before it has made the first.
    pub parallel_edits: bool,
    /// What a call of one of its file or shell tools would change, when run in a directory.
    pub intent: fn(ToolKind, &Payload, &Path) -> Result<Intent, IntentError>,
    pub ending: fn(&Payload) -> Ending,
}

/// What a finished call reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ending {
    pub failed: bool,
    /// Its result says that it changed a file.
    pub changed: bool,
}

/// Where and how the hook is registered.
pub(crate) struct Registration {
    /// The file for the host, from its managed directory. A project's is the first of its settings.
    pub managed: &'static str,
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
    /// The entry that runs a shell command on an event.
    pub entry: fn(&str, Event) -> Value,
    /// What `entry` may append to the command.
    pub command_suffix: Option<&'static str>,
    /// What the user has yet to do before the client runs a project's hook.
    pub next_step: Option<&'static str>,
    /// In a subdirectory it does not read the root's settings, so it needs a second registration.
    pub needs_companion: bool,
    /// The setting without which it starts a server that all projects share.
    pub shared_server: Option<Switch>,
}

/// A boolean in a TOML file, in its directory for a project or for the host.
#[derive(Clone, Copy)]
pub(crate) struct Switch {
    pub file: &'static str,
    pub table: &'static str,
    pub key: &'static str,
}

/// A host-wide switch that keeps hooks on.
#[derive(Clone, Copy)]
pub(crate) enum Pin {
    /// This key of this object is `true` in the managed settings.
    Setting(&'static str, &'static str),
    /// This TOML file beside them holds this table.
    Table(&'static str, &'static str),
}

/// Its settings, which are locked, and how it saves them.
pub(crate) struct ClientPaths {
    /// Its directory in a project.
    pub dir: &'static str,
    /// Its directory for the user: a base, and a name in it unless that is empty.
    pub user_dir: (EnvDir, &'static str),
    /// The settings in those two directories.
    pub settings: &'static [&'static str],
    /// Those that it saves in the main checkout when it runs in a linked worktree.
    pub shared_settings: &'static [&'static str],
    /// Its directory for the whole host.
    pub managed_dir: &'static str,
    /// The settings there. A name that ends in `.d` is a directory of them.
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
    /// The environment variable in which it gives a command the id of its call.
    pub call_id_variable: Option<&'static str>,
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

impl Adapter {
    pub(crate) fn event(&self, payload: &Payload) -> Event {
        let known = self.hooks.events.iter().find(|(name, _)| *name == payload.event());
        known.map_or(Event::Other, |&(_, event)| event)
    }

    /// The kind of one of its own tools.
    pub(crate) fn listed_kind(&self, tool: &str) -> Option<ToolKind> {
        self.tools.kinds.iter().find(|(_, names)| names.contains(&tool)).map(|&(kind, _)| kind)
    }

    pub(crate) fn tool_kind(&self, tool: &str) -> ToolKind {
        self.listed_kind(tool).unwrap_or_else(|| unlisted::kind(tool))
    }

    /// What the call would change.
    pub(crate) fn read_call(&self, payload: &Payload) -> Result<Intent, IntentError> {
        let cwd = || payload.cwd().map_err(IntentError::NoDirectory);
        match self.tool_kind(payload.tool()) {
            ToolKind::Read => Ok(Intent::default()),
            kind @ (ToolKind::File | ToolKind::Shell) => {
                (self.tools.intent)(kind, payload, &cwd()?)
            }
            ToolKind::Mcp | ToolKind::Other => unlisted::intent(payload, &cwd()?),
        }
    }

    /// How the call went. Only a file tool's report of a change can be checked against the kernel's.
    pub(crate) fn read_ending(&self, payload: &Payload) -> Ending {
        let Ending { failed, changed } = (self.tools.ending)(payload);
        Ending { failed, changed: changed && self.tool_kind(payload.tool()) == ToolKind::File }
    }
}
