//! Grants kept in files, for clients that have the gate alone. A script can forge these.

use std::fs::{self, File};
use std::io::{self, Read as _, Write as _};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

use crate::gate::install::{save, take_turn};
use crate::gate::log;
use crate::instance::Instance;
use crate::policy::{Host, Rules};
use crate::record::{Body, Grant, GrantChange, GrantEvent, GrantKind, Name};
use crate::server::protocol::Scope;

const VERSION: u32 = 1;
const MAX_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Contents {
    v: u32,
    grants: Vec<Entry>,
}

/// A grant, with what it takes to check it again at every use.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    grant: Grant,
    from: Timestamp,
    by_user: bool,
    /// The sessions that take it over as they start, if it is root's unlock.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    scopes: Vec<Scope>,
}

impl Entry {
    /// The grant, if it is running now and `rules` would give it.
    fn live(&self, rules: &Rules, now: Timestamp) -> Option<Grant> {
        let Grant { kind, paths, until } = &self.grant;
        let lifetime = until.duration_since(self.from).try_into().ok()?;
        let running = (self.from..*until).contains(&now);
        running.then(|| rules.grant(*kind, paths, lifetime, self.by_user, self.from).ok())?
    }
}

/// What the grant files hold.
#[derive(Default)]
pub struct Kept(Vec<Entry>);

impl Kept {
    /// Reads the sentinels of `projects`, and the unlocks that count for this user.
    pub fn read(instance: &Instance, host: &Host, projects: &[Rules]) -> Self {
        let mut files: Vec<_> = projects.iter().map(GrantFile::sentinel).collect();
        files.push(GrantFile::root_unlocks(instance));
        if !host.unlock_root_only && !geteuid().is_root() {
            files.extend(GrantFile::unlocks(instance));
        }
        Self(files.iter().flat_map(|file| file.read().unwrap_or_default()).collect())
    }

    /// Root's unlocks for a session that starts in `root`. No other file is beyond an agent's reach.
    pub fn for_session(instance: &Instance, root: &Path) -> Self {
        let mut entries = GrantFile::root_unlocks(instance).read().unwrap_or_default();
        entries.retain(|entry| entry.scopes.iter().any(|scope| scope.covers(None, root)));
        Self(entries)
    }

    /// Those that open something under `rules` now.
    pub fn live(&self, rules: &Rules) -> Vec<Grant> {
        let now = Timestamp::now();
        self.0.iter().filter_map(|entry| entry.live(rules, now)).collect()
    }
}

/// One file of grants of one kind.
pub struct GrantFile {
    path: PathBuf,
    kind: GrantKind,
    /// It counts only if it is root's.
    roots: bool,
}

impl GrantFile {
    /// The project's sentinel.
    pub fn sentinel(rules: &Rules) -> Self {
        Self { path: rules.sentinel.to_path_buf(), kind: GrantKind::Sentinel, roots: false }
    }

    /// This user's unlocks.
    pub fn unlocks(instance: &Instance) -> Result<Self> {
        if geteuid().is_root() {
            return Ok(Self::root_unlocks(instance));
        }
        let path = log::directory(instance)?.join("unlocks.json");
        Ok(Self { path, kind: GrantKind::Unlock, roots: false })
    }

    /// Root's are where every user's hook finds them, so that `sudo agentwatch unlock` works.
    fn root_unlocks(instance: &Instance) -> Self {
        let path = instance.run_dir().join("agentwatch.unlocks");
        Self { path, kind: GrantKind::Unlock, roots: true }
    }

    /// Fails, saying why, if the file is there and can open nothing.
    pub fn check(&self) -> Result<()> {
        self.read().map(drop).with_context(|| format!("{} opens nothing", self.path.display()))
    }

    fn read(&self) -> Result<Vec<Entry>> {
        let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
        let file = match File::options().read(true).custom_flags(flags).open(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            opened => opened?,
        };
        ensure!(!self.roots || file.metadata()?.uid() == 0, "it is not root's");
        let contents: Contents = serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES)))
            .context("agentwatch did not write it")?;
        ensure!(contents.v == VERSION, "it has version {} of the format", contents.v);
        Ok(contents.grants.into_iter().filter(|entry| entry.grant.kind == self.kind).collect())
    }

    fn running(&self, now: Timestamp) -> Vec<Entry> {
        let mut entries = self.read().unwrap_or_default();
        entries.retain(|entry| now < entry.grant.until);
        entries
    }

    /// Adds a grant that was given at `from`.
    pub fn add(
        &self,
        instance: &Instance,
        grant: &Grant,
        from: Timestamp,
        by_user: bool,
        scopes: Vec<Scope>,
    ) -> Result<()> {
        let write = || {
            let _turn = take_turn(&self.path)?;
            if self.kind == GrantKind::Sentinel {
                keep_out_of_git(&self.path)?;
            }
            let mut grants = self.running(from);
            grants.push(Entry { grant: grant.clone(), from, by_user, scopes });
            save(
                &self.path,
                &(serde_json::to_string(&Contents { v: VERSION, grants })? + "\n"),
                0o644,
            )
        };
        write().with_context(|| format!("cannot write {}", self.path.display()))?;
        record(instance, GrantEvent::Opened, grant);
        Ok(())
    }

    /// Removes the file. Returns the grants that this ends.
    pub fn clear(&self, instance: &Instance) -> Result<Vec<Grant>> {
        let ended: Vec<_> = self.running(Timestamp::now()).into_iter().map(|it| it.grant).collect();
        if fs::symlink_metadata(&self.path).is_ok() {
            fs::remove_file(&self.path)
                .with_context(|| format!("cannot remove {}", self.path.display()))?;
        }
        ended.iter().for_each(|grant| record(instance, GrantEvent::Closed, grant));
        Ok(ended)
    }
}

fn record(instance: &Instance, event: GrantEvent, grant: &Grant) {
    let change = GrantChange { event, grant: grant.clone(), uid: geteuid().as_raw() };
    if let Err(error) = log::append(instance, Body::Grant(Box::new(change))) {
        eprintln!("agentwatch: this grant is not on the record: {error:#}");
    }
}

/// Lists the file in its repository's `info/exclude`, which is not committed, unless it is ignored.
fn keep_out_of_git(path: &Path) -> io::Result<()> {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
    let git = |arguments: &[&std::ffi::OsStr]| {
        let output =
            Command::new("git").args(arguments).current_dir(dir).stderr(Stdio::null()).output();
        output.ok().filter(|output| output.status.success()).map(|output| output.stdout)
    };
    if git(&["check-ignore".as_ref(), "--".as_ref(), name]).is_some() {
        return Ok(());
    }
    let Some(found) =
        git(&["rev-parse", "--show-prefix", "--git-path", "info/exclude"].map(AsRef::as_ref))
    else {
        return Ok(());
    };
    let mut lines = found.split(|&byte| byte == b'\n');
    let (Some(prefix), Some(exclude)) = (lines.next(), lines.next()) else { return Ok(()) };
    let mut pattern = b"\n/".to_vec();
    for &byte in prefix.iter().chain(name.as_encoded_bytes()) {
        pattern.extend(b"*?[\\ ".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
    }
    pattern.push(b'\n');
    let exclude = dir.join(Name::from(exclude));
    exclude.parent().map(fs::create_dir_all).transpose()?;
    File::options().append(true).create(true).open(exclude)?.write_all(&pattern)
}
