//! The durable cursor of one exporter.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::storage::Cursor;
use crate::sys::BytePath;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct SavedCursor {
    v: u32,
    /// Everything up to here has been delivered.
    after: Cursor,
}

/// The file `export/NAME.json` in the state directory.
pub(crate) struct CursorFile(PathBuf);

impl CursorFile {
    pub(crate) fn new(state: &Path, name: &str) -> Self {
        Self(state.join(format!("export/{name}.json")))
    }

    pub(crate) fn exists(&self) -> bool {
        self.0.exists()
    }

    /// An unreadable file gives the start of the store, since a repeat is better than a gap.
    pub(crate) fn load(&self) -> Cursor {
        let saved = fs::read(&self.0).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        if let Some(SavedCursor { v: VERSION, after }) = saved {
            return after;
        }
        let path = BytePath::from(&*self.0);
        tracing::warn!("cannot read the cursor {path}, so all that is stored will be sent again");
        0
    }

    pub(crate) fn save(&self, after: Cursor) -> io::Result<()> {
        let directory = self.0.parent().unwrap_or(&self.0);
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let temporary = self.0.with_extension("new");
        let mut file = File::create(&temporary)?;
        file.write_all(&serde_json::to_vec(&SavedCursor { v: VERSION, after })?)?;
        file.sync_data()?;
        fs::rename(temporary, &self.0)
    }
}
