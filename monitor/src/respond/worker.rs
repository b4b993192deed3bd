//! The responder's thread: decides whose each change to a guarded file was, and acts on that.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use jiff::Timestamp;

use super::baseline::{Baseline, Entries, MAX_FILE_BYTES, beneath};
use super::hooks::Hooks;
use super::node::Kind;
use super::notify::Touch;
use super::quarantine::Quarantine;
use super::restore::Restore;
use super::saved::Saved;
use super::{Report, Setup, processes};
use crate::correlate::{Action, Standing};
use crate::record::{Body, CallId, Name, ProcessId, Record, Response, ResponseKind};

/// The baseline goes to disk after this much quiet, which a short command never reaches.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// How many rounds a restore waits for its path to come to rest.
const MAX_POSTPONEMENTS: u32 = 3;

pub enum Message {
    Act(Action),
    /// inotify has something.
    Changed,
    Settle(Box<dyn FnOnce() + Send>),
    Quit,
}

/// The session's forbidden changes to one path that are not dealt with yet.
struct Offence {
    /// When the first was made.
    time: Timestamp,
    call: Option<CallId>,
    count: u32,
    /// The other names of those that were renames.
    other: Vec<PathBuf>,
    doubtful: bool,
    postponed: u32,
}

pub struct Worker {
    setup: Setup,
    inbox: Receiver<Message>,
    baseline: Baseline,
    quarantine: Quarantine,
    saved: Saved,
    unsaved: bool,
    clients: HashSet<ProcessId>,
    offences: BTreeMap<PathBuf, Offence>,
    /// The changes that are neither in the baseline nor undone yet.
    touched: BTreeMap<PathBuf, Touch>,
    /// The settings files that a client is saving, with the hooks they had before.
    saving: BTreeMap<PathBuf, Hooks>,
    /// Records were lost, so a change without one may still be the session's.
    gap: bool,
    /// Another round is needed.
    due: bool,
    waiting: Vec<Box<dyn FnOnce() + Send>>,
    quit: bool,
}

impl Worker {
    pub fn new(
        setup: Setup,
        sender: Sender<Message>,
        inbox: Receiver<Message>,
    ) -> anyhow::Result<Self> {
        let wake = Box::new(move || drop(sender.send(Message::Changed)));
        let mut baseline = Baseline::take(&setup, wake)?;
        let saved = Saved::new(&setup);
        let earlier = saved.load();
        let gap = earlier.is_some();
        let mut touched = BTreeMap::new();
        if let Some(earlier) = earlier {
            let now = mem::replace(&mut baseline.entries, earlier);
            touched.extend(now.into_keys().map(|path| (path, Touch::default())));
        }
        Ok(Self {
            quarantine: Quarantine::new(&setup),
            unsaved: setup.restore,
            clients: HashSet::new(),
            offences: BTreeMap::new(),
            saving: BTreeMap::new(),
            due: gap,
            waiting: Vec::new(),
            quit: false,
            setup,
            inbox,
            baseline,
            saved,
            touched,
            gap,
        })
    }

    pub fn run(mut self) {
        while !self.quit {
            if !self.due {
                self.sleep();
            }
            self.receive();
            let waiting = mem::take(&mut self.waiting);
            // Those who wait are owed the offences known now, not an end to all changes.
            for _ in 0..=MAX_POSTPONEMENTS {
                if mem::take(&mut self.due) && !self.quit {
                    self.round();
                }
            }
            waiting.into_iter().for_each(|done| done());
        }
        if !self.saved.remove_if_ended() {
            self.save();
        }
        self.waiting.into_iter().for_each(|done| done());
    }

    fn sleep(&mut self) {
        if !self.waiting.is_empty() {
            return;
        }
        let soon = self.unsaved.then(|| self.inbox.recv_timeout(SAVE_DELAY).ok()).flatten();
        let message = soon.unwrap_or_else(|| {
            self.save();
            self.inbox.recv().unwrap_or(Message::Quit)
        });
        self.handle(message);
    }

    fn save(&mut self) {
        if mem::take(&mut self.unsaved)
            && let Err(error) = self.saved.store(&self.baseline.entries)
        {
            tracing::warn!(%error, session = &*self.setup.session, "cannot save the baseline");
        }
    }

