//! The host's and the user's policy files.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;

use super::file::{Entries, Lifetime, Source, Version};
use super::{Places, absolute_glob};
use crate::export;
use crate::instance::Instance;
use crate::record::{Mode, Name};
use crate::store::Retention;

/// The longest grant, unless the host policy says otherwise.
const LONGEST_GRANT: Duration = Duration::from_hours(12);

/// The host policy file, parsed.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Only root may unlock.
    pub unlock_root_only: bool,
    /// The `[retention]` table.
    pub retention: Retention,
    /// The `[export]` table.
    pub export: export::Settings,
    /// What users may loosen.
    pub(super) users: Users,
    pub(super) grants: Grants,
    /// As written: `~` is each session's own.
    pub(super) allow: Vec<String>,
    mode: Mode,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct HostFile {
    #[serde(rename = "version")]
    _version: Version,
    allow: Entries,
    mode: Mode,
    users: Users,
    grants: Grants,
    retention: Retention,
    export: export::Settings,
}

/// The `[users]` table: the ways in which a user may loosen the host's policy.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Users {
    pub policy: bool,
    pub flags: bool,
    pub audit: bool,
}

impl Default for Users {
    fn default() -> Self {
        Self { policy: true, flags: true, audit: true }
    }
}

/// The `[grants]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Grants {
    unlock: Unlocker,
    pub max_ttl: Lifetime,
    pub max_unlock: Lifetime,
    pub max_bootstrap: Option<Lifetime>,
}

impl Default for Grants {
    fn default() -> Self {
        let longest = Lifetime(LONGEST_GRANT);
        Self { unlock: Unlocker::Owner, max_ttl: longest, max_unlock: longest, max_bootstrap: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Unlocker {
    Owner,
    Root,
}

impl Host {
    /// A missing file gives the defaults; a broken one an error with the line, cause and fix.
    pub fn load(instance: &Instance) -> anyhow::Result<Self> {
        let Some(source) = Source::open(&instance.host_policy())? else {
            return Ok(Self::default());
        };
        let HostFile { allow, mode, users, grants, retention, export, .. } = source.parse()?;
        let anyone = Places { home: Some("/".into()), ..Places::default() };
        let allow =
            source.each(&allow, |entry| allowed_glob(entry, &anyone).map(|_| entry.into()))?;
        let unlock_root_only = grants.unlock == Unlocker::Root;
        Ok(Self { unlock_root_only, retention, export, users, grants, allow, mode })
    }

    /// The mode of a session that asks for none: the user policy's, or else the host's.
    pub fn default_mode(&self, places: &Places) -> anyhow::Result<Mode> {
        let wanted = User::load(places)?.mode;
        let may_loosen = self.users.policy && self.users.audit;
        Ok(wanted.filter(|&mode| may_loosen || mode == Mode::Enforce).unwrap_or(self.mode))
    }

    /// Whether a session may run in audit mode.
    pub(super) fn permits_audit(&self) -> bool {
        self.users.audit || self.mode == Mode::Audit
    }
}

/// The user policy file, parsed.
#[derive(Default)]
pub(super) struct User {
    pub allow: Vec<Name>,
    mode: Option<Mode>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UserFile {
    #[serde(rename = "version")]
    _version: Version,
    allow: Entries,
    mode: Option<Mode>,
}

impl User {
    pub fn load(places: &Places) -> anyhow::Result<Self> {
        let source = places.user_policy().map(|path| Source::open(&path)).transpose()?.flatten();
        source.map_or_else(|| Ok(Self::default()), |source| Self::parse(&source, places))
    }

    pub fn parse(source: &Source, places: &Places) -> anyhow::Result<Self> {
        let UserFile { allow, mode, .. } = source.parse()?;
        Ok(Self { allow: source.each(&allow, |entry| allowed_glob(entry, places))?, mode })
    }
}

/// The glob of an `allow` entry.
pub(super) fn allowed_glob(entry: &str, places: &Places) -> anyhow::Result<Name> {
    let first = entry.split('/').next().unwrap_or_default();
    ensure!(
        entry.starts_with('/') || matches!(first, "~" | "$HOME" | "${HOME}"),
        "`{entry}` must start with `/` or `~/`"
    );
    absolute_glob(OsStr::new(entry), Path::new("/"), places)
}
