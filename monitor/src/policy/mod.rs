//! What a session may change: the manifest, the allowed set, grants, and the one matcher.
#![allow(unused_variables, missing_docs)]

use std::path::Path;

use jiff::Timestamp;
pub use monitor_common::Effect;
use serde::{Deserialize, Serialize};

use crate::instance::Instance;
use crate::record::{Client, Grant, GrantKind, Mode, Name};

/// What the environment of the user says about where things are: HOME, XDG_*, TMPDIR, CARGO_HOME, …
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub home: Option<Name>,
}

impl Places {
    pub fn from_env() -> Self {
        unimplemented!()
    }
}

/// The host policy file, parsed.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Only root may unlock.
    pub unlock_root_only: bool,
    /// The `[retention]` table.
    pub retention: crate::store::Retention,
}

impl Host {
    /// A missing file gives the defaults; a broken one an error with the line, cause and fix.
    pub fn load(instance: &Instance) -> anyhow::Result<Self> {
        unimplemented!()
    }
}

/// What `run` or `watch` asks for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Wish {
    /// Canonical.
    pub root: Name,
    /// `--allow` globs, already made absolute by [`absolute_glob`].
    pub allow: Vec<Name>,
    /// Files and terminals that the command inherits open for writing.
    pub outputs: Vec<Name>,
    pub mode: Mode,
    pub places: Places,
}

/// Expands `~`, resolves against `cwd`, and canonicalises the part before the first wildcard.
pub fn absolute_glob(glob: &std::ffi::OsStr, cwd: &Path, places: &Places) -> anyhow::Result<Name> {
    unimplemented!()
}

/// The root for a command started in `cwd` with no `--root`.
pub fn default_root(cwd: &Path) -> anyhow::Result<Name> {
    unimplemented!()
}

/// A session's whole policy, fixed at its start. Pure data: judging does no I/O.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub root: Name,
    /// What a refusal tells the agent to run.
    pub workflow: Option<String>,
    /// The clients whose settings register the gate.
    pub hooked: Vec<Client>,
}

/// A path's standing, before grants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Locked,
    Protected,
    Allowed,
    Outside,
}

/// The answer for one path.
#[derive(Clone, Debug)]
pub struct Ruling {
    pub class: Class,
    /// May the change go ahead now?
    pub allowed: bool,
    /// The rule in words: its glob and where it comes from.
    pub rule: String,
    /// The path is one of a client's own bookkeeping files.
    pub bookkeeping: bool,
    /// The path is a settings file that the client process may save, or its temporary sibling.
    pub client_settings: bool,
}

impl Rules {
    /// Reads the user policy, the manifests and the git layout. The daemon calls it under
    /// `Owner::with_rights`. Fails if the host policy forbids the wish.
    pub fn load(instance: &Instance, host: &Host, wish: &Wish) -> anyhow::Result<Self> {
        unimplemented!()
    }

    /// `client` is true for the client process itself, which may save its own settings.
    pub fn judge(
        &self,
        path: &[u8],
        effect: Effect,
        client: bool,
        grants: &[Grant],
        now: Timestamp,
    ) -> Ruling {
        unimplemented!()
    }

    /// What to do instead, in a sentence, for a refused `path`.
    pub fn advice(&self, path: &Name, ruling: &Ruling) -> String {
        unimplemented!()
    }

    /// Checks a requested grant against the caps and `activate = "user"`, and builds it.
    pub fn grant(
        &self,
        kind: GrantKind,
        paths: &[Name],
        lifetime: std::time::Duration,
        by_user: bool,
        now: Timestamp,
    ) -> anyhow::Result<Grant> {
        unimplemented!()
    }

    /// Every existing protected or locked file, link and directory, bounded. Does I/O.
    pub fn guarded_files(&self) -> anyhow::Result<Vec<Name>> {
        unimplemented!()
    }

    /// The allowed set at the grain that Landlock can hold.
    pub fn writable(&self) -> Vec<Writable> {
        unimplemented!()
    }
}

/// A file, or a directory with all beneath it, that a fence must leave open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Writable {
    pub path: Name,
    /// A cache or bookkeeping directory that tools expect to be able to make when it is missing.
    pub create: bool,
}

/// Rules and grants compiled to the automaton of [`monitor_common::matcher`].
#[derive(Clone, Debug, Default)]
pub struct Table(Vec<u64>);

impl Table {
    pub fn compile(rules: &Rules, grants: &[Grant]) -> anyhow::Result<Self> {
        unimplemented!()
    }

    pub fn cells(&self) -> &[u64] {
        &self.0
    }

    /// The same answer as `Rules::judge(..).allowed`, fast.
    pub fn allows(&self, path: &[u8], effect: Effect, client: bool, now: Timestamp) -> bool {
        unimplemented!()
    }
}
