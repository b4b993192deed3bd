//! What the user's environment says about where things are.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::defaults;
use crate::instance::Instance;
use crate::record::Name;

/// A directory that a variable can move.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    /// Empty if nothing moves it.
    pub variable: &'static str,
    /// Where it is otherwise, relative to the home directory. `None` if it is nowhere.
    pub usual: Option<&'static str>,
}

impl Place {
    pub const CONFIG: Self = Self::at("XDG_CONFIG_HOME", ".config");
    pub const STATE: Self = Self::at("XDG_STATE_HOME", ".local/state");
    pub const HOME: Self = Self::at("", "");
    pub const CACHE: Self = Self::at("XDG_CACHE_HOME", ".cache");
    pub const RUNTIME: Self = Self { variable: "XDG_RUNTIME_DIR", usual: None };

    pub const fn at(variable: &'static str, usual: &'static str) -> Self {
        Self { variable, usual: Some(usual) }
    }
}

/// What the environment of the user says about where things are: HOME, XDG_*, TMPDIR, CARGO_HOME, …
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Places {
    /// The home directory.
    pub home: Option<Name>,
    /// The working directory, where a client looks for the project's settings.
    pub cwd: Option<Name>,
    /// The agentwatch that the user runs.
    pub program: Option<Name>,
    /// The directories that variables name, by variable.
    pub moved: BTreeMap<String, Name>,
}

impl Places {
    /// Reads this process's environment.
    pub fn from_env() -> Self {
        let absolute = |path: PathBuf| path.is_absolute().then(|| Name::from(path));
        let variables = defaults::places().chain([Place::CONFIG]).map(|place| place.variable);
        let moved = variables.filter(|variable| !variable.is_empty()).filter_map(|variable| {
            let dir = absolute(env::var_os(variable)?.into())?;
            Some((variable.to_owned(), dir))
        });
        Self {
            home: env::home_dir().and_then(absolute),
            cwd: env::current_dir().ok().map(Name::from),
            program: env::current_exe().ok().map(Name::from),
            moved: moved.collect(),
        }
    }

    /// The user policy.
    pub fn user_policy(&self) -> Option<PathBuf> {
        Some(self.find(Place::CONFIG)?.join("agentwatch/policy.toml"))
    }

    /// Where the gate keeps its state outside a session. It is locked.
    pub fn state_dir(&self, instance: &Instance) -> Option<PathBuf> {
        match instance.home() {
            Some(home) => Some(home.join("gate")),
            None => self.user_state_dir(),
        }
    }

    /// The same for a user who cannot write the instance's directory.
    pub fn user_state_dir(&self) -> Option<PathBuf> {
        Some(self.find(Place::STATE)?.join("agentwatch"))
    }

    /// The same with no variable set.
    pub(super) fn unmoved(&self) -> Self {
        Self { moved: BTreeMap::new(), ..self.clone() }
    }

    pub(super) fn find(&self, place: Place) -> Option<PathBuf> {
        match self.moved.get(place.variable) {
            Some(dir) => Some(dir.to_path_buf()),
            None => Some(self.home.as_ref()?.join(place.usual?)),
        }
    }
}
