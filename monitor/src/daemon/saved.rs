//! What a new daemon needs to go on with a session.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::task;

use crate::policies::UserDirs;
use crate::records::{Body, Grant, Loss, LossCause, Record, Rules, Session, SessionId};
use crate::sys::cgroup::Cgroup;
use crate::sys::{BytePath, Instance, Owner, ProcessId};

/// The version of the files in which sessions are saved.
pub(crate) const VERSION: u32 = 1;

/// What is fixed about a session from its start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SessionInfo {
    pub id: SessionId,
    /// The boot in which it began: no process or cgroup outlasts that.
    pub boot: String,
    /// Its first record, less the rules.
    pub start: Session,
    pub rules: Rules,
    pub owner: Owner,
    pub cgroup: Cgroup,
    /// Its root is not the directory that the daemon sees at that path.
    pub foreign: bool,
    /// The `run` or `watch` that started it, or the client that was attached.
    pub launcher: ProcessId,
    #[serde(default)]
    pub history: HistoryStart,
    /// Where its user policy is. An older version did not keep this.
    #[serde(default)]
    pub places: Option<UserDirs>,
    /// The unlocks that it began with, for which its Landlock fence is open.
    #[serde(default)]
    pub first_grants: Vec<Grant>,
    /// Never set or read. Version 0.1.0 kept the command's process here, and never killed it.
    pub spared: Option<ProcessId>,
}

/// When a session's history begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum HistoryStart {
    #[default]
    Never,
    /// No hook is known of, but one may be heard all the same.
    AtFirstHook,
    AtOnce,
}

impl SessionInfo {
    /// Whether the cgroup was there before, and so is not agentwatch's to remove.
    pub(crate) fn in_place(&self) -> bool {
        self.start.pid.is_none()
    }

    /// A record of this session, made now.
    pub(crate) fn record(&self, body: Body) -> Record {
        Record::new(Timestamp::now(), self.id.clone(), body)
    }

    /// The record of the time since a daemon last watched it.
    pub(crate) fn gap_record(&self, since: Option<Timestamp>) -> Record {
        self.record(Body::Loss(Loss {
            count: 0,
            cause: LossCause::DaemonDown,
            processes: 0,
            since,
        }))
    }
}

/// The file `running/ID.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedSession {
    v: u32,
    #[serde(flatten)]
    pub info: Arc<SessionInfo>,
    /// Some of them may have expired.
    pub grants: Vec<Grant>,
}

impl SavedSession {
    pub(crate) fn new(info: Arc<SessionInfo>, grants: Vec<Grant>) -> Self {
        Self { v: VERSION, info, grants }
    }
}

/// The directory of saved sessions.
#[derive(Clone)]
pub(crate) struct SavedSessions(PathBuf);

impl SavedSessions {
    /// Opens it, and makes it if need be.
    pub(crate) fn open(instance: &Instance) -> io::Result<Self> {
        let dir = instance.state_dir().join("running");
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        Ok(Self(dir))
    }

    /// Saves a session whole or not at all. It is not synced, since it ends with the boot anyway.
    pub(crate) fn save(&self, saved: &SavedSession) -> io::Result<()> {
        let draft = self.file(&saved.info.id, "new");
        fs::write(&draft, serde_json::to_vec(saved)?)?;
        fs::rename(draft, self.file(&saved.info.id, "json"))
    }

    /// The same on a worker. The session is guarded by this daemon even if that fails.
    pub(crate) async fn save_on_worker(&self, saved: SavedSession) {
        let directory = self.clone();
        let save = move || {
            if let Err(error) = directory.save(&saved) {
                tracing::error!("session {} would not survive a restart: {error}", saved.info.id);
            }
        };
        let _ = task::spawn_blocking(save).await;
    }

    /// The file of a session's counters, which change too often to be saved with the rest.
    pub(crate) fn counters_file(&self, session: &str) -> PathBuf {
        self.file(session, "tally")
    }

    /// Every saved session, outermost first. A file that cannot be read is set aside.
    pub(crate) fn load(&self) -> io::Result<Vec<SavedSession>> {
        let mut sessions = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            match read(&path) {
                Ok(saved) => sessions.push(saved),
                Err(error) => {
                    let aside = BytePath::from(path.with_extension("unreadable"));
                    tracing::error!("a saved session cannot be read: {error}; see {aside}");
                    fs::rename(&path, aside)?;
                }
            }
        }
        sessions.sort_by_key(|saved| saved.info.cgroup.dir.components().count());
        Ok(sessions)
    }

    /// The sessions that have a file with this extension.
    pub(crate) fn with_file(&self, extension: &str) -> Vec<SessionId> {
        let paths = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
        paths.filter_map(|path| Some(path.file_stem()?.to_str()?.into())).collect()
    }

    /// Forgets a session that has ended.
    pub(crate) fn forget(&self, session: &str) {
        for extension in ["json", "tally", "new", "frozen"] {
            let _ = fs::remove_file(self.file(session, extension));
        }
    }

    pub(crate) fn file(&self, session: &str, extension: &str) -> PathBuf {
        self.0.join(format!("{session}.{extension}"))
    }
}

fn read(path: &Path) -> Result<SavedSession> {
    let saved: SavedSession = serde_json::from_slice(&fs::read(path)?)?;
    ensure!(saved.v == VERSION, "it was saved in version {} of the format", saved.v);
    Ok(saved)
}

/// The id of this boot.
pub(crate) fn boot() -> String {
    procfs::sys::kernel::random::boot_id().unwrap_or_default()
}

/// A new session id: ten hexadecimal digits, short enough to type.
pub(crate) fn new_id() -> io::Result<SessionId> {
    let mut bytes = [0; 8];
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(format!("{:010x}", u64::from_ne_bytes(bytes) >> 24).into())
}
