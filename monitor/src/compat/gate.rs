use std::path::Path;

use anyhow::Result;

use self::caller::Caller;
use self::shell::{Analysis, Change, TooComplex};
use super::convert::thaw;
use super::instance::Instance;
use super::policy::{Effect, Ruling};
use super::record::Name;
use crate::clients::{self, IntentError};
use crate::hook::caller::Position;

pub fn change(path: &Path, effect: Effect, by: &str) -> Change {
    Change::freeze(clients::change(path, effect, by))
}

#[derive(Debug, Default)]
pub struct Intent {
    pub seen: Analysis,
    pub possible: Vec<Change>,
}

impl Intent {
    pub fn command(command: &str, cwd: &Path) -> Result<Self> {
        clients::Intent::command(command, cwd).map(Self::freeze).map_err(|error| match error {
            IntentError::TooComplex(error) => TooComplex::freeze(error).into(),
            other => other.into(),
        })
    }

    pub fn changes(changes: Vec<Change>) -> Self {
        Self::freeze(clients::Intent::changes(changes.iter().map(Change::thaw).collect()))
    }

    pub fn write(path: &Path, by: &str) -> Self {
        Self::freeze(clients::Intent::write(path, by))
    }

    pub fn only_reads(&self) -> bool {
        self.thaw().only_reads()
    }

    fn freeze(intent: clients::Intent) -> Self {
        let possible = intent.possible.into_iter().map(Change::freeze).collect();
        Self { seen: Analysis::freeze(intent.seen), possible }
    }

    fn thaw(&self) -> clients::Intent {
        let possible = self.possible.iter().map(Change::thaw).collect();
        clients::Intent { seen: self.seen.thaw(), possible, ..Default::default() }
    }
}

#[derive(Debug)]
pub struct Refusal {
    pub paths: Vec<Name>,
    pub reason: String,
}

impl Refusal {
    pub fn undecided(error: &anyhow::Error) -> Self {
        Self::freeze(crate::hook::Refusal::undecided(error))
    }

    fn freeze(refusal: crate::hook::Refusal) -> Self {
        Self { paths: refusal.paths, reason: refusal.reason }
    }
}

pub struct Gate<'a> {
    instance: &'a Instance,
    caller: &'a Caller,
    cwd: &'a Path,
}

impl<'a> Gate<'a> {
    pub fn new(instance: &'a Instance, caller: &'a Caller, cwd: &'a Path) -> Self {
        Self { instance, caller, cwd }
    }

    pub fn decide(&self, intent: &Intent) -> Option<Refusal> {
        self.with(|gate| gate.decide(&intent.thaw())).map(Refusal::freeze)
    }

    pub fn rulings(&self, intent: &Intent) -> Result<Vec<Ruling>> {
        let rulings = self.with(|gate| gate.rulings(&intent.thaw()))?;
        Ok(rulings.into_iter().map(Ruling::freeze).collect())
    }

    fn with<T>(&self, work: impl FnOnce(crate::hook::Gate<'_>) -> T) -> T {
        let position = match self.caller {
            Caller::InSession(_, sessions) => Position::InSession(&thaw::<Vec<_>>(sessions)),
            Caller::CutOff => Position::CutOff,
            Caller::Outside(_) => Position::Outside,
        };
        work(crate::hook::Gate::new(&self.instance.inner, position, self.cwd))
    }
}

pub mod caller {
    use procfs::process::Process;

    use crate::clients::processes;
    use crate::compat::convert::freeze;
    use crate::compat::instance::Instance;
    use crate::compat::server::connection::Connection;
    use crate::compat::server::protocol::Context;
    use crate::hook::caller;

    pub enum Caller {
        InSession(Connection, Vec<Context>),
        CutOff,
        Outside(Option<Connection>),
    }

    impl Caller {
        pub fn find(instance: &Instance) -> Self {
            match caller::Caller::find(&instance.inner) {
                // To leave a session out would be to leave out its rules.
                caller::Caller::InSession(daemon, sessions) => freeze(&sessions)
                    .map_or(Self::CutOff, |sessions| Self::InSession(Connection(daemon), sessions)),
                caller::Caller::Outside(daemon) => Self::Outside(daemon.map(Connection)),
                _ => Self::CutOff,
            }
        }
    }

    pub fn require_user(instance: &Instance, command: &str) -> anyhow::Result<Option<Connection>> {
        Ok(caller::require_user(&instance.inner, command)?.map(Connection))
    }

    pub fn client_above_process(process: &Process) -> Option<&'static str> {
        Some(processes::client_above(process)?.program)
    }

