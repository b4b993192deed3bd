//! Turns one session's writes into few enough lines for a person to follow. It has no I/O and no
//! clock: writes and times go in, lines come out.

use std::collections::VecDeque;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};

use crate::cli::view::{noise, words};
use crate::records::{Effect, Op, Outcome, Write};
use crate::sys::{BytePath, is_temporary};

/// How long an ordinary line waits for the rest of its story, such as the rename that ends a save.
const HOLD: SignedDuration = SignedDuration::from_millis(15);
/// How long a temporary file waits for its rename, and a tally for more.
const LONG_HOLD: SignedDuration = SignedDuration::from_secs(1);
/// More lines than this in a window are a burst, which is tallied by directory.
const BURST: u32 = 30;
const WINDOW: SignedDuration = SignedDuration::from_millis(200);
/// The most temporary files, and the most tallies, that are held.
const HELD: usize = 24;
/// The most programs that a tally names.
const PROGRAMS: usize = 3;

/// One line of the view.
pub(crate) struct Line {
    pub time: Timestamp,
    /// The write, or the first of those that it stands for.
    pub write: Write,
    pub form: Form,
    due: Timestamp,
}

pub(crate) enum Form {
    Plain,
    /// The file was replaced through a temporary one.
    Save,
    /// Several changes in a directory.
    SavedCounters {
        directory: BytePath,
        count: u64,
        programs: Vec<BytePath>,
        one_path: bool,
    },
    /// An editor's backup that has done its job, and waits only to swallow its own removal.
    Spent,
}

impl Line {
    pub(crate) fn plain(time: Timestamp, write: Write) -> Self {
        Self::held(time, write, Form::Plain, HOLD)
    }

    fn held(time: Timestamp, write: Write, form: Form, hold: SignedDuration) -> Self {
        Self { time, write, form, due: time.checked_add(hold).unwrap_or(time) }
    }

    /// Where the file is after this line.
    fn place(&self) -> &BytePath {
        self.write.to.as_ref().unwrap_or(&self.write.path)
    }

    fn made_file(&self) -> bool {
        self.write.op == Op::Open && self.write.created
    }

    /// Whether `write` has the same call and the same fate, so that one line can be true of both.
    fn is_like(&self, write: &Write) -> bool {
        let key = |w: &Write| (w.outcome == Outcome::Denied, w.killed, w.certain);
        self.write.call == write.call && key(&self.write) == key(write)
    }
}

#[derive(Default)]
pub(crate) struct Fold {
    root: BytePath,
    ordinary: VecDeque<Line>,
    temporary: Vec<Line>,
    tallies: Vec<Line>,
    window: Timestamp,
    /// The lines of the window before, and of this one.
    lines: [u32; 2],
}

impl Fold {
    pub(crate) fn new(root: BytePath) -> Self {
        Self { root, ..Self::default() }
    }

    pub(crate) fn push(&mut self, time: Timestamp, write: Write) {
        if write.killed || write.outcome == Outcome::Denied {
            return self.show(Line::plain(time, write));
        }
        let place = write.to.clone().unwrap_or_else(|| write.path.clone());
        if noise::is_bookkeeping(&write, &self.root) {
            return;
        }
        let directory = noise::directory(&place, &self.root);
        let forbidden = matches!(write.errno, Some(libc::EACCES | libc::EPERM | libc::EROFS));
        match directory {
            None if forbidden => self.show(Line::plain(time, write)),
            _ if noise::is_void(&write) => {}
            None => self.join(Line::plain(time, write)),
            Some(directory) => {
                // What was made only to be renamed into the directory is part of the noise.
                let made = |line: &Line| line.made_file() || line.write.op == Op::Mkdir;
                let source = |line: &Line| made(line) && line.write.path.starts_with(&write.path);
                while write.to.is_some() && self.take(source).is_some() {}
                self.tally(directory, Line::plain(time, write));
            }
        }
    }

