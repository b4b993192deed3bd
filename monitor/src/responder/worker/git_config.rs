//! Checks what the session has left in git's configuration files. It may change any setting but those
//! that name a program, so no layer can refuse the write.

use std::path::Path;
use std::{io, mem};

use super::Worker;
use super::offence::Offence;
use crate::files::{FileKind, FileState};
use crate::policies::{Repair, repair_git_config};
use crate::responder::Report;
use crate::responder::baseline::BaselineEntry;

/// How often one check replaces a file that git keeps saving.
const MAX_REPLACEMENTS: usize = 8;

impl Worker {
    pub(super) fn check_git_configs(&mut self) {
        if self.git_configs.is_empty() {
            return;
        }
        // Before the files are read: what is not open now has all that the session will write to it.
        let open = self.setup.members().held_files();
        for (path, change) in mem::take(&mut self.git_configs) {
            let Ok(now) = self.read_reachable(&path) else {
                // It is being written, and the end of that starts another round.
                self.git_configs.insert(path, change);
                continue;
            };
            let before = self.baseline.entries.get(&path).map(|entry| entry.node.clone());
            self.mark_remotes(before.as_ref(), now.as_ref());
            let is_open = open.contains(&path);
            let repair = self.repair(before.as_ref(), now.as_ref()).filter(|repair| match now {
                None => !self.goes_with_its_directory(&path),
                // Half of a line is not valid yet.
                Some(_) => !(is_open && repair.keys.is_empty()),
            });
            if repair.is_none() && is_open {
                self.git_configs.insert(path, change);
                continue;
            }
            // Another hard link would be a way to write it with no record of this path.
            let is_linked = now.as_ref().is_some_and(|it| it.links > 1 && !it.is_dir());
            let must_replace = self.setup.restore && (repair.is_some() || is_linked);
            if let Some(Repair { keys, .. }) = repair {
                let (path, call) = (path.as_path().into(), change.call.clone());
                (self.setup.report)(Report::GitPrograms { path, keys, call });
            }
            match now.as_ref().filter(|now| matches!(now.kind, FileKind::File(_))) {
                _ if !must_replace => self.set_baseline(&path, now),
                Some(now) => {
                    if let Err(error) = self.replace_config(&path, before.as_ref(), now, &change) {
                        let why = format!("it cannot be put back: {error}");
                        self.conflict(&path, change.call, &why);
                    }
                }
                None => self.restore(&path, Offence { replaced: true, ..change }),
            }
            self.forget_changes(&path);
        }
    }

    /// Whether it is the file of a submodule or of another worktree, which may be removed.
    fn goes_with_its_directory(&self, path: &Path) -> bool {
        let [main, own, ..] = &self.setup.rules.git_configs[..] else { return false };
        let dirs = ["modules", "worktrees"].map(|name| main.with_file_name(name));
        *path != **own && dirs.iter().any(|dir| path.starts_with(dir))
    }

    /// Puts a new file in place of `now`, with the programs of `before`.
    fn replace_config(
        &mut self,
        path: &Path,
        before: Option<&FileState>,
        now: &FileState,
        change: &Offence,
    ) -> io::Result<()> {
        let (mut latest, mut expected) = (now.clone(), now.kind.clone());
        for _ in 0..MAX_REPLACEMENTS {
            let mut wanted = latest.clone();
            if let Some(Repair { text, .. }) = self.repair(before, Some(&latest)) {
                wanted.kind = FileKind::File(self.baseline.copy_bytes(&text)?);
            }
            let aside = self.baseline.replace(path, &wanted)?;
            let placed = wanted.kind.clone();
            self.set_baseline(path, Some(wanted));
            let Some(aside) = aside else { break };
            let displaced = self.baseline.read_any(&aside)?;
            if displaced.as_ref().is_some_and(|it| it.kind == placed) {
                return self.baseline.files.remove(&aside);
            }
            self.keep_displaced(path, aside, change.call.clone(), None);
            // git may have saved again since the file was read. Its other settings must not be lost.
            match displaced.filter(|it| it.kind != expected && matches!(it.kind, FileKind::File(_)))
            {
                Some(newer) => (latest, expected) = (newer, placed),
                None => break,
            }
        }
        Ok(())
    }

    pub(super) fn set_baseline(&mut self, path: &Path, node: Option<FileState>) {
        let entries = &mut self.baseline.entries;
        match node {
            Some(node) => entries.insert(path.into(), BaselineEntry { node, complete: false }),
            None => entries.remove(path),
        };
        self.note_unsaved(true);
    }

    fn read_reachable(&mut self, path: &Path) -> io::Result<Option<FileState>> {
        self.baseline.read(path).or_else(|_| {
            self.baseline.files.make_reachable(path);
            self.baseline.read(path)
        })
    }

    /// A link, or a file that is too large or unreadable, cannot be checked and is not accepted.
    fn repair(&self, before: Option<&FileState>, now: Option<&FileState>) -> Option<Repair> {
        match [before, now].map(|node| node.map_or(Some(Vec::new()), |it| self.baseline.text(it))) {
            [Some(before), Some(now)] => repair_git_config(&before, &now),
            // What it named before is not known.
            [None, _] => None,
            [Some(text), None] => Some(Repair { text, keys: Vec::new() }),
        }
    }
}
