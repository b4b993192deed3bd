//! The host policy: how far users may loosen it, and the caps on grants.

use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::UserDirs;
use super::absolute::allowed_glob;
use super::file::{Lifetime, StringList, TomlFile};
use super::user::UserSettings;
use crate::records::Mode;

/// The longest grant, unless the host policy says otherwise.
const DEFAULT_MAX_GRANT: Duration = Duration::from_hours(12);

/// The part of the host policy file that says what sessions may do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HostPolicy {
    pub(super) users: UsersTable,
    pub(super) grants: GrantsTable,
    /// As written: `~` is each session's own.
    pub(super) allow: Vec<String>,
    mode: Mode,
}

/// The `[users]` table: the ways in which a user may loosen the host's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a [users] table")]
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
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "a [grants] table")]
pub(crate) struct GrantsTable {
    unlock: Unlocker,
    pub max_ttl: Lifetime,
    pub max_unlock: Lifetime,
    pub max_bootstrap: Option<Lifetime>,
}

impl Default for GrantsTable {
    fn default() -> Self {
        let longest = Lifetime(DEFAULT_MAX_GRANT);
        Self { unlock: Unlocker::Owner, max_ttl: longest, max_unlock: longest, max_bootstrap: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
        let any_user = UserDirs { home: Some("/".into()), ..UserDirs::default() };
        let allow =
            source.each(allow, |entry| allowed_glob(entry, &any_user).map(|_| entry.into()))?;
        Ok(Self { users, grants, allow, mode })
    }

    /// Fails if the host would ignore what a user allows.
    pub(crate) fn require_user_policy(&self) -> anyhow::Result<()> {
        ensure!(
            self.users.policy,
            "the host policy does not let users allow paths: ask root to add it to `allow` there"
        );
        Ok(())
    }

    pub(crate) fn only_root_unlocks(&self) -> bool {
        self.grants.unlock == Unlocker::Root
    }

    pub(crate) fn set_only_root_unlocks(&mut self, only_root: bool) {
        if only_root != self.only_root_unlocks() {
            self.grants.unlock = if only_root { Unlocker::Root } else { Unlocker::Owner };
        }
    }

    /// The mode of a session that asks for none: the user policy's, or else the host's.
    pub(crate) fn default_mode(&self, user_dirs: &UserDirs) -> anyhow::Result<Mode> {
        let wanted = UserSettings::load(user_dirs)?.mode;
        let may_loosen = self.users.policy && self.users.audit;
        Ok(wanted.filter(|&mode| may_loosen || mode == Mode::Enforce).unwrap_or(self.mode))
    }

    /// Whether a session may run in audit mode.
    pub(super) fn permits_audit(&self) -> bool {
        self.users.audit || self.mode == Mode::Audit
    }
}
