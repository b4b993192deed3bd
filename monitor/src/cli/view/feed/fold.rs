//! Turns one session's writes into few enough lines for a person to follow. It has no I/O and no
//! clock: writes and times go in, lines come out.

use std::collections::VecDeque;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use crate::cli::view::{noise, words};
use crate::records::{Effect, Op, Outcome, Write};
use crate::sys::{BytePath, is_temporary};

/// How long an ordinary line waits for related writes, such as the rename that ends a save.
const LINE_DELAY: SignedDuration = SignedDuration::from_millis(15);
/// How long a temporary file waits for its rename, and an aggregate for more writes.
const LONG_DELAY: SignedDuration = SignedDuration::from_secs(1);
/// More lines than this in one window are a burst, which is aggregated by directory.
const MAX_BURST_LINES: u32 = 30;
const BURST_WINDOW: SignedDuration = SignedDuration::from_millis(200);
/// The most temporary files, and the most aggregates, that are held.
const MAX_HELD: usize = 24;
/// The most programs that an aggregate names.
const MAX_PROGRAMS: usize = 3;

/// One line of the view.
pub(crate) struct FeedLine {
    pub time: Timestamp,
    /// The write, or the first of those that it stands for.
    pub write: Write,
    pub kind: LineKind,
    due: Timestamp,
}

pub(crate) enum LineKind {
    Plain,
    /// The file was replaced through a temporary one.
    Save,
    /// Several changes in a directory.
    Aggregate {
        directory: BytePath,
        count: u64,
        programs: Vec<BytePath>,
        one_path: bool,
    },
    /// An editor's backup after the save. It is never printed, and is held to hide its own removal.
    ObsoleteBackup,
}

impl FeedLine {
    pub(crate) fn plain(time: Timestamp, write: Write) -> Self {
        Self::held(time, write, LineKind::Plain, LINE_DELAY)
    }

    fn held(time: Timestamp, write: Write, kind: LineKind, hold: SignedDuration) -> Self {
        Self { time, write, kind, due: time.checked_add(hold).unwrap_or(time) }
    }

    /// Where the file is after this line.
    fn final_path(&self) -> &BytePath {
        self.write.to.as_ref().unwrap_or(&self.write.path)
    }

    fn made_file(&self) -> bool {
        self.write.op == Op::Open && self.write.created
    }

    /// Whether `write` has the same call and the same outcome, so that one line can be true of
    /// both.
    fn is_like(&self, write: &Write) -> bool {
        let key = |w: &Write| (w.outcome == Outcome::Denied, w.killed, w.certain);
        self.write.call == write.call && key(&self.write) == key(write)
    }
}

#[derive(Default)]
pub(crate) struct Fold {
    root: BytePath,
    ordinary: VecDeque<FeedLine>,
    temporary: Vec<FeedLine>,
    aggregates: Vec<FeedLine>,
    window: Timestamp,
    /// The number of lines in the previous burst window, and in this one.
    lines: [u32; 2],
}

impl Fold {
    pub(crate) fn new(root: BytePath) -> Self {
        Self { root, ..Self::default() }
    }

    pub(crate) fn push(&mut self, time: Timestamp, write: Write) {
        if write.killed || write.outcome == Outcome::Denied {
            return self.show(FeedLine::plain(time, write));
        }
        let path = write.to.clone().unwrap_or_else(|| write.path.clone());
        if noise::is_bookkeeping(&write, &self.root) {
            return;
        }
        let directory = noise::directory(&path, &self.root);
        let forbidden = matches!(write.errno, Some(libc::EACCES | libc::EPERM | libc::EROFS));
        match directory {
            None if forbidden => self.show(FeedLine::plain(time, write)),
            _ if noise::changed_no_file(&write) => {}
            None => self.join(FeedLine::plain(time, write)),
            Some(directory) => {
                // What was made only to be renamed into the directory is part of the noise.
                let made = |line: &FeedLine| line.made_file() || line.write.op == Op::Mkdir;
                let source =
                    |line: &FeedLine| made(line) && line.write.path.starts_with(&write.path);
                while write.to.is_some() && self.take(source).is_some() {}
                self.aggregate(directory, FeedLine::plain(time, write));
            }
        }
    }

    /// Joins `line` to what is held about its file.
    fn join(&mut self, mut line: FeedLine) {
        let write = &line.write.clone();
        let about = |held: &FeedLine| *held.final_path() == write.path && held.is_like(write);
        match (write.op, &write.to) {
            (Op::Rename, Some(to)) if !write.exchange => {
                if self.take(|held| about(held) && held.made_file()).is_some() {
                    (line.write.path, line.write.to, line.kind) =
                        (to.clone(), None, LineKind::Save);
                } else if is_temporary(to.as_bytes()) {
                    return self.hold(line);
                }
            }
            (Op::Unlink, _) => {
                let is_transient = |held: &FeedLine| {
                    held.made_file() || matches!(held.kind, LineKind::ObsoleteBackup)
                };
                if let Some(index) =
                    self.temporary.iter().position(|held| about(held) && is_transient(held))
                {
                    self.temporary.remove(index);
                    return;
                }
            }
            (Op::Open, _) if write.created => {
                let backup =
                    |held: &&mut FeedLine| held.write.to.is_some() && held.write.path == write.path;
                if let Some(backup) = self.temporary.iter_mut().find(backup) {
                    (backup.kind, line.kind) = (LineKind::ObsoleteBackup, LineKind::Save);
                } else if is_temporary(write.path.as_bytes()) {
                    return self.hold(line);
                }
            }
            (Op::Open | Op::Truncate | Op::Chmod | Op::Chown | Op::Xattr | Op::Utime, _) => {
                let last = self.ordinary.iter().chain(&self.temporary).rfind(|held| about(held));
                if last.is_some_and(|last| {
                    last.write.op == Op::Open || matches!(last.kind, LineKind::Save)
                }) {
                    return;
                }
            }
            _ => {}
        }
        self.show(line);
    }