    forward! {
        fn client_above() -> Option<&'static str> = caller::client_above;
        fn is_typed() -> bool = caller::is_typed;
    }
}

pub mod client {
    use crate::compat::record::Client;
    use crate::{clients, records};

    pub static ADAPTERS: [&Adapter; 3] = [
        &Adapter::new(Client::Gemini, records::Client::Gemini),
        &Adapter::new(Client::Codex, records::Client::Codex),
        &Adapter::new(Client::Claude, records::Client::Claude),
    ];

    pub struct Adapter {
        pub client: Client,
        pub program: &'static str,
        pub(super) inner: &'static clients::Adapter,
    }

    impl Adapter {
        const fn new(client: Client, same: records::Client) -> Self {
            let inner = clients::adapter(same);
            Self { client, program: inner.program, inner }
        }
    }
}

pub mod grants {
    use std::path::PathBuf;
    use std::time::Duration;

    use anyhow::Result;
    use serde::Serialize;

    use crate::compat::convert::{freeze, socket_error};
    use crate::compat::instance::Instance;
    use crate::compat::record::{Grant, Name, SessionId};
    use crate::grants::{self, ActiveGrant};

    #[derive(Debug, Serialize)]
    pub struct Held {
        pub session: Option<SessionId>,
        #[serde(flatten)]
        pub grant: Grant,
    }

    fn held(grants: Vec<ActiveGrant>) -> Vec<Held> {
        let one =
            |it: ActiveGrant| Some(Held { grant: freeze(&it.grant).ok()?, session: it.session });
        grants.into_iter().filter_map(one).collect()
    }

    pub struct Grants {
        inner: grants::Grants,
    }

    impl Grants {
        pub fn new(instance: Instance, cwd: PathBuf) -> Self {
            Self { inner: grants::Grants::new(instance.inner, cwd) }
        }

        pub fn activate(&self, paths: &[Name], lifetime: Duration) -> Result<Vec<Held>> {
            self.inner.activate(paths, lifetime).map(held).map_err(socket_error)
        }

        pub fn unlock(
            &self,
            paths: &[Name],
            lifetime: Duration,
            session: Option<SessionId>,
        ) -> Result<Vec<Held>> {
            self.inner.unlock(paths, lifetime, session).map(held).map_err(socket_error)
        }

        pub fn deactivate(&self) -> Result<Vec<Held>> {
            self.inner.deactivate().map(held).map_err(socket_error)
        }

        pub fn lock(&self, session: Option<SessionId>) -> Result<Vec<Held>> {
            self.inner.lock(session).map(held).map_err(socket_error)
        }

        pub fn list(&self) -> Result<(Vec<Held>, Option<anyhow::Error>)> {
            let (grants, error) = self.inner.list().map_err(socket_error)?;
            Ok((held(grants), error.map(socket_error)))
        }
    }
}

pub mod hook {
    use std::io::Read;

    use crate::compat::instance::Instance;

    pub fn answer(instance: &Instance, input: impl Read) -> Option<serde_json::Value> {
        crate::hook::answer(&instance.inner, input)
    }
}

pub mod install {
    use std::fs::File;
    use std::io;
    use std::path::{Path, PathBuf};

    use anyhow::Result;

    use super::client::{ADAPTERS, Adapter};
    use crate::{clients, install, sys};

    pub const SCRIPT_PATH: &str = clients::SCRIPT_PATH;

    forward! {
        fn save(path: &Path, text: &str, mode: u32) -> io::Result<()> = sys::file::save;
        fn take_turn(file: &Path) -> io::Result<File> = sys::file::lock_parent;
    }

    #[derive(Debug)]
    pub struct Edit {
        pub path: PathBuf,
        pub before: Option<String>,
        pub after: Option<String>,
    }

    impl Edit {
        pub fn of(path: PathBuf) -> Result<Self> {
            install::Edit::of(path).map(Self::freeze)
        }

        pub fn action(&self) -> &'static str {
            self.thaw().action()
        }

        pub fn diff(&self) -> String {
            self.thaw().diff()
        }

        pub fn apply(&self) -> Result<()> {
            self.thaw().apply()
        }

        fn freeze(edit: install::Edit) -> Self {
            Self { path: edit.path, before: edit.before, after: edit.after }
        }

