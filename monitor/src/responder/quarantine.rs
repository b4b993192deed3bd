//! Keeps what a restore displaces, where the owner can read it and the session cannot write.
//!
//! Everything here belongs to the daemon. An access control list lets the owner in.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Read as _};
use std::mem;
use std::os::unix::fs::{DirBuilderExt as _, PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::XattrFlags;

use super::Setup;
use crate::files::{Contents, Copies, FileKind, SessionFiles};
use crate::history::Store;
use crate::sys::lock;

/// The most that one user's sessions can have here. Beyond it, files stay beside their old place.
const MAX_BYTES: u64 = 1 << 30;
/// What each name is taken to cost.
const BYTES_PER_NAME: u64 = 4096;
/// How often one transfer takes up what has come into its directories since they were listed.
const MAX_RETRIES: u8 = 8;
const ACCESS_LIST: &str = "system.posix_acl_access";

pub(crate) struct Quarantine {
    /// `quarantine/SESSION` in the state directory.
    dir: PathBuf,
    uid: u32,
    serial: u32,
    /// It has the count that the user's sessions share.
    store: Arc<Store>,
}

/// A file or directory on its way in. It goes a level of the tree at a time, so that the caller can
/// take something out between the listing of a name and its copy.
pub(crate) struct Transfer {
    /// Where it is kept.
    pub kept: PathBuf,
    aside: PathBuf,
    /// What is copied next.
    listed: Vec<PathBuf>,
    /// The originals, each after its directory.
    copied: Vec<PathBuf>,
    retries: u8,
}

impl Transfer {
    fn place_of(&self, original: &Path) -> PathBuf {
        self.kept.iter().chain(original.iter().skip(self.aside.iter().count())).collect()
    }
}

impl Quarantine {
    pub(crate) fn new(setup: &Setup) -> Self {
        let dir = setup.instance.state_dir().join("quarantine").join(&*setup.session);
        Self { dir, uid: setup.owner.uid, serial: 0, store: setup.store.clone() }
    }

    /// Begins to move in what lies at `aside` and was at `path`.
    pub(crate) fn begin(&mut self, path: &Path, aside: &Path) -> io::Result<Transfer> {
        let kept = self.place_for(path)?;
        self.spend(BYTES_PER_NAME)?;
        let listed = vec![aside.into()];
        Ok(Transfer { kept, aside: aside.into(), listed, copied: Vec::new(), retries: 0 })
    }

    /// Copies the names that are listed, and lists the directories among them. The originals go only
    /// once the whole copy is on disk. Returns whether they have gone.
    pub(crate) fn advance(&self, files: &SessionFiles, it: &mut Transfer) -> io::Result<bool> {
        for from in mem::take(&mut it.listed) {
            let Some(node) = files.read(&from)? else { continue };
            let to = it.place_of(&from);
            match (&node.kind, node.size()) {
                (FileKind::Directory, _) => {
                    make_dir(&to, 0o755)?;
                    files.make_writable(&from)?;
                    it.listed.extend(self.list(files, &from)?);
                }
                (FileKind::Link(text), _) => symlink(text, &to)?,
                (_, Some(size)) => {
                    let mut source = files.open(&from)?.take(size);
                    self.write(&to, size, |file| io::copy(&mut source, file).map(drop))?;
                }
                // A FIFO, socket or device holds no data, and is kept as an empty file.
                (_, None) => self.write(&to, 0, |_| Ok(()))?,
            }
            it.copied.push(from);
        }
        while it.listed.is_empty()
            && let Some(path) = it.copied.pop()
        {
            let Err(error) = files.remove(&path) else { continue };
            match error.kind() {
                ErrorKind::NotFound => {}
                ErrorKind::DirectoryNotEmpty if it.retries < MAX_RETRIES => {
                    it.retries += 1;
                    it.listed = self.list(files, &path)?;
                    it.copied.push(path);
                }
                _ => return Err(error),
            }
        }
        Ok(it.copied.is_empty())
    }

    /// Names are paid for as they are listed, which bounds how many are held in memory.
    fn list(&self, files: &SessionFiles, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let names = files.list(dir)?;
        self.spend(BYTES_PER_NAME * names.len() as u64).map(|()| names)
    }

    /// Keeps the baseline's version of `path`, and returns where.
    pub(crate) fn keep(
        &mut self,
        path: &Path,
        contents: &Contents,
        copies: &dyn Copies,
    ) -> io::Result<PathBuf> {
        let kept = self.place_for(path)?;
        let written = self.write(&kept, contents.size, |file| copies.write_to(contents, file));
        written.inspect_err(|_| drop(fs::remove_file(&kept))).map(|()| kept)
    }

    fn write(
        &self,
        to: &Path,
        size: u64,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.spend(size)?;
        let mut file = File::create_new(to)?;
        fill(&mut file)?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        file.sync_data()
    }

    fn spend(&self, bytes: u64) -> io::Result<()> {
        let mut room = lock(&self.store.of_account().quarantine_room);
        let room = room.get_or_insert_with(|| MAX_BYTES.saturating_sub(self.used()));
        let full = || io::Error::other("your quarantine is full, and root can empty it");
        *room = room.checked_sub(bytes).ok_or_else(full)?;
        Ok(())
    }

    /// What the user's sessions have here. A directory with no access list counts for everyone.
    fn used(&self) -> u64 {
        let children =
            |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path());
        let lists = Vec::from_iter(self.store.uids_of_account().into_iter().map(access_list));
        let is_own = |dir: &PathBuf| {
            let mut list = [0; 64];
            let length = rustix::fs::getxattr(dir, ACCESS_LIST, &mut list[..]);
            length.ok().is_none_or(|length| lists.iter().any(|it| *it == list[..length]))
        };
        let mut pending: Vec<_> =
            self.dir.parent().into_iter().flat_map(children).filter(is_own).collect();
        let mut bytes = 0;
        while let Some(path) = pending.pop() {
            let Ok(meta) = path.symlink_metadata() else { continue };
            bytes += BYTES_PER_NAME + if meta.is_file() { meta.len() } else { 0 };
            pending.extend(meta.is_dir().then(|| children(&path)).into_iter().flatten());
        }
        bytes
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
            if let Err(error) = rustix::fs::setxattr(
                &self.dir,
                ACCESS_LIST,
                &access_list(self.uid),
                XattrFlags::empty(),
            ) {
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

/// The list that lets `uid`, and no other user, read a directory:
/// `u::rwx,u:UID:r-x,g::-,m::r-x,o::-` as Linux stores it.
fn access_list(uid: u32) -> Vec<u8> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    let entries: [(u16, u16, u32); 5] =
        [(0x01, 7, NO_ID), (0x02, 5, uid), (0x04, 0, NO_ID), (0x10, 5, NO_ID), (0x20, 0, NO_ID)];
    let mut acl = VERSION.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        acl.extend(tag.to_le_bytes().into_iter().chain(rights.to_le_bytes()));
        acl.extend(id.to_le_bytes());
    }
    acl
}