    fn receive(&mut self) {
        while let Ok(message) = self.inbox.try_recv() {
            self.handle(message);
        }
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Changed => self.due = true,
            Message::Settle(done) => self.waiting.push(done),
            Message::Quit => self.quit = true,
            Message::Act(Action::MarkClient(client)) => drop(self.clients.insert(client)),
            Message::Act(Action::Gap) => (self.gap, self.due) = (true, true),
            Message::Act(Action::Stop { call, processes }) => self.stop(call, &processes),
            Message::Act(Action::Guarded { time, path, call, standing }) => {
                self.due = true;
                let path = path.to_path_buf();
                if standing == Standing::ClientSaved && Hooks::can_be_in(&path) {
                    let before = self.baseline.entries.get(&path).map(|entry| &entry.node);
                    self.saving.entry(path.clone()).or_insert_with(|| Hooks::of(before));
                }
                if self.setup.restore
                    && matches!(standing, Standing::Forbidden | Standing::Doubtful)
                {
                    let (count, other, doubtful, postponed) = Default::default();
                    let first = Offence { time, call, count, other, doubtful, postponed };
                    let offence = self.offences.entry(path).or_insert(first);
                    offence.count += 1;
                    offence.doubtful |= standing == Standing::Doubtful;
                } else if self.baseline.scope.covers(&path) {
                    self.touched.entry(path).or_default().deep = true;
                }
            }
        }
    }

    fn stop(&mut self, call: Option<CallId>, offenders: &[ProcessId]) {
        if !self.setup.restore {
            return;
        }
        let killed = processes::stop(&self.setup.cgroup, offenders, &self.clients);
        if killed > 0 {
            let noun = if killed == 1 { "process" } else { "processes" };
            let message = format!("killed {killed} {noun} of the command that made the change");
            self.report(ResponseKind::Stopped, call, None, None, message);
        }
    }

    /// Reads what changed, learns from the record which of it was the session's, keeps the rest
    /// and undoes the offences.
    fn round(&mut self) {
        let changes = self.baseline.watcher.take();
        for (path, touch) in changes.paths {
            let sum = self.touched.entry(path).or_default();
            *sum = Touch { steps: sum.steps + touch.steps, deep: sum.deep || touch.deep, ..touch };
        }
        if changes.overflowed || self.gap {
            for path in self.baseline.entries.keys() {
                self.touched.entry(path.clone()).or_default().deep = true;
            }
        }
        let gap = mem::take(&mut self.gap);
        let looked_at = self.touched.clone();
        let found = self.baseline.scan(looked_at.iter().map(|(path, it)| (&**path, it.deep)));
        let read_at = Timestamp::now();
        let unsteady: BTreeSet<_> =
            self.baseline.watcher.with_changes(|later| later.paths.keys().cloned().collect());
        let differing: BTreeSet<_> = (looked_at.iter())
            .flat_map(|(top, touch)| self.baseline.differences(top, touch.deep, &found))
            .collect();

        if !differing.is_empty() || !self.offences.is_empty() {
            processes::wait_for_syscalls(&self.setup.cgroup);
            (self.setup.drain)();
            self.receive();
        }
        if self.gap && !gap {
            return;
        }
        let is_clear = |path: &Path| match self.offence_over(path) {
            None => true,
            Some(offence) => {
                // It was read at rest, before the offence: either its writer had closed it, or
                // the offence is accounted for by what inotify told afterwards.
                let later = || self.later_steps(path) >= offence.count;
                offence.time > read_at
                    && !unsteady.contains(path)
                    && (looked_at.get(path).is_some_and(|touch| touch.closed) || later())
            }
        };
        let paths = differing.iter().chain(found.keys()).chain(looked_at.keys());
        let clear: BTreeSet<_> = paths.filter(|path| is_clear(path)).collect();
        for path in clear {
            if gap && self.setup.restore && differing.contains(path) {
                self.conflict(path, None, "records were lost");
            }
            self.baseline.adopt(path, &found);
            self.touched.remove(path);
            self.unsaved |= self.setup.restore && differing.contains(path);
        }
        self.answer_offences(gap || changes.overflowed);
        self.check_saves();
    }

    fn offence_over(&self, path: &Path) -> Option<&Offence> {
        path.ancestors().filter_map(|above| self.offences.get(above)).min_by_key(|it| it.time)
    }

    /// The steps at and beneath `top` that no round has taken yet.
    fn later_steps(&self, top: &Path) -> u32 {
        let sum = |paths: &_| beneath(paths, top).map(|(_, touch): (_, &Touch)| touch.steps).sum();
        self.baseline.watcher.with_changes(|later| sum(&later.paths))
    }

    fn answer_offences(&mut self, lost: bool) {
        if self.offences.is_empty() {
            return;
        }
        let inside = processes::members(&self.setup.cgroup);
        let others_write =
            processes::open_for_writing(|pid| !inside.contains(&pid) && pid != std::process::id());
        let offences = mem::take(&mut self.offences);
        let overlapped: Vec<_> = (self.touched.iter())
            .filter(|(path, touch)| touch.steps > offences.get(*path).map_or(0, |it| it.count))
            .map(|(path, _)| path.clone())
            .chain(others_write)
            .collect();
        for (path, mut offence) in offences {
            let above_waits = path.ancestors().any(|above| self.offences.contains_key(above));
            let restless = offence.postponed < MAX_POSTPONEMENTS && self.later_steps(&path) > 0;
            if !lost && (above_waits || restless) {
                offence.postponed += 1;
                self.offences.insert(path, offence);
                self.due = true;
                continue;
            }
            let doubt = if offence.doubtful {
                Some("it is not certain that this is the file that was changed")
            } else if lost {
                Some("records were lost")
            } else if overlapped.iter().any(|other| other.starts_with(&path)) {
                Some("another writer was at it too")
            } else {
                None
            };
            match doubt {
                Some(why) => self.conflict(&path, offence.call, why),
                None => self.restore(&path, offence),
            }
            self.forget_steps(&path);
        }
    }

    /// The steps so far are the offender's or the restore's own. The next round takes in the result.
    fn forget_steps(&mut self, top: &Path) {
        let forget = |paths: &mut BTreeMap<PathBuf, Touch>| {
            for (_, touch) in paths.iter_mut().filter(|(path, _)| path.starts_with(top)) {
                (touch.steps, touch.closed) = (0, false);
            }
        };
        forget(&mut self.touched);
        self.baseline.watcher.with_changes(|later| forget(&mut later.paths));
        if self.baseline.scope.covers(top) {
            self.touched.entry(top.into()).or_default().deep = true;
        }
        self.due = true;
    }

    fn restore(&mut self, path: &Path, offence: Offence) {
        let mut restore = Restore::new(&self.baseline);
        let result = restore.undo(path, offence.time, &offence.other);
        let Restore { displaced, changed, .. } = restore;
        let mut told = false;
        for (from, aside) in displaced {
            let what =
                if self.baseline.entries.contains_key(&from) { "put back" } else { "took away" };
            let name = Name::from(&*from);
            let (kept, note) = match self.quarantine.take(&self.baseline.tree, &from, &aside) {
                Ok(kept) => (Name::from(kept), String::new()),
                Err(error) => (aside.into(), format!(", outside the quarantine: {error}")),
            };
            let message = format!("{what} {name}; the session's version is in {kept}{note}");
            let call = offence.call.clone();
            self.report(ResponseKind::Restored, call, Some(&from), Some(kept), message);
            told |= from == path;
        }
        match result {
            Err(error) => {
                self.conflict(path, offence.call, &format!("it cannot be put back: {error}"))
            }
            Ok(()) if changed && !told => {
                let message = format!("put back {}", Name::from(path));
                self.report(ResponseKind::Restored, offence.call, Some(path), None, message);
            }
            Ok(()) => {}
        }
    }

    /// Leaves `path` as it is. It will become the baseline, so the old version goes to quarantine.
    fn conflict(&mut self, path: &Path, call: Option<CallId>, why: &str) {
        let mut message = format!("left {} as it is, because {why}; check it", Name::from(path));
        let entries: &Entries = &self.baseline.entries;
        let old = entries.get(path).filter(|entry| matches!(entry.node.kind, Kind::File(_)));
        let kept = old.and_then(|old| self.quarantine.keep(path, &old.node).ok()).map(Name::from);
        if let Some(kept) = &kept {
            message += &format!(" against its last known version in {kept}");
        }
        self.report(ResponseKind::Conflict, call, Some(path), kept, message);
    }

    /// Compares the hook entries of each settings file that the client has finished saving.
    fn check_saves(&mut self) {
        if self.saving.is_empty() {
            return;
        }
        let inside = processes::members(&self.setup.cgroup);
        let open = processes::open_for_writing(|pid| inside.contains(&pid));
        for (path, before) in self.saving.extract_if(.., |path, _| !open.contains(path)) {
            let now = self.baseline.tree.read(&path, MAX_FILE_BYTES).unwrap_or_default();
            if Hooks::of(now.as_ref()) != before {
                (self.setup.report)(Report::HooksChanged(path.into()));
            }
        }
    }

    fn report(
        &self,
        action: ResponseKind,
        call: Option<CallId>,
        path: Option<&Path>,
        quarantine: Option<Name>,
        message: String,
    ) {
        let response = Response { action, call, path: path.map(Name::from), quarantine, message };
        let body = Body::Response(Box::new(response));
        let record = Record::new(Timestamp::now(), self.setup.session.clone(), body);
        (self.setup.report)(Report::Record(record));
    }
}