    fn take(&mut self, wanted: impl Fn(&FeedLine) -> bool) -> Option<FeedLine> {
        match self.temporary.iter().position(&wanted) {
            Some(index) => Some(self.temporary.remove(index)),
            None => self.ordinary.remove(self.ordinary.iter().rposition(wanted)?),
        }
    }

    fn hold(&mut self, line: FeedLine) {
        if self.temporary.len() == MAX_HELD {
            return self.show(line);
        }
        self.temporary.push(FeedLine::held(line.time, line.write, line.kind, LONG_DELAY));
    }

    /// Queues `line` for printing, or during a burst adds it to the aggregate of its directory.
    fn show(&mut self, line: FeedLine) {
        let age = line.time.duration_since(self.window).abs();
        if age >= BURST_WINDOW {
            self.lines = [if age < BURST_WINDOW * 2 { self.lines[1] } else { 0 }, 0];
            self.window = line.time;
        }
        self.lines[1] += 1;
        if self.lines.iter().all(|&lines| lines <= MAX_BURST_LINES) {
            return self.ordinary.push_back(line);
        }
        let path = line.final_path().clone();
        let parent = path.parent().unwrap_or(&path);
        let depth = words::beneath(parent, &self.root).map(|rest| rest.iter().count());
        // In the root, by top directory; outside, by its first three levels.
        let up = depth.unwrap_or_else(|| parent.iter().count().saturating_sub(3)).saturating_sub(1);
        self.aggregate(parent.ancestors().nth(up).unwrap_or(parent), line);
    }

    /// Counts a write under `directory`, or with too many aggregates under the root or `/`.
    fn aggregate(&mut self, directory: &Path, FeedLine { time, write, .. }: FeedLine) {
        let find = |aggregates: &[FeedLine], wanted: &Path| {
            aggregates.iter().position(|line| {
                let LineKind::Aggregate { directory, .. } = &line.kind else { return false };
                directory.as_os_str() == wanted.as_os_str()
                    && line.is_like(&write)
                    && (line.write.outcome == Outcome::Failed) == (write.outcome == Outcome::Failed)
            })
        };
        let root = self.root.clone();
        let mut directory = directory;
        if self.aggregates.len() >= MAX_HELD && find(&self.aggregates, directory).is_none() {
            directory =
                if words::beneath(directory, &root).is_some() { &root } else { Path::new("/") };
        }
        let index = find(&self.aggregates, directory).unwrap_or_else(|| {
            let (directory, programs) = (directory.into(), Vec::new());
            let kind = LineKind::Aggregate { directory, count: 0, programs, one_path: true };
            self.aggregates.push(FeedLine::held(time, write.clone(), kind, LONG_DELAY));
            self.aggregates.len() - 1
        });
        let line = &mut self.aggregates[index];
        if let LineKind::Aggregate { count, programs, one_path, .. } = &mut line.kind {
            *one_path &=
                *count == 0 || write.path == line.write.path && write.op.effect() != Effect::Entry;
            *count += u64::from(write.count);
            if programs.len() < MAX_PROGRAMS
                && programs.iter().all(|exe| exe.file_name() != write.exe.file_name())
            {
                programs.push(write.exe);
            }
        }
        line.time = time;
    }

    /// When [`Fold::release`] next has something.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let firsts = [self.ordinary.front(), self.temporary.first(), self.aggregates.first()];
        firsts.into_iter().flatten().map(|line| line.due).min()
    }

    /// The lines that have waited long enough at `now`, oldest first.
    pub(crate) fn release(&mut self, now: Timestamp) -> Vec<FeedLine> {
        let mut lines = Vec::new();
        while let Some(line) = self.ordinary.pop_front_if(|line| line.due <= now) {
            lines.push(line);
        }
        for held in [&mut self.temporary, &mut self.aggregates] {
            lines.extend(held.extract_if(.., |line| line.due <= now));
        }
        lines.retain(|line| !matches!(line.kind, LineKind::ObsoleteBackup));
        for line in &mut lines {
            if matches!(line.kind, LineKind::Aggregate { one_path: true, .. }) {
                line.kind = LineKind::Plain;
            }
        }
        lines.sort_by_key(|line| line.time);
        lines
    }
}
