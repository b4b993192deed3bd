//! Makes a file, directory or link again, from its copy.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::contents::{Contents, Copies};
use super::state::{Attributes, FileKind, proc_path};

pub(crate) struct NewFile<'a> {
    pub kind: &'a FileKind,
    pub attributes: &'a Attributes,
    /// A file's time, if that is not to be the present.
    pub modified: Option<SystemTime>,
    /// A file is on the disk before it gets its name.
    pub is_synced: bool,
    pub copies: &'a dyn Copies,
}

impl NewFile<'_> {
    /// Makes it as `name` in `dir`. A directory is left open to its owner, to be filled.
    pub(crate) fn create(&self, dir: &File, name: &OsStr) -> io::Result<()> {
        match self.kind {
            FileKind::Directory => Ok(rustix::fs::mkdirat(dir, name, Mode::RWXU)?),
            FileKind::Link(text) => Ok(rustix::fs::symlinkat(&**text, dir, name)?),
            FileKind::File(contents) => {
                self.write(contents, dir, name, OFlags::CREATE | OFlags::EXCL).map(drop)
            }
            FileKind::Unsaved { .. } => Err(io::Error::other("no copy of it was kept")),
        }
    }

    /// The same, but a file has no name until it is whole, and no other name ever. So no process
    /// that may not write `name` can get at it. `make_room` is called just before it gets the name.
    pub(crate) fn create_unnamed(
        &self,
        dir: &File,
        name: &OsStr,
        make_room: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let FileKind::File(contents) = self.kind else {
            return make_room().and_then(|()| self.create(dir, name));
        };
        match self.write(contents, dir, ".".as_ref(), OFlags::TMPFILE) {
            Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                make_room().and_then(|()| self.create(dir, name))
            }
            written => {
                let file = written?;
                make_room()?;
                Ok(rustix::fs::linkat(CWD, proc_path(&file), dir, name, AtFlags::SYMLINK_FOLLOW)?)
            }
        }
    }

    fn write(
        &self,
        contents: &Contents,
        dir: &File,
        name: &OsStr,
        how: OFlags,
    ) -> io::Result<File> {
        let (flags, private) = (how | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR);
        let mut file = File::from(rustix::fs::openat(dir, name, flags, private)?);
        self.copies.write_to(contents, &mut file)?;
        self.modified.map(|time| file.set_modified(time)).transpose()?;
        self.attributes.apply(&file)?;
        self.is_synced.then(|| file.sync_data()).transpose()?;
        Ok(file)
    }
}
