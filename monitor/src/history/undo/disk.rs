//! The project's files, reached with the rights of the session's owner and through no link.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Result, ensure};

use super::plan::Present;
use crate::files::{Contents, FileKind, SessionFiles};
use crate::history::change::Version;
use crate::history::store::Overview;
use crate::sys::BytePath;

pub(crate) struct Disk {
    pub(super) files: SessionFiles,
    root: BytePath,
}

impl Disk {
    pub(crate) fn open(Overview { root, place, owner, .. }: &Overview) -> Result<Self> {
        let files = SessionFiles::new(None, owner.clone())?;
        let here = || files.read(root).ok().flatten().map(|it| it.place());
        ensure!(
            place.is_empty() || here().as_ref() == Some(place),
            "the session ran in a container, whose {root} is not the one here: run this in that container"
        );
        Ok(Self { files, root: root.clone() })
    }

    pub(super) fn absolute(&self, path: &Path) -> PathBuf {
        self.root.components().chain(path.components()).collect()
    }
}

impl Present for Disk {
    fn version(
        &self,
        path: &Path,
        known: &[&Version],
    ) -> io::Result<(Version, Option<SystemTime>)> {
        let may_be_known =
            |size| known.iter().filter_map(|it| it.contents()).any(|it| Some(it.size) == size);
        let found = self.files.read_and_open(&self.absolute(path), |it| may_be_known(it.size()))?;
        let Some((mut state, file)) = found else { return Ok((Version::Absent, None)) };
        let unread = [Version::LeftOut((&state).into()), (&state).into()];
        if let Some(version) = unread.into_iter().find(|it| known.contains(&it)) {
            return Ok((version, state.modified));
        }
        if let Some(file) = file {
            state.kind = FileKind::File(Contents::read(file)?);
        }
        Ok(((&state).into(), state.modified))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let paths = self.files.list(&self.absolute(dir))?;
        Ok(paths.iter().filter_map(|path| path.file_name()).map(|name| dir.join(name)).collect())
    }
}
