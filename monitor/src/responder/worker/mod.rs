//! The responder's thread: decides who made each change to a guarded file, and acts on that.

mod answer;
mod git_config;
mod moved;
mod offence;
mod round;

use std::collections::{BTreeMap, HashSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use jiff::Timestamp;

use super::baseline::{Baseline, BaselineEntries, MAX_FILE_BYTES, beneath};
use super::file_state::{FileKind, FileState};
use super::notify::PathActivity;
use super::quarantine::Quarantine;
use super::saved::BaselineFile;
use super::{Report, Setup, processes};
use crate::clients::settings::HookEntries;
use crate::correlator::{Action, ChangeStatus, Move};
use crate::records::{Body, CallId, Record, Response, ResponseKind};
use crate::sys::{BytePath, ProcessId};
use offence::Offence;
use round::{MAX_POSTPONEMENTS, Offences, Reading, Round};

/// The baseline goes to disk after this much quiet, which a short command never reaches.
const SAVE_DELAY: Duration = Duration::from_millis(100);

pub(crate) enum Message {
    Act(Action),
    /// inotify has something.
    Changed,
    Settle(Box<dyn FnOnce() + Send>),
    Quit,
}

pub(crate) struct Worker {
    setup: Setup,
    inbox: Receiver<Message>,
    baseline: Baseline,
    quarantine: Quarantine,
    saved: BaselineFile,
    unsaved: bool,
    clients: HashSet<ProcessId>,
    offences: Offences,
    /// The session's changes to git's configuration files that have not been checked.
    git_configs: Offences,
    /// The renames whose destinations have not been searched.
    moves: Vec<Move>,
    /// The changes that are neither in the baseline nor undone yet.
    pending: BTreeMap<PathBuf, PathActivity>,
    /// Those of them that the record shows as allowed.
    allowed: HashSet<PathBuf>,
    /// The settings files that a client is saving, with the hooks they had before.
    saving: BTreeMap<PathBuf, HookEntries>,
    /// Records were lost, so a change without one may still be the session's.
    gap: bool,
    /// For how many more rounds a change with no record may be one that the kernel skipped.
    rounds_after_skip: u8,
    /// Another round is needed.
    due: bool,
    /// No round runs yet: after a restart, reports go nowhere until the engine has the session.
    paused: bool,
    waiting: Vec<Box<dyn FnOnce() + Send>>,
    quit: bool,
}

impl Worker {
    pub(crate) fn new(
        setup: Setup,
        sender: Sender<Message>,
        inbox: Receiver<Message>,
    ) -> anyhow::Result<Self> {
        let wake = Box::new(move || drop(sender.send(Message::Changed)));
        let mut baseline = Baseline::take(&setup, wake)?;
        let saved = BaselineFile::new(&setup);
        let earlier = saved.load();
        let gap = earlier.is_some();
        let mut pending = BTreeMap::new();
        if let Some(earlier) = earlier {
            let now = mem::replace(&mut baseline.entries, earlier);
            pending.extend(now.into_keys().map(|path| (path, PathActivity::default())));
        }
        Ok(Self {
            quarantine: Quarantine::new(&setup),
            unsaved: setup.restore,
            clients: HashSet::new(),
            offences: BTreeMap::new(),
            git_configs: BTreeMap::new(),
            moves: Vec::new(),
            allowed: HashSet::new(),
            saving: BTreeMap::new(),
            rounds_after_skip: 0,
            due: gap,
            paused: gap,
            waiting: Vec::new(),
            quit: false,
            setup,
            inbox,
            baseline,
            saved,
            pending,
            gap,
        })
    }

    pub(crate) fn run(mut self) {
        while !self.quit {
            if !self.due || self.paused {
                self.sleep();
            }
            self.receive();
            let waiting = mem::take(&mut self.waiting);
            // Enough rounds to answer every offence known by now. More would let a writer that
            // never stops keep `settle` from returning.
            for _ in 0..=MAX_POSTPONEMENTS {
                if !self.paused && !self.quit && mem::take(&mut self.due) {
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
        self.paused &= matches!(message, Message::Changed);
        match message {
            Message::Changed => self.due = true,
            Message::Settle(done) => self.waiting.push(done),
            Message::Quit => self.quit = true,
            Message::Act(Action::MarkClient(client)) => drop(self.clients.insert(client)),
            Message::Act(Action::MarkHookCaller(_) | Action::Adopt { .. }) => {}
            Message::Act(Action::EndServer(server)) => self.end_server(server),
            Message::Act(Action::Gap) => (self.gap, self.due) = (true, true),
            // Two, since the change may come after this round has read the files.
            Message::Act(Action::Skipped) => (self.rounds_after_skip, self.due) = (2, true),
            Message::Act(Action::Stop { call, processes }) => self.stop(call, &processes),
            Message::Act(Action::Moved(moved)) => {
                self.due = true;
                self.moves.push(moved);
            }
            Message::Act(Action::Guarded {
                time,
                path,
                op,
                call,
                status: ChangeStatus::GitConfig,
                ..
            }) => {
                self.due = true;
                let change = self.git_configs.entry(path.to_path_buf());
                change.or_insert_with(|| Offence::new(time, call)).add(op, false, None);
            }
            Message::Act(Action::Guarded { time, path, op, killed, other, call, status }) => {
                self.due = true;
                let path = path.to_path_buf();
                if status == ChangeStatus::ClientSaved
                    && HookEntries::can_be_in(&path)
                    && self.setup.rules.is_client_settings(&path)
                {
                    let before = self.baseline.entries.get(&path).map(|entry| &entry.node);
                    self.saving.entry(path.clone()).or_insert_with(|| hook_entries(before));
                }
                if self.setup.restore
                    && matches!(status, ChangeStatus::Forbidden | ChangeStatus::Doubtful)
                {
                    let offence =
                        self.offences.entry(path).or_insert_with(|| Offence::new(time, call));
                    offence.add(op, killed, other);
                    offence.doubtful |= status == ChangeStatus::Doubtful;
                } else if self.baseline.covers(&path) {
                    self.pending.entry(path.clone()).or_default().deep = true;
                    self.allowed.insert(path);
                }
            }
        }
    }

    fn stop(&mut self, call: Option<CallId>, offenders: &[ProcessId]) {
        if !self.setup.restore {
            return;
        }
        let killed = processes::stop(&self.setup.members(), offenders, &self.clients);
        if killed > 0 {
            let noun = if killed == 1 { "process" } else { "processes" };
            let message = format!("killed {killed} {noun} of the command that made the change");
            self.report(ResponseKind::Stopped, call, None, None, message);
        }
    }

    fn end_server(&self, server: ProcessId) {
        if processes::stop(&self.setup.members(), &[server], &HashSet::new()) > 0 {
            let message =
                "ended the shared server, so that it serves no client outside the session";
            self.report(ResponseKind::Stopped, None, None, None, message.into());
        }
    }

    /// Reads what changed, learns from the record which of it was the session's, keeps the rest
    /// and undoes the offences. The order of the first two is what [`Round`] relies on.
    fn round(&mut self) {
        self.search_moves();
        let (round, found) = self.read_changes();
        // A new time alone is no difference, but it may be an offender's, and a restore sets times.
        let retimed = found.iter().any(|(path, new)| {
            let old = self.baseline.entries.get(path).filter(|_| !new.node.is_dir());
            old.is_some_and(|old| old.node.modified != new.node.modified)
        });
        if retimed || !round.differing.is_empty() || !self.offences.is_empty() {
            processes::wait_for_syscalls(&self.setup.members());
            (self.setup.drain)();
            self.receive();
        }
        // Records were lost meanwhile. The next round reads everything, knowing that.
        if self.gap && !round.after_gap {
            return;
        }
        let after_skip = self.rounds_after_skip > 0;
        self.rounds_after_skip = self.rounds_after_skip.saturating_sub(1);
        self.due |= self.rounds_after_skip > 0;
        let untouched = round.adoptable(&self.git_configs, |path| self.later_changes(path));
        for path in round.adoptable(&self.offences, |path| self.later_changes(path)) {
            if !untouched.contains(path) {
                continue;
            }
            let is_new = self.setup.restore && round.differing.contains(path);
            let is_explained = self.allowed.remove(path);
            if is_new && (round.after_gap || after_skip && !is_explained) {
                self.conflict(path, None, "records were lost");
            }
            self.baseline.adopt(path, &found);
            self.pending.remove(path);
            self.unsaved |= is_new;
        }
        self.answer_offences(&round, after_skip);
        self.check_git_configs();
        self.check_saves();
    }

    fn read_changes(&mut self) -> (Round, BaselineEntries) {
        let changes = self.baseline.watcher.take();
        for (path, activity) in changes.paths {
            self.pending.entry(path).or_default().add(activity);
        }
        if changes.overflowed || self.gap {
            for (path, entry) in &self.baseline.entries {
                self.pending.entry(path.clone()).or_default().deep |= entry.complete;
            }
        }
        let tops = || self.pending.iter().map(|(path, activity)| (&**path, activity.deep));
        let found = self.baseline.scan(tops());
        let read_at = Timestamp::now();
        let changed_while_reading =
            self.baseline.watcher.with_changes(|later| later.paths.keys().cloned().collect());
        let differing = tops().flat_map(|(top, deep)| self.baseline.differences(top, deep, &found));
        let round = Round {
            differing: differing.collect(),
            activity: self.pending.clone(),
            present: found
                .iter()
                .map(|(at, it)| (at.clone(), self.compare(at, &it.node)))
                .collect(),
            read_at,
            changed_while_reading,
            after_gap: mem::take(&mut self.gap),
            overflowed: changes.overflowed,
        };
        (round, found)
    }

    fn compare(&self, path: &Path, now: &FileState) -> Reading {
        let old = self.baseline.entries.get(path).map(|entry| &entry.node);
        Reading {
            is_new: old.is_none_or(|old| !old.same(now)),
            is_empty: now.content_bytes() == 0,
            has_new_attributes: old.is_none_or(|old| old.attributes != now.attributes),
        }
    }

    /// The completed changes at and beneath `top` that no round has read yet.
    fn later_changes(&self, top: &Path) -> u32 {
        let sum = |paths: &_| {
            beneath(paths, top)
                .map(|(_, activity): (_, &PathActivity)| activity.completed_changes)
                .sum()
        };
        self.baseline.watcher.with_changes(|later| sum(&later.paths))
    }

    /// Compares the hook entries of each settings file that the client has finished saving.
    fn check_saves(&mut self) {
        if self.saving.is_empty() {
            return;
        }
        let open = processes::open_for_writing(&self.setup.members(), true);
        for (path, before) in self.saving.extract_if(.., |path, _| !open.contains(path)) {
            let now = self.baseline.files.read(&path, MAX_FILE_BYTES).unwrap_or_default();
            if hook_entries(now.as_ref()) != before {
                (self.setup.report)(Report::HooksChanged(path.into()));
            }
        }
    }

    fn report(
        &self,
        action: ResponseKind,
        call: Option<CallId>,
        path: Option<&Path>,
        quarantine: Option<BytePath>,
        message: String,
    ) {
        let response =
            Response { action, call, path: path.map(BytePath::from), quarantine, message };
        let body = Body::Response(Box::new(response));
        let record = Record::new(Timestamp::now(), self.setup.session.clone(), body);
        (self.setup.report)(Report::Record(record));
    }
}

/// A settings file that is missing has none.
fn hook_entries(node: Option<&FileState>) -> HookEntries {
    match node.map(|node| &node.kind) {
        Some(FileKind::File(bytes)) => HookEntries::parse(bytes.as_bytes()),
        _ => HookEntries::default(),
    }
}
