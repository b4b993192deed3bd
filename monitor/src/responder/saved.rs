//! A baseline on disk, so that a new daemon can tell what changed while there was none.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead as _, BufReader, BufWriter, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::Once;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Setup;
use super::baseline::{BaselineEntries, BaselineEntry};
use crate::files::{FileKind, Members};
use crate::history::Copier;
use crate::sys::{BytePath, escape};

/// Version 1 has each file's contents in place of their hash and size.
const VERSION: u32 = 2;

/// The first line. Each later one is a path with its entry.
#[derive(Serialize, Deserialize)]
struct BaselineHeader {
    v: u32,
    cgroup: BytePath,
}

pub(crate) struct BaselineFile {
    dir: PathBuf,
    file: PathBuf,
    members: Members,
    cgroup: BytePath,
}

impl BaselineFile {
    /// The first one in a process also removes the baselines of sessions that ended unseen.
    pub(crate) fn new(setup: &Setup) -> Self {
        static SWEEP: Once = Once::new();
        let dir = setup.instance.state_dir().join("baselines");
        SWEEP.call_once(|| {
            for file in fs::read_dir(&dir).into_iter().flatten().flatten().map(|it| it.path()) {
                if open(&file).is_none_or(|(header, _)| !header.cgroup.exists()) {
                    let _ = fs::remove_file(file);
                }
            }
        });
        let file = dir.join(format!("{}.jsonl", setup.session));
        Self { dir, file, cgroup: setup.cgroup.clone(), members: setup.members() }
    }

    /// What an earlier daemon saved for this session, if it is whole.
    pub(crate) fn load(&self, copier: &mut Copier) -> Option<BaselineEntries> {
        let (_, lines) = open(&self.file)?;
        let entry = |line: io::Result<String>| {
            let (path, mut entry): (BytePath, Value) = serde_json::from_str(&line.ok()?).ok()?;
            if let Some(inline) = entry.pointer_mut("/node/kind/File")
                && let Some(text) = inline.as_str()
            {
                *inline = json!(copier.copy_bytes(escape::decode(text)).ok()?.0);
            }
            let entry: BaselineEntry = serde_json::from_value(entry).ok()?;
            if let FileKind::File(contents) = &entry.node.kind {
                copier.lease(contents);
            }
            Some((path.to_path_buf(), entry))
        };
        lines.map(entry).collect()
    }

    pub(crate) fn store(&self, entries: &BaselineEntries) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let fresh = self.file.with_extension("new");
        let mut out = BufWriter::new(File::create(&fresh)?);
        serde_json::to_writer(
            &mut out,
            &BaselineHeader { v: VERSION, cgroup: self.cgroup.clone() },
        )?;
        for (path, entry) in entries {
            writeln!(out)?;
            serde_json::to_writer(&mut out, &(BytePath::from(&**path), entry))?;
        }
        out.flush()?;
        fs::rename(fresh, &self.file)
    }

    /// Removes the file if the session is over, and says whether it is.
    pub(crate) fn remove_if_ended(&self) -> bool {
        let ended = self.members.pids().is_empty();
        if ended {
            let _ = fs::remove_file(&self.file);
        }
        ended
    }
}

fn open(file: &Path) -> Option<(BaselineHeader, io::Lines<BufReader<File>>)> {
    let mut lines = BufReader::new(File::open(file).ok()?).lines();
    let header: BaselineHeader = serde_json::from_str(&lines.next()?.ok()?).ok()?;
    (1..=VERSION).contains(&header.v).then_some((header, lines))
}
