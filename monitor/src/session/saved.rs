//! What a new daemon needs to go on with a session.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use crate::instance::Instance;
use crate::owner::Owner;
use crate::policy::Rules;
use crate::record::{Body, Grant, GrantChange, GrantEvent, Name, ProcessId, Session, SessionId};

/// The version of the files in which sessions are saved.
pub const VERSION: u32 = 1;

/// A session's fixed facts and its grants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    /// The version of this format.
    pub v: u32,
    /// Its id.
    pub id: SessionId,
    /// The boot in which it began: no process or cgroup outlasts that.
    pub boot: String,
    /// Its first record, less the rules.
    pub start: Session,
    /// Its policy.
    pub rules: Rules,
    /// Its owner.
    pub owner: Owner,
    /// Its cgroup.
    pub cgroup: Cgroup,
    /// Its root is not the directory that the daemon sees under that name.
    pub foreign: bool,
    /// The `run` or `watch` that started it.
    pub launcher: ProcessId,
    /// The command's process, if that is never to be killed.
    pub spared: Option<ProcessId>,
    /// Its grants, some of which may have expired.
    pub grants: Vec<Grant>,
}

impl Saved {
    /// Whether the cgroup was there before, and so is not agentwatch's to remove.
    pub fn in_place(&self) -> bool {
        self.start.pid.is_none()
    }

    /// Its grants, as the records that open them.
    pub fn openings(&self) -> impl Iterator<Item = Body> {
        let opened = |grant| GrantChange { event: GrantEvent::Opened, grant, uid: self.owner.uid };
        self.grants.iter().cloned().map(move |grant| Body::Grant(opened(grant).into()))
    }
}

/// The directory of saved sessions.
#[derive(Clone)]
pub struct SavedSessions(PathBuf);

impl SavedSessions {
    /// Opens it, and makes it if need be.
    pub fn open(instance: &Instance) -> io::Result<Self> {
        let dir = instance.state_dir().join("running");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        Ok(Self(dir))
    }

    /// Saves a session whole or not at all. It is not synced, since it ends with the boot anyway.
    pub fn save(&self, saved: &Saved) -> io::Result<()> {
        let draft = self.file(&saved.id, "new");
        fs::write(&draft, serde_json::to_vec(saved)?)?;
        fs::rename(draft, self.file(&saved.id, "json"))
    }

    /// The file of a session's counters, which change too often to be saved with the rest.
    pub fn tally(&self, session: &str) -> PathBuf {
        self.file(session, "tally")
    }

    /// Every saved session, outermost first. A file that cannot be read is set aside.
    pub fn load(&self) -> io::Result<Vec<Saved>> {
        let mut sessions = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            match read(&path) {
                Ok(saved) => sessions.push(saved),
                Err(error) => {
                    let aside = Name::from(path.with_extension("unreadable"));
                    tracing::error!("a session is no longer watched: {error}; see {aside}");
                    fs::rename(&path, aside)?;
                }
            }
        }
        sessions.sort_by_key(|saved| saved.cgroup.dir.components().count());
        Ok(sessions)
    }

    /// Forgets a session that has ended.
    pub fn forget(&self, session: &str) {
        for extension in ["json", "tally", "new"] {
            let _ = fs::remove_file(self.file(session, extension));
        }
    }

    fn file(&self, session: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{session}.{extension}"))
    }
}

fn read(path: &Path) -> Result<Saved> {
    let saved: Saved = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(saved.v == VERSION, "it was saved in version {} of the format", saved.v);
    Ok(saved)
}

/// The id of this boot.
pub fn boot() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

/// A new session id: ten hexadecimal digits, short enough to type.
pub fn new_id() -> io::Result<SessionId> {
    let mut bytes = [0; 8];
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(format!("{:010x}", u64::from_ne_bytes(bytes) >> 24).into())
}