        fn thaw(&self) -> install::Edit {
            let Self { path, before, after } = self;
            install::Edit { path: path.clone(), before: before.clone(), after: after.clone() }
        }
    }

    #[derive(Default)]
    pub struct Plan {
        pub edits: Vec<Edit>,
        pub notes: Vec<String>,
    }

    impl Plan {
        pub fn apply(&self) -> (usize, Result<()>) {
            let edits = self.edits.iter().map(Edit::thaw).collect();
            install::Plan { edits, notes: self.notes.clone(), ..Default::default() }.apply()
        }

        fn freeze(plan: install::Plan) -> Self {
            Self { edits: plan.edits.into_iter().map(Edit::freeze).collect(), notes: plan.notes }
        }
    }

    pub enum Launcher {
        Program(PathBuf),
        Script,
    }

    pub enum Site {
        Project(PathBuf),
        Host(PathBuf),
    }

    impl Site {
        pub fn likely_clients(&self) -> Vec<&'static Adapter> {
            let frozen = |likely: &clients::Adapter| {
                ADAPTERS.into_iter().find(|it| it.inner.client == likely.client)
            };
            self.thaw().likely_clients().into_iter().filter_map(frozen).collect()
        }

        pub fn init(&self, clients: &[&Adapter], launcher: &Launcher) -> Result<Plan> {
            let clients = Vec::from_iter(clients.iter().map(|it| it.inner));
            let launcher = match launcher {
                Launcher::Program(path) => install::Launcher::Program(path.clone()),
                Launcher::Script => install::Launcher::Script,
            };
            self.thaw().init(&clients, &launcher, None).map(Plan::freeze)
        }

        pub fn uninit(&self, clients: &[&Adapter]) -> Result<Plan> {
            self.thaw().uninit(&Vec::from_iter(clients.iter().map(|it| it.inner))).map(Plan::freeze)
        }

        fn thaw(&self) -> install::Site {
            match self {
                Self::Project(dir) => install::Site::Project(dir.clone()),
                Self::Host(dir) => install::Site::Host(dir.clone()),
            }
        }
    }
}

pub mod log {
    use std::path::PathBuf;

    use anyhow::Result;

    use crate::compat::instance::Instance;
    use crate::policies::UserDirs;

    pub fn directory(instance: &Instance) -> Result<PathBuf> {
        UserDirs::from_env().writable_state_dir(&instance.inner)
    }

    pub fn allow_log(instance: &Instance) -> Result<PathBuf> {
        crate::hook::log::allow_log(&instance.inner)
    }
}

pub mod shell {
    use std::path::{Path, PathBuf};

    use crate::compat::policy::Effect;
    use crate::shell;

    pub const MAX_COMMAND: usize = shell::MAX_COMMAND;
    pub const MAX_NESTING: usize = shell::MAX_NESTING;

    pub fn analyse(
        command: &str,
        cwd: &Path,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Analysis, TooComplex> {
        shell::analyse(command, cwd, variable).map(Analysis::freeze).map_err(TooComplex::freeze)
    }

    pub fn patch_changes(patch: &str, cwd: &Path) -> Result<Vec<Change>, TooComplex> {
        let changes = shell::patch_changes(patch, cwd).map_err(TooComplex::freeze)?;
        Ok(changes.into_iter().map(Change::freeze).collect())
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Change {
        pub path: PathBuf,
        pub effect: Effect,
        pub recursive: bool,
        pub by: String,
        pub git: bool,
    }

    impl Change {
        pub(super) fn freeze(change: shell::Change) -> Self {
            let shell::Change { path, effect, recursive, by, git, .. } = change;
            Self { path, effect, recursive, by, git }
        }

        pub(super) fn thaw(&self) -> shell::Change {
            let Self { path, effect, recursive, by, git } = self.clone();
            let sweep = matches!(&*by, "git clean" | "git stash");
            shell::Change { path, effect, recursive, by, git, sweep }
        }
    }

    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Analysis {
        pub changes: Vec<Change>,
        pub partly_known: Vec<Change>,
        pub opaque: bool,
        pub agentwatch: Vec<Vec<String>>,
    }

    impl Analysis {
        pub(super) fn freeze(analysis: shell::Analysis) -> Self {
            Self {
                changes: analysis.changes.into_iter().map(Change::freeze).collect(),
                partly_known: analysis.partly_known.into_iter().map(Change::freeze).collect(),
                opaque: analysis.opaque,
                agentwatch: analysis.agentwatch,
            }
        }

        pub(super) fn thaw(&self) -> shell::Analysis {
            shell::Analysis {
                changes: self.changes.iter().map(Change::thaw).collect(),
                partly_known: self.partly_known.iter().map(Change::thaw).collect(),
                opaque: self.opaque,
                agentwatch: self.agentwatch.clone(),
                ..Default::default()
            }
        }
    }

    #[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
    #[error("{0}")]
    pub struct TooComplex(pub String);

    impl TooComplex {
        pub(super) fn freeze(error: shell::TooComplex) -> Self {
            Self(error.to_string())
        }
    }
}
