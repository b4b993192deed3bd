//! The host policy: how far users may loosen it, and the caps on grants.

use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::UserDirs;
use super::absolute::allowed_glob;
use super::file::{Lifetime, StringList, TomlFile};
use super::require::{Protection, Requirement};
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
    require: Vec<Requirement>,
    handoff: Handoffs,
}

/// What the hook does about a call that hands work to a service outside the session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Handoffs {
    #[default]
    Record,
    Refuse,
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
    pub(crate) fn new(
        mode: Mode,
        handoff: Handoffs,
        users: UsersTable,
        grants: GrantsTable,
    ) -> Self {
        Self { users, grants, mode, handoff, ..Self::default() }
    }

    /// Checks and adds the lists that were read from `source`.
    pub(crate) fn add_lists(
        &mut self,
        source: &TomlFile,
        allow: &StringList,
        require: &StringList,
    ) -> anyhow::Result<()> {
        self.allow.extend(Self::check_allow(source, allow)?);
        self.require.extend(source.each(require, Requirement::parse)?);
        Ok(())
    }

    pub(crate) fn check_allow(
        source: &TomlFile,
        allow: &StringList,
    ) -> anyhow::Result<Vec<String>> {
        let any_user = UserDirs { home: Some("/".into()), ..UserDirs::default() };
        source.each(allow, |entry| allowed_glob(entry, &any_user).map(|_| entry.into()))
    }

    /// The policy for a session of a `[[watch]]` table, and that session's mode.
    pub(crate) fn for_watch(&self, allow: Vec<String>, mode: Option<Mode>) -> (Self, Mode) {
        let mode = mode.unwrap_or(self.mode);
        (Self { allow: [self.allow.clone(), allow].concat(), mode, ..self.clone() }, mode)
    }

    /// How `protection` falls short of `require`, if it does.
    pub(crate) fn unmet(&self, protection: &Protection) -> Option<String> {
        let missing = self.require.iter().filter(|it| !it.is_met_by(protection));
        let missing = Vec::from_iter(missing.map(|it| format!("`{}`", it.name()))).join(" and ");
        (!missing.is_empty())
            .then(|| format!("the host policy requires {missing}, which is missing here"))
    }

    pub(crate) fn refuses_handoffs(&self) -> bool {
        self.handoff == Handoffs::Refuse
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
