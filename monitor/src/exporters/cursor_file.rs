//! The durable cursor of one output.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::storage::Cursor;
use crate::sys::BytePath;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    v: u32,
    /// Everything up to here has been delivered.
    after: Cursor,
}

/// The file `export/NAME.json` in the state directory.
pub(crate) struct Bookmark(PathBuf);

impl Bookmark {
    pub(crate) fn new(state: &Path, name: &str) -> Self {
        Self(state.join(format!("export/{name}.json")))
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.exists()
    }

    /// One that cannot be read starts the store over, since a repeat is better than a gap.
    pub(crate) fn load(&self) -> Cursor {
        let saved = fs::read(&self.0).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if let Some(Saved { v: VERSION, after }) = saved {
            return after;
        }
        let name = BytePath::from(&*self.0);
        tracing::warn!("cannot read the cursor {name}, so all that is stored will be sent again");
        0
    }

    pub(crate) fn save(&self, after: Cursor) -> io::Result<()> {
        let directory = self.0.parent().unwrap_or(&self.0);
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let draft = self.0.with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&Saved { v: VERSION, after })?)?;
        file.sync_data()?;
        fs::rename(draft, &self.0)
    }
}
