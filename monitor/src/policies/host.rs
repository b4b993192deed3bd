//! The host's and the user's policy files.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;

use super::file::{Lifetime, StringList, TomlFile, Version};
use super::{UserDirs, absolute_glob};
use crate::records::Mode;
use crate::sys::BytePath;

/// The longest grant, unless the host policy says otherwise.
const LONGEST_GRANT: Duration = Duration::from_hours(12);

/// The part of the host policy file that says what sessions may do.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostPolicy {
    pub(super) users: UsersTable,
    pub(super) grants: GrantsTable,
    /// As written: `~` is each session's own.
    pub(super) allow: Vec<String>,
    mode: Mode,
}

/// The `[users]` table: the ways in which a user may loosen the host's policy.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct UsersTable {
    pub policy: bool,
    pub flags: bool,
    pub audit: bool,
}

impl Default for UsersTable {
    fn default() -> Self {
        Self { policy: true, flags: true, audit: true }
    }
}

/// The `[grants]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct GrantsTable {
    unlock: Unlocker,
    pub max_ttl: Lifetime,
    pub max_unlock: Lifetime,
    pub max_bootstrap: Option<Lifetime>,
}

impl Default for GrantsTable {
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

impl HostPolicy {
    /// Checks the keys that were read from `source`.
    pub(crate) fn new(
        source: &TomlFile,
        allow: &StringList,
        mode: Mode,
        users: UsersTable,
        grants: GrantsTable,
    ) -> anyhow::Result<Self> {
        let anyone = UserDirs { home: Some("/".into()), ..UserDirs::default() };
        let allow =
            source.each(allow, |entry| allowed_glob(entry, &anyone).map(|_| entry.into()))?;
        Ok(Self { users, grants, allow, mode })
    }

    pub(crate) fn only_root_unlocks(&self) -> bool {
        self.grants.unlock == Unlocker::Root
    }

    /// The mode of a session that asks for none: the user policy's, or else the host's.
    pub(crate) fn default_mode(&self, places: &UserDirs) -> anyhow::Result<Mode> {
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
    pub allow: Vec<BytePath>,
    mode: Option<Mode>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct UserFile {
    #[serde(rename = "version")]
    _version: Version,
    allow: StringList,
    mode: Option<Mode>,
}

impl User {
    pub(crate) fn load(places: &UserDirs) -> anyhow::Result<Self> {
        let source = places.user_policy().map(|path| TomlFile::open(&path)).transpose()?.flatten();
        source.map_or_else(|| Ok(Self::default()), |source| Self::parse(&source, places))
    }

    pub(crate) fn parse(source: &TomlFile, places: &UserDirs) -> anyhow::Result<Self> {
        let UserFile { allow, mode, .. } = source.parse()?;
        Ok(Self { allow: source.each(&allow, |entry| allowed_glob(entry, places))?, mode })
    }
}

/// The glob of an `allow` entry.
pub(super) fn allowed_glob(entry: &str, places: &UserDirs) -> anyhow::Result<BytePath> {
    let first = entry.split('/').next().unwrap_or_default();
    ensure!(
        entry.starts_with('/') || matches!(first, "~" | "$HOME" | "${HOME}"),
        "`{entry}` must start with `/` or `~/`"
    );
    absolute_glob(OsStr::new(entry), Path::new("/"), places)
}
