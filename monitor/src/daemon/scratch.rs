//! The directories that the daemon makes for `doctor`'s trials, which raise no alerts.
//!
//! Such a directory is new and empty, so a session that is silent in it hides nothing that was there before.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::helper::Task;
use super::saved;
use crate::records::CANARY_PREFIX;
use crate::sys::{BytePath, Instance, lock};

/// Ample for `doctor` on a slow machine.
const LIFETIME: SignedDuration = SignedDuration::from_mins(10);

pub(crate) fn make_scratch_dir(parent: &Path) -> std::io::Result<PathBuf> {
    let dir = parent.join(format!("{CANARY_PREFIX}{}", saved::new_id()?));
    DirBuilder::new().mode(0o700).create(&dir).map(|()| dir)
}

/// Makes one in this directory.
#[derive(Serialize, Deserialize)]
pub(crate) struct MakeScratch(pub BytePath);

impl Task for MakeScratch {
    const NAME: &str = "scratch";
    type Answer = BytePath;

    fn perform(self, _: &Instance) -> Result<BytePath> {
        Ok(make_scratch_dir(&self.0.canonicalize()?)?.into())
    }
}

/// It counts until this is dropped.
pub(crate) struct ScratchDir {
    pub dir: BytePath,
    uid: u32,
    until: Timestamp,
}

#[derive(Default)]
pub(crate) struct ScratchDirs(Mutex<Vec<Weak<ScratchDir>>>);

impl ScratchDirs {
    pub(crate) fn add(&self, dir: BytePath, uid: u32) -> Arc<ScratchDir> {
        let (new, mut all) =
            (Arc::new(ScratchDir { dir, uid, until: Timestamp::now() + LIFETIME }), lock(&self.0));
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Until when a session of `uid` with this root makes trials, if it does.
    pub(crate) fn until(&self, root: &Path, uid: u32) -> Option<Timestamp> {
        let all = lock(&self.0);
        let found = all
            .iter()
            .filter_map(Weak::upgrade)
            .find(|it| it.uid == uid && root.parent() == Some(&it.dir))?;
        Some(found.until).filter(|&until| until > Timestamp::now())
    }
}
