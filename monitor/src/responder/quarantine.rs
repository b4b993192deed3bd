//! Keeps what a restore displaces, where the owner can read it and the session cannot write.
//!
//! Everything here belongs to the daemon. An access control list lets the owner in.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::XattrFlags;

use super::Setup;
use super::file_state::{FileKind, FileState};
use super::files::SessionFiles;

/// The most that one session can put here. Beyond it, files stay beside their old place.
const MAX_BYTES: u64 = 1 << 30;
/// What each name is taken to cost.
const BYTES_PER_NAME: u64 = 4096;

pub(crate) struct Quarantine {
    /// `quarantine/SESSION` in the state directory.
    dir: PathBuf,
    uid: u32,
    serial: u32,
    room: u64,
}

impl Quarantine {
    pub(crate) fn new(setup: &Setup) -> Self {
        let dir = setup.instance.state_dir().join("quarantine").join(&*setup.session);
        Self { dir, uid: setup.owner.uid, serial: 0, room: MAX_BYTES }
    }

    /// Moves in what lies at `aside` and was at `path`, and returns where it is kept. The original
    /// goes only once the whole copy is on disk.
    pub(crate) fn take(
        &mut self,
        files: &SessionFiles,
        path: &Path,
        aside: &Path,
    ) -> io::Result<PathBuf> {
        let kept = self.place_for(path)?;
        let mut pending = vec![(aside.to_owned(), kept.clone())];
        let mut copied = Vec::new();
        while let Some((from, to)) = pending.pop() {
            let Some(node) = files.read(&from, 0)? else { continue };
            if let FileKind::Unsaved { regular: true, size } = node.kind {
                self.write(&to, files.open(&from)?, size)?;
            } else {
                self.make(&to, &node)?;
            }
            if node.is_dir() {
                files.make_writable(&from)?;
                for child in files.list(&from)? {
                    let to = to.join(child.file_name().unwrap_or_default());
                    pending.push((child, to));
                }
            }
            copied.push(from);
        }
        copied.iter().rev().try_for_each(|path| files.remove(path))?;
        Ok(kept)
    }

    /// Keeps the baseline's version of `path`, and returns where.
    pub(crate) fn keep(&mut self, path: &Path, node: &FileState) -> io::Result<PathBuf> {
        let kept = self.place_for(path)?;
        self.make(&kept, node)?;
        Ok(kept)
    }

    /// A FIFO, socket or device holds no data, and is kept as an empty file.
    fn make(&mut self, to: &Path, node: &FileState) -> io::Result<()> {
        self.spend(BYTES_PER_NAME)?;
        match &node.kind {
            FileKind::Directory => make_dir(to, 0o755),
            FileKind::Link(text) => symlink(text, to),
            FileKind::File(bytes) => self.write(to, bytes.as_bytes(), node.content_bytes()),
            FileKind::Unsaved { .. } => self.write(to, io::empty(), 0),
        }
    }

    fn write(&mut self, to: &Path, contents: impl Read, size: u64) -> io::Result<()> {
        self.spend(size.saturating_add(BYTES_PER_NAME))?;
        let mut file = File::create_new(to)?;
        let copied = io::copy(&mut contents.take(size + self.room), &mut file)?;
        self.spend(copied.saturating_sub(size) + 1)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.sync_data()
    }

    fn spend(&mut self, bytes: u64) -> io::Result<()> {
        let full = || io::Error::other("the session's quarantine is full");
        self.room = self.room.checked_sub(bytes).ok_or_else(full)?;
        Ok(())
    }

    /// `N/NAME` in the session's directory, for the first free N.
    fn place_for(&mut self, path: &Path) -> io::Result<PathBuf> {
        self.spend(BYTES_PER_NAME)?;
        if !self.dir.exists() {
            if let Some(all) = self.dir.parent() {
                fs::create_dir_all(all)?;
                fs::set_permissions(all, Permissions::from_mode(0o711))?;
            }
            make_dir(&self.dir, 0o700)?;
            if let Err(error) = admit(&self.dir, self.uid) {
                tracing::warn!(%error, dir = %self.dir.display(), "only root can read this quarantine");
            }
        }
        loop {
            self.serial += 1;
            let dir = self.dir.join(self.serial.to_string());
            match make_dir(&dir, 0o755) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| dir.join(path.file_name().unwrap_or_default())),
            }
        }
    }
}

/// Makes a directory with exactly `mode`, whatever the umask.
fn make_dir(dir: &Path, mode: u32) -> io::Result<()> {
    DirBuilder::new().mode(mode).create(dir)?;
    fs::set_permissions(dir, Permissions::from_mode(mode))
}

/// Lets `uid`, and no other user, read `dir`: `u::rwx,u:UID:r-x,g::-,m::r-x,o::-` as Linux stores it.
fn admit(dir: &Path, uid: u32) -> io::Result<()> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    let entries: [(u16, u16, u32); 5] =
        [(0x01, 7, NO_ID), (0x02, 5, uid), (0x04, 0, NO_ID), (0x10, 5, NO_ID), (0x20, 0, NO_ID)];
    let mut acl = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend(tag.to_le_bytes().into_iter().chain(rights.to_le_bytes()));
        acl.extend(id.to_le_bytes());
    }
    Ok(rustix::fs::setxattr(dir, "system.posix_acl_access", &acl, XattrFlags::empty())?)
}
