//! Grants stored in files: for clients that have the gate alone, and for sessions that are still to
//! start. A script can forge all of the files but root's.

use std::fs::File;
use std::io::{self, Read as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use super::host::HostPolicy;
use super::user_dirs::UserDirs;
use crate::records::{Grant, GrantKind, Rules, SessionId};
use crate::sys::{BytePath, Instance, file};

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

/// Which of a user's sessions a grant or a request is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    /// The one with this id.
    Session(SessionId),
    /// Those whose root holds this directory.
    Directory(BytePath),
    All,
}

impl Scope {
    /// Whether it includes the session with this root. `id` is `None` for one that is only
    /// starting.
    pub(crate) fn covers(&self, id: Option<&SessionId>, root: &Path) -> bool {
        match self {
            Self::Session(named) => Some(named) == id,
            Self::Directory(dir) => dir.starts_with(root),
            Self::All => true,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Contents {
    v: u32,
    grants: Vec<StoredGrant>,
}

/// A grant, with what it takes to check it again at every use.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredGrant {
    #[serde(flatten)]
    pub grant: Grant,
    /// When it was given.
    pub from: Timestamp,
    pub by_user: bool,
    /// The sessions that take it over as they start, if it is an unlock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<Scope>,
}

impl StoredGrant {
    /// The grant, if it is running now and `rules` would give it.
    fn live(&self, rules: &Rules, now: Timestamp) -> Option<Grant> {
        let Grant { kind, paths, until } = &self.grant;
        let lifetime = until.duration_since(self.from).try_into().ok()?;
        let running = (self.from..*until).contains(&now);
        running.then(|| rules.grant(*kind, paths, lifetime, self.by_user, self.from).ok())?
    }

    /// The same, if it is also meant for a session that starts with `rules`.
    pub(crate) fn for_new_session(&self, rules: &Rules, now: Timestamp) -> Option<Grant> {
        let covers = self.scopes.iter().any(|scope| scope.covers(None, &rules.root));
        covers.then(|| self.live(rules, now))?
    }
}

/// What the grant files hold.
#[derive(Default)]
pub(crate) struct FileGrants(Vec<StoredGrant>);

impl FileGrants {
    /// Reads the sentinels of `projects`, and the unlocks that count for this user.
    pub(crate) fn read(instance: &Instance, host: &HostPolicy, projects: &[Rules]) -> Self {
        let mut files: Vec<_> = projects.iter().map(GrantFile::sentinel).collect();
        files.push(GrantFile::root_unlocks(instance));
        if !host.only_root_unlocks() && !geteuid().is_root() {
            files.extend(GrantFile::unlocks(instance));
        }
        Self(files.iter().flat_map(|file| file.read().unwrap_or_default()).collect())
    }

    /// Those that open something under `rules` now.
    pub(crate) fn live(&self, rules: &Rules) -> Vec<Grant> {
        let now = Timestamp::now();
        self.0.iter().filter_map(|entry| entry.live(rules, now)).collect()
    }
}

/// One file of grants of one kind.
pub(crate) struct GrantFile {
    pub path: PathBuf,
    pub kind: GrantKind,
    must_be_owned_by_root: bool,
}

impl GrantFile {
    /// The project's sentinel.
    pub(crate) fn sentinel(rules: &Rules) -> Self {
        Self {
            path: rules.sentinel.to_path_buf(),
            kind: GrantKind::Sentinel,
            must_be_owned_by_root: false,
        }
    }

    /// This user's unlocks.
    pub(crate) fn unlocks(instance: &Instance) -> Result<Self> {
        if geteuid().is_root() {
            return Ok(Self::root_unlocks(instance));
        }
        let path = UserDirs::from_env().writable_state_dir(instance)?.join("unlocks.json");
        Ok(Self { path, kind: GrantKind::Unlock, must_be_owned_by_root: false })
    }

    /// Root's are where every user's hook finds them, so that `sudo agentwatch unlock` works.
    pub(crate) fn root_unlocks(instance: &Instance) -> Self {
        let path = instance.run_dir().join("agentwatch.unlocks");
        Self { path, kind: GrantKind::Unlock, must_be_owned_by_root: true }
    }

    /// Fails, saying why, if the file is there and can open nothing.
    pub(crate) fn check(&self) -> Result<()> {
        self.read().map(drop).with_context(|| format!("{} opens nothing", self.path.display()))
    }

    fn read(&self) -> Result<Vec<StoredGrant>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = match File::options().read(true).custom_flags(flags).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened?,
        };
        ensure!(!self.must_be_owned_by_root || file.metadata()?.uid() == 0, "it is not root's");
        let contents: Contents = serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES)))
            .context("agentwatch did not write it")?;
        ensure!(contents.v == VERSION, "it has version {} of the format", contents.v);
        Ok(contents.grants.into_iter().filter(|entry| entry.grant.kind == self.kind).collect())
    }

    /// The grants that have not ended. A file that cannot be read has none.
    pub(crate) fn running(&self, now: Timestamp) -> Vec<StoredGrant> {
        let mut entries = self.read().unwrap_or_default();
        entries.retain(|entry| now < entry.grant.until);
        entries
    }

    /// Replaces the file's grants.
    pub(crate) fn save(&self, grants: Vec<StoredGrant>) -> io::Result<()> {
        let text = serde_json::to_string(&Contents { v: VERSION, grants })? + "\n";
        file::save(&self.path, &text, 0o644)
    }
}
