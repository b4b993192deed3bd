//! Where one instance of agentwatch keeps its socket, policy and state.

use std::env;
use std::path::{self, PathBuf};

/// The variable that moves everything into one directory, so that instances do not meet.
pub(crate) const HOME_VARIABLE: &str = "AGENTWATCH_HOME";

/// The locations of one instance.
#[derive(Clone, Debug)]
pub(crate) struct Instance {
    home: Option<PathBuf>,
}

impl Instance {
    /// The instance that `AGENTWATCH_HOME` names, or else the system's.
    pub(crate) fn from_env() -> Self {
        let home = env::var_os(HOME_VARIABLE).and_then(|dir| path::absolute(dir).ok());
        Self { home }
    }

    /// The instance in `dir`.
    pub(crate) fn at(dir: impl Into<PathBuf>) -> Self {
        Self { home: Some(dir.into()) }
    }

    /// The directory that holds everything, unless this is the system's instance.
    pub(crate) fn home(&self) -> Option<&path::Path> {
        self.home.as_deref()
    }

    /// The directory of the socket and of whatever else ends with the boot.
    pub(crate) fn run_dir(&self) -> PathBuf {
        self.dir_or("/run/agentwatch")
    }

    /// The directory of the store, baselines and quarantine.
    pub(crate) fn state_dir(&self) -> PathBuf {
        self.dir_or("/var/lib/agentwatch")
    }

    /// The daemon's socket.
    pub(crate) fn socket(&self) -> PathBuf {
        self.run_dir().join("agentwatch.sock")
    }

    /// The host policy.
    pub(crate) fn host_policy(&self) -> PathBuf {
        self.dir_or("/etc/agentwatch").join("policy.toml")
    }

    /// The directory whose files add to the host policy.
    pub(crate) fn host_policy_dir(&self) -> PathBuf {
        self.host_policy().with_extension("d")
    }

    fn dir_or(&self, system: &str) -> PathBuf {
        self.home.clone().unwrap_or_else(|| system.into())
    }
}
