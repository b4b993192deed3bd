//! The clients that a command line starts, and whether each will run the hook.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::git::GitLayout;
use super::given::{Given, expand_home, is_users};
use super::registered::GateSearch;
use super::user_dirs::UserDirs;
use crate::clients::companion::{self, Companion};
use crate::clients::settings::HookCommand;
use crate::clients::start::{self, Obstacles, Outlook, Start};
use crate::clients::{self, Adapter, Lookup, settings_file};
use crate::records::Client;
use crate::shell::{self, Environment, Started};
use crate::sys::BytePath;
use crate::sys::path::resolve;

/// What a command line starts.
pub(crate) struct Starts {
    /// The clients in command position.
    pub clients: Vec<ClientStart>,
    /// It starts bubblewrap itself.
    pub bubblewrap: bool,
}

/// One start of a client.
pub(crate) struct ClientStart {
    pub adapter: &'static Adapter,
    pub start: Start,
    pub outlook: Outlook,
}

/// Whether a client will run the hook.
#[derive(Debug, PartialEq)]
pub(crate) enum HookState {
    Runs,
    /// No settings that it reads register the hook.
    NotRegistered,
    Blocked(Obstacles),
}

/// This process's environment.
pub(crate) fn own_environment() -> Environment {
    let text = |it: OsString| it.to_string_lossy().into_owned();
    env::vars_os().map(|(name, value)| (text(name), text(value))).collect()
}

impl Starts {
    /// Looks behind wrappers, and reads the clients' settings, so call it with the user's rights.
    pub(crate) fn find(command: &[OsString], cwd: &Path, environment: &Environment) -> Self {
        let words: Vec<_> = command.iter().map(|it| it.to_string_lossy().into_owned()).collect();
        let started = shell::started(&words, cwd, environment);
        let bubblewrap = started.iter().any(|it| Path::new(&it.words[0]).ends_with("bwrap"));
        let client = |Started { words, cwd, environment }| {
            let (adapter, arguments) = clients::started_by(&words)?;
            Some(ClientStart::new(adapter, arguments, &cwd, environment))
        };
        Self { clients: started.into_iter().filter_map(client).collect(), bubblewrap }
    }

    /// The same for a process that runs `words` itself, which takes no analysis of a shell command.
    pub(crate) fn of_process(words: &[String], cwd: &Path, environment: Environment) -> Self {
        let start = |(adapter, arguments)| ClientStart::new(adapter, arguments, cwd, environment);
        Self { clients: Vec::from_iter(clients::started_by(words).map(start)), bubblewrap: false }
    }

    /// The directories that the arguments give the clients. A settings file that they name counts
    /// only if it lies outside `root`.
    pub(crate) fn given(&self, root: &Path) -> Given {
        let mut given = Given::default();
        for ClientStart { adapter, start, outlook } in &self.clients {
            let files = outlook.given_in.iter().filter(|file| is_users(file, root));
            let listed = |file: &PathBuf| {
                Some(start::strings(&settings_file::read(file), adapter.startup.given_key?))
            };
            let in_files = files.filter_map(listed).flatten();
            let home = start.variable("HOME").map(Path::new);
            let dirs = outlook.given.iter().cloned().chain(in_files);
            let dirs = dirs.filter_map(|dir| expand_home(&dir, home));
            given.dirs.extend(dirs.map(|dir| BytePath::from(resolve(&start.cwd.join(dir)))));
            given.clients.push(adapter.client);
        }
        given
    }
}

impl ClientStart {
    pub(crate) fn new(
        adapter: &'static Adapter,
        arguments: &[String],
        cwd: &Path,
        environment: Environment,
    ) -> Self {
        let options = start::options(arguments, &adapter.startup);
        let cwd = resolve(&cwd.join(options.value(adapter.startup.directory).unwrap_or_default()));
        let repository = GitLayout::find(&cwd);
        let (base, name) = adapter.paths.user_dir;
        let variable =
            |name| environment.get(name).filter(|it| !it.is_empty()).map(|it| cwd.join(it));
        let base = variable(base.variable).or_else(|| Some(variable("HOME")?.join(base.usual?)));
        let start = Start {
            options,
            user_dir: base.map(|dir| dir.join(name).components().collect()),
            managed_dir: PathBuf::from(adapter.paths.managed_dir),
            main_checkout: repository
                .as_ref()
                .map(|it| it.main_checkout().unwrap_or(&it.top).into()),
            checkout: repository.map(|it| it.top),
            cwd,
            environment,
        };
        Self { adapter, outlook: (adapter.startup.outlook)(&start), start }
    }

    /// Whether it will run the hook. `root` is its project's.
    pub(crate) fn hook(&self, root: &Path, user_dirs: &UserDirs) -> HookState {
        let Self { adapter, start, .. } = self;
        let nearest = start.cwd.join(adapter.paths.dir).join(adapter.registration.file);
        let is_gate = |entry: &Value| {
            let mut hook = HookCommand::of(entry);
            if let Some(companion) = Companion::parse(hook.command) {
                if !companion.covers(&start.cwd) || companion::gives_way_to(&nearest) {
                    return false;
                }
                hook.command = companion.command;
            }
            GateSearch::new(root, user_dirs).hook(hook)
        };
        let registrations = (adapter.startup.registrations)(start, &is_gate);
        if registrations.iter().any(Vec::is_empty) {
            return HookState::Runs;
        }
        let mut obstacles = Obstacles::new();
        for obstacle in registrations.into_iter().flatten() {
            obstacles.extend((!obstacles.contains(&obstacle)).then_some(obstacle));
        }
        if obstacles.is_empty() { HookState::NotRegistered } else { HookState::Blocked(obstacles) }
    }

    /// Why it will not run the hook, with the fix, a sentence each. Empty if it will.
    pub(crate) fn hook_problems(&self, root: &Path, user_dirs: &UserDirs) -> Vec<String> {
        let Self { adapter, start, .. } = self;
        let causes = match self.hook(root, user_dirs) {
            HookState::Runs => Vec::new(),
            HookState::Blocked(obstacles) => obstacles,
            HookState::NotRegistered => vec![format!(
                "no settings that it reads in {} register it (run `agentwatch init --client {}` in {})",
                BytePath::from(&*start.cwd),
                adapter.program,
                BytePath::from(self.place_to_register(root)),
            )],
        };
        let title = adapter.title;
        causes.iter().map(|cause| format!("{title} will not run the hook: {cause}")).collect()
    }

    fn place_to_register<'a>(&'a self, root: &'a Path) -> &'a Path {
        let Start { checkout, main_checkout, .. } = &self.start;
        let from_main =
            self.adapter.registration.lookup == Lookup::MainCheckout && checkout != main_checkout;
        main_checkout.as_deref().filter(|_| from_main).unwrap_or(root)
    }
}

/// For each of `hooked`, why it will not run the hook when this user starts it plainly in `cwd`.
pub(crate) fn plain_hook_problems(hooked: &[Client], root: &Path, cwd: &Path) -> Vec<Vec<String>> {
    let start = |&client| ClientStart::new(clients::adapter(client), &[], cwd, own_environment());
    hooked.iter().map(|client| start(client).hook_problems(root, &UserDirs::from_env())).collect()
}
