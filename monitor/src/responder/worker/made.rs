//! Reads from git's files what the session has made, where their names do not tell.

use std::io::{BufReader, Read as _, Seek as _, SeekFrom};
use std::path::Path;

use super::Worker;
use crate::correlator::Made;
use crate::files::FileState;
use crate::policies::{Mark, remote_settings};

/// Where version 2 of a pack's index has the number of its objects. Their ids follow.
const COUNT_OFFSET: u64 = 8 + 255 * 4;
/// The most objects of one pack that are marked.
const MAX_OBJECTS: u32 = 100_000;

impl Worker {
    pub(super) fn mark(&self, made: &Made) {
        let marks = match made {
            Made::Pack(index) => self.objects_in(index),
            Made::Pushed(reference) => self.open(reference).and_then(|file| {
                let text = std::io::read_to_string(file.take(128)).ok()?;
                let (_, branch) = reference.to_str()?.rsplit_once("/refs/remotes/")?;
                Some(vec![Mark::Pushed(branch.into(), text.trim().into())])
            }),
        };
        (self.setup.mark)(&marks.unwrap_or_default());
    }

    /// Marks the addresses of remotes that the session has put in a configuration file.
    pub(super) fn mark_remotes(&mut self, before: Option<&FileState>, now: Option<&FileState>) {
        let [before, mut added] = [before, now].map(|node| {
            remote_settings(&node.and_then(|it| self.baseline.text(it)).unwrap_or_default())
        });
        self.known_remotes.extend(before);
        added.retain(|value| !self.known_remotes.contains(value));
        let marks = added.iter().map(|value| self.setup.rules.remote_mark(value));
        (self.setup.mark)(&Vec::from_iter(marks));
    }

    fn objects_in(&self, index: &Path) -> Option<Vec<Mark>> {
        // The name is `pack-`, a hash of the repository's kind, and `.idx`.
        let id_bytes = index
            .file_stem()?
            .len()
            .checked_sub("pack-".len())
            .filter(|it| [40, 64].contains(it))?
            / 2;
        let (mut file, mut count) = (BufReader::new(self.open(index)?), [0; 4]);
        file.seek(SeekFrom::Start(COUNT_OFFSET)).and_then(|_| file.read_exact(&mut count)).ok()?;
        let next = |_| {
            let mut id = vec![0; id_bytes];
            file.read_exact(&mut id).ok()?;
            Some(Mark::Object(id.iter().map(|byte| format!("{byte:02x}")).collect()))
        };
        Some((0..u32::from_be_bytes(count).min(MAX_OBJECTS)).map_while(next).collect())
    }

    fn open(&self, path: &Path) -> Option<std::fs::File> {
        self.baseline.files.read_and_open(path, |_| true).ok()??.1
    }
}
