//! Checks what the session has left in git's configuration files. It may change any setting but those
//! that name a program, so no layer can refuse the write.

use std::mem;
use std::path::Path;

use super::Worker;
use super::offence::Offence;
use crate::policies::{Repair, repair_git_config};
use crate::responder::baseline::{BaselineEntry, MAX_FILE_BYTES};
use crate::responder::file_state::{FileKind, FileState};
use crate::responder::{Report, processes};

impl Worker {
    pub(super) fn check_git_configs(&mut self) {
        if self.git_configs.is_empty() {
            return;
        }
        // Before the files are read: what is not open now has all that the session will write to it.
        let open = processes::open_for_writing(&self.setup.members(), true);
        for (path, change) in mem::take(&mut self.git_configs) {
            let Ok(now) = self.read_reachable(&path) else { continue };
            let before = self.baseline.entries.get(&path).map(|entry| entry.node.clone());
            let is_open = open.contains(&path);
            let repair = repair(before.as_ref(), now.as_ref());
            // Half of a line is not valid yet.
            let is_unfinished = is_open && repair.as_ref().is_some_and(|it| it.keys.is_empty());
            match repair.filter(|_| !is_unfinished) {
                Some(Repair { text, keys }) => {
                    let call = change.call.clone();
                    (self.setup.report)(Report::GitPrograms {
                        path: path.as_path().into(),
                        keys,
                        call,
                    });
                    let is_file = |it: &&FileState| matches!(it.kind, FileKind::File(_));
                    let wanted = match now.as_ref().filter(is_file) {
                        _ if !self.setup.restore => now,
                        Some(now) => {
                            Some(FileState { kind: FileKind::File(text[..].into()), ..now.clone() })
                        }
                        None => before,
                    };
                    self.put_config(&path, wanted, change, true);
                }
                None if is_open => drop(self.git_configs.insert(path, change)),
                None => {
                    // Another hard link would be a way to write it with no record of this path.
                    let is_linked = now.as_ref().is_some_and(|it| it.links > 1 && !it.is_dir());
                    self.put_config(&path, now, change, is_linked);
                }
            }
        }
    }

    fn read_reachable(&self, path: &Path) -> std::io::Result<Option<FileState>> {
        let files = &self.baseline.files;
        files.read(path, MAX_FILE_BYTES).or_else(|_| {
            files.make_reachable(path);
            files.read(path, MAX_FILE_BYTES)
        })
    }

    /// Makes `wanted` the baseline, and with `replace` puts a new file with it in place.
    fn put_config(
        &mut self,
        path: &Path,
        wanted: Option<FileState>,
        mut change: Offence,
        replace: bool,
    ) {
        match wanted {
            Some(node) => {
                self.baseline.entries.insert(path.into(), BaselineEntry { node, complete: false })
            }
            None => self.baseline.entries.remove(path),
        };
        self.unsaved |= self.setup.restore;
        if replace && self.setup.restore {
            change.replaced = true;
            self.restore(path, change);
        }
        self.forget_changes(path);
    }
}

/// A link, or a file that is too large or unreadable, cannot be checked and is not accepted.
fn repair(before: Option<&FileState>, now: Option<&FileState>) -> Option<Repair> {
    fn text(node: Option<&FileState>) -> Option<&[u8]> {
        match node.map(|node| &node.kind) {
            None => Some(b""),
            Some(FileKind::File(contents)) => Some(contents.as_bytes()),
            Some(_) => None,
        }
    }
    match (text(before), text(now)) {
        (Some(before), Some(now)) => repair_git_config(before, now),
        // What it named before is not known.
        (None, _) => None,
        (Some(before), None) => Some(Repair { text: before.into(), keys: Vec::new() }),
    }
}