    /// Joins `line` to what is held about its file.
    fn join(&mut self, mut line: Line) {
        let write = &line.write.clone();
        let about = |held: &Line| *held.place() == write.path && held.is_like(write);
        match (write.op, &write.to) {
            (Op::Rename, Some(to)) if !write.exchange => {
                if self.take(|held| about(held) && held.made_file()).is_some() {
                    (line.write.path, line.write.to, line.form) = (to.clone(), None, Form::Save);
                } else if is_temporary(to.as_bytes()) {
                    return self.hold(line);
                }
            }
            (Op::Unlink, _) => {
                let passing = |held: &Line| held.made_file() || matches!(held.form, Form::Spent);
                if let Some(place) =
                    self.temporary.iter().position(|held| about(held) && passing(held))
                {
                    self.temporary.remove(place);
                    return;
                }
            }
            (Op::Open, _) if write.created => {
                let backup =
                    |held: &&mut Line| held.write.to.is_some() && held.write.path == write.path;
                if let Some(backup) = self.temporary.iter_mut().find(backup) {
                    (backup.form, line.form) = (Form::Spent, Form::Save);
                } else if is_temporary(write.path.as_bytes()) {
                    return self.hold(line);
                }
            }
            (Op::Open | Op::Truncate | Op::Chmod | Op::Chown | Op::Xattr | Op::Utime, _) => {
                let last = self.ordinary.iter().chain(&self.temporary).rfind(|held| about(held));
                if last.is_some_and(|last| {
                    last.write.op == Op::Open || matches!(last.form, Form::Save)
                }) {
                    return;
                }
            }
            _ => {}
        }
        self.show(line);
    }

    fn take(&mut self, wanted: impl Fn(&Line) -> bool) -> Option<Line> {
        match self.temporary.iter().position(&wanted) {
            Some(place) => Some(self.temporary.remove(place)),
            None => self.ordinary.remove(self.ordinary.iter().rposition(wanted)?),
        }
    }

    fn hold(&mut self, line: Line) {
        if self.temporary.len() == HELD {
            return self.show(line);
        }
        self.temporary.push(Line::held(line.time, line.write, line.form, LONG_HOLD));
    }

    fn show(&mut self, line: Line) {
        let age = line.time.duration_since(self.window).abs();
        if age >= WINDOW {
            self.lines = [if age < WINDOW * 2 { self.lines[1] } else { 0 }, 0];
            self.window = line.time;
        }
        self.lines[1] += 1;
        if self.lines.iter().all(|&lines| lines <= BURST) {
            return self.ordinary.push_back(line);
        }
        let place = line.place().clone();
        let parent = place.parent().unwrap_or(&place);
        let depth = words::beneath(parent, &self.root).map(|rest| rest.iter().count());
        // In the root, by top directory; outside, by its first three levels.
        let up = depth.unwrap_or_else(|| parent.iter().count().saturating_sub(3)).saturating_sub(1);
        self.tally(parent.ancestors().nth(up).unwrap_or(parent), line);
    }

    fn tally(&mut self, directory: &Path, Line { time, write, .. }: Line) {
        let find = |tallies: &[Line], wanted: &Path| {
            tallies.iter().position(|line| {
                matches!(&line.form, Form::SavedCounters { directory, .. } if directory.as_os_str() == wanted.as_os_str())
                    && line.is_like(&write)
                    && (line.write.outcome == Outcome::Failed) == (write.outcome == Outcome::Failed)
            })
        };
        let root = self.root.clone();
        let mut directory = directory;
        if self.tallies.len() >= HELD && find(&self.tallies, directory).is_none() {
            directory =
                if words::beneath(directory, &root).is_some() { &root } else { Path::new("/") };
        }
        let place = find(&self.tallies, directory).unwrap_or_else(|| {
            let (directory, programs) = (directory.into(), Vec::new());
            let form = Form::SavedCounters { directory, count: 0, programs, one_path: true };
            self.tallies.push(Line::held(time, write.clone(), form, LONG_HOLD));
            self.tallies.len() - 1
        });
        let line = &mut self.tallies[place];
        if let Form::SavedCounters { count, programs, one_path, .. } = &mut line.form {
            *one_path &=
                *count == 0 || write.path == line.write.path && write.op.effect() != Effect::Entry;
            *count += u64::from(write.count);
            if programs.len() < PROGRAMS
                && programs.iter().all(|exe| exe.file_name() != write.exe.file_name())
            {
                programs.push(write.exe);
            }
        }
        line.time = time;
    }

    /// When [`Fold::release`] next has something.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        let firsts = [self.ordinary.front(), self.temporary.first(), self.tallies.first()];
        firsts.into_iter().flatten().map(|line| line.due).min()
    }

    /// The lines that have waited long enough at `now`, oldest first.
    pub(crate) fn release(&mut self, now: Timestamp) -> Vec<Line> {
        let mut lines = Vec::new();
        while let Some(line) = self.ordinary.pop_front_if(|line| line.due <= now) {
            lines.push(line);
        }
        for held in [&mut self.temporary, &mut self.tallies] {
            lines.extend(held.extract_if(.., |line| line.due <= now));
        }
        lines.retain(|line| !matches!(line.form, Form::Spent));
        for line in &mut lines {
            if matches!(line.form, Form::SavedCounters { one_path: true, .. }) {
                line.form = Form::Plain;
            }
        }
        lines.sort_by_key(|line| line.time);
        lines
    }
}
