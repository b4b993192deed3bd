//! Tracks the files that a session may not change but can reach through another hard link.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use monitor_common::event::{FileId, PathInfo};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{AtFlags, FileType, StatxFlags, statx};

use super::namespace::Namespace;
use crate::sys::BytePath;
use crate::sys::budget::{Budget, Charge, Resource};

/// The most links made by one session that are remembered.
const MAX_CREATED_LINKS: usize = 1 << 16;
/// The same for the links to outside files that grants have allowed. Each takes a descriptor.
const MAX_GRANTED_LINKS: usize = 1024;

/// A guarded file that had other hard links when the session started, or when a grant last ended.
pub(crate) struct HardLinkedFile {
    pub device: u32,
    pub inode: u64,
    pub path: BytePath,
    /// Held open so that the inode number is not reused.
    _file: File,
    _share: Charge,
}

/// A new search for the hard links of one session, which a worker can run.
pub(crate) struct LinkSearch {
    pub(super) namespace: Arc<Namespace>,
    /// The files to look at beside the guarded ones.
    pub(super) outside: Vec<BytePath>,
    pub(super) budget: Arc<Budget>,
}

impl LinkSearch {
    /// Call it with the owner's rights.
    pub(crate) fn run(self, guarded: Vec<BytePath>) -> Result<HardLinks> {
        HardLinks::find(&self.namespace, &[guarded, self.outside].concat(), &self.budget)
    }
}

/// The hard links that matter to one session.
pub(crate) struct HardLinks {
    pub existing: Vec<HardLinkedFile>,
    created: FxHashMap<FileId, BytePath>,
    under_grant: FxHashSet<BytePath>,
    /// That of the two lists above.
    memory: Charge,
}

impl HardLinks {
    /// Call it with the owner's rights.
    pub(crate) fn find(
        namespace: &Namespace,
        guarded: &[BytePath],
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        // `stat` would give a btrfs subvolume's device, which is not the superblock's.
        let devices: FxHashMap<_, _> =
            namespace.mounts.iter().map(|mount| (mount.id, mount.device)).collect();
        let open_if_linked = |path: &BytePath| {
            let file = match namespace.root.locate(path) {
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM)
                    ) =>
                {
                    let fix = "raise the daemon's limit on open files";
                    return Some(Err(anyhow!(
                        "cannot look for hard links to {path} ({error}): {fix}"
                    )));
                }
                file => file.ok()?,
            };
            let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
            let stat = statx(&file, "", AtFlags::EMPTY_PATH, wanted).ok()?;
            let linked =
                stat.stx_nlink > 1 && !FileType::from_raw_mode(stat.stx_mode.into()).is_dir();
            let device = *devices.get(&stat.stx_mnt_id).filter(|_| linked)?;
            let (inode, path) = (stat.stx_ino, path.clone());
            let share = budget.take(Resource::LinkedFiles, 1).map_err(Into::into);
            Some(share.map(|_share| HardLinkedFile { device, inode, path, _file: file, _share }))
        };
        Ok(Self {
            existing: guarded.iter().filter_map(open_if_linked).collect::<Result<_>>()?,
            created: FxHashMap::default(),
            under_grant: FxHashSet::default(),
            memory: budget.open(Resource::Activity),
        })
    }

    fn has_room(&mut self, path: &BytePath) -> bool {
        self.memory.add(path.as_bytes().len() + 64).is_ok()
    }

    /// The outside files that grants have let the session give a second name.
    pub(crate) fn linked_by_session(&self) -> Vec<BytePath> {
        self.under_grant.iter().cloned().collect()
    }

    /// Notes that a grant has let the session make a link between `path` and another name.
    pub(crate) fn remember_granted(&mut self, path: &BytePath) {
        if self.under_grant.len() < MAX_GRANTED_LINKS
            && !self.under_grant.contains(path)
            && self.has_room(path)
        {
            self.under_grant.insert(path.clone());
        }
    }

    /// Takes the files that a later search has found, in place of those found before.
    /// Returns those.
    pub(crate) fn update(&mut self, found: Self) -> Vec<HardLinkedFile> {
        std::mem::replace(&mut self.existing, found.existing)
    }

    /// Notes that the session has made a link to the forbidden file at `path`.
    pub(crate) fn remember(&mut self, file: FileId, path: &BytePath) {
        if self.created.len() < MAX_CREATED_LINKS
            && !self.created.contains_key(&file)
            && self.has_room(path)
        {
            self.created.insert(file, path.clone());
        }
    }

    /// The forbidden path of the file at `path`, if that is another of its hard links.
    pub(crate) fn same_as(&self, info: &PathInfo, path: &BytePath) -> Option<BytePath> {
        if info.linked == 0 {
            return None;
        }
        let FileId { device, inode, .. } = info.file;
        let existing =
            self.existing.iter().find(|file| (file.device, file.inode) == (device, inode));
        let known = existing.map(|file| &file.path).or_else(|| self.created.get(&info.file));
        known.filter(|&known| known != path).cloned()
    }
}
