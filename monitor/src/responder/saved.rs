//! A baseline on disk, so that a new daemon can tell what changed while there was none.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead as _, BufReader, BufWriter, Write as _};
use std::os::unix::fs::DirBuilderExt as _;
use std::path::{Path, PathBuf};
use std::sync::Once;

use serde::{Deserialize, Serialize};

use super::baseline::{BaselineEntries, BaselineEntry};
use super::{Setup, processes};
use crate::sys::BytePath;

const VERSION: u32 = 1;

/// The first line. Each later one is a path with its entry.
#[derive(Serialize, Deserialize)]
struct BaselineHeader {
    v: u32,
    cgroup: BytePath,
}

pub(crate) struct BaselineFile {
    dir: PathBuf,
    file: PathBuf,
    members: processes::Members,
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
    pub(crate) fn load(&self) -> Option<BaselineEntries> {
        let (_, lines) = open(&self.file)?;
        lines
            .map(|line| serde_json::from_str::<(BytePath, BaselineEntry)>(&line.ok()?).ok())
            .map(|pair| pair.map(|(path, entry)| (path.to_path_buf(), entry)))
            .collect()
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
    (header.v == VERSION).then_some((header, lines))
}
