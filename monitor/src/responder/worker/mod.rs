//! The responder's thread: decides who made each change to a guarded file, and acts on that.

mod adopt;
mod answer;
mod compare;
mod git_config;
mod made;
mod move_back;
mod moved;
mod offence;
mod round;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

use super::baseline::Baseline;
use super::inbox::{Inbox, Message, Outbox};
use super::quarantine::Quarantine;
use super::saved::BaselineFile;
use super::{Report, Setup, processes};
use crate::clients::settings::HookEntries;
use crate::correlator::{Action, ChangeStatus, GuardedChange, Move};
use crate::files::{FileKind, FileState, PathActivity};
use crate::policies::Table;
use crate::records::{Body, CallId, Grant, Op, Record, Response, ResponseKind, Version};
use crate::sys::pace;
use crate::sys::{BytePath, ProcessId};
use offence::{Arrival, Offence};
use round::Offences;

/// How long after it has changed the baseline goes to disk.
const SAVE_DELAY: Duration = Duration::from_millis(100);
/// How often a restore that waits looks whether its writer has finished.
const WAIT_INTERVAL: Duration = Duration::from_millis(10);
/// How long a writer that never stops can keep `settle` from returning.
const SETTLE_TIMEOUT: Duration = offence::MAX_WAIT.saturating_mul(2);

pub(crate) struct Worker {
    setup: Setup,
    inbox: Inbox,
    baseline: Baseline,
    quarantine: Quarantine,
    saved: BaselineFile,
    /// When the baseline is next saved, if it has changed.
    next_save: Option<Instant>,
    started: SystemTime,
    grants: Vec<Grant>,
    table: Arc<Table>,
    clients: HashSet<ProcessId>,
    offences: Offences,
    /// The renames among them that brought something, oldest first.
    arrivals: Vec<Arrival>,
    /// How often each path has been restored after each process.
    repeats: HashMap<(ProcessId, PathBuf), u8>,
    /// What other sessions have changed without a grant, until that has been read whole.
    of_others: Offences,
    /// One of those was added since the round began.
    has_heard_others: bool,
    /// What is on disk at these paths, or that nothing is, must not become the baseline.
    rejected: HashMap<PathBuf, Option<FileKind>>,
    /// For each file that a call's git may write: the call, and the versions that a remote has.
    expected: HashMap<PathBuf, (CallId, Vec<Version>)>,
    /// The baselines that those have replaced, to which git may return.
    replaced: Vec<(PathBuf, Version)>,
    /// The addresses of remotes that git's configuration had before any of the session's changes to it.
    known_remotes: HashSet<String>,
    /// The session's changes to git's configuration files that have not been checked.
    git_configs: Offences,
    /// The renames whose destinations have not been searched.
    moves: Vec<Move>,
    /// The changes that are neither in the baseline nor undone yet.
    pending: BTreeMap<PathBuf, PathActivity>,
    /// Those of them that the record shows as allowed, and whether that holds for all beneath.
    allowed: HashMap<PathBuf, bool>,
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
    /// Who waits for `settle`, and since when.
    waiting: Vec<(Box<dyn FnOnce() + Send>, Instant)>,
    /// Since when the first of them has.
    awaited_since: Option<Instant>,
    quit: bool,
}

impl Worker {
    pub(super) fn new(mut setup: Setup, sender: Outbox, inbox: Inbox) -> anyhow::Result<Self> {
        let wake = Box::new(move || sender.send(Message::Changed));
        let mut baseline = Baseline::take(&mut setup, wake)?;
        let saved = BaselineFile::new(&setup);
        let earlier = saved.load(&mut baseline.copier);
        let gap = earlier.is_some();
        let mut pending = BTreeMap::new();
        if let Some(earlier) = earlier {
            let now = mem::replace(&mut baseline.entries, earlier);
            pending.extend(now.into_keys().map(|path| (path, PathActivity::default())));
        }
        Ok(Self {
            quarantine: Quarantine::new(&setup),
            next_save: setup.restore.then(Instant::now),
            started: SystemTime::now(),
            grants: Vec::new(),
            table: Arc::default(),
            arrivals: Vec::new(),
            repeats: HashMap::new(),
            of_others: BTreeMap::new(),
            has_heard_others: false,
            rejected: HashMap::new(),
            clients: HashSet::new(),
            offences: BTreeMap::new(),
            git_configs: BTreeMap::new(),
            moves: Vec::new(),
            allowed: HashMap::new(),
            saving: BTreeMap::new(),
            rounds_after_skip: 0,
            due: gap,
            paused: gap,
            waiting: Vec::new(),
            awaited_since: None,
            expected: HashMap::new(),
            replaced: Vec::new(),
            known_remotes: HashSet::new(),
            quit: false,
            setup,
            inbox,
            baseline,
            saved,
            pending,
            gap,
        })
    }

    /// What the baseline lacks, a sentence each. Each is returned once.
    pub(crate) fn take_notes(&mut self) -> Vec<String> {
        self.baseline.take_notes()
    }

    pub(crate) fn run(mut self) {
        let budget = self.setup.store.budget.clone();
        while !self.quit {
            self.sleep();
            self.receive();
            let waiting = mem::take(&mut self.waiting);
            self.awaited_since = waiting.iter().map(|&(_, since)| since).min();
            if !self.paused && !self.quit && (mem::take(&mut self.due) || !self.lets_all_finish()) {
                pace::for_session(&budget, || self.round());
            }
            self.inbox.release();
            let is_settled = self.offences.is_empty()
                && !self.gap
                && self.moves.is_empty()
                && self.rounds_after_skip == 0;
            for (done, since) in waiting {
                // An offence that was known by then has had its answer.
                let is_answered = || self.offences.values().all(|it| it.heard > since);
                match is_settled || since.elapsed() > SETTLE_TIMEOUT && is_answered() {
                    true => done(),
                    false => self.waiting.push((done, since)),
                }
            }
            if self.next_save.is_some_and(|due| due <= Instant::now()) {
                self.save();
            }
        }
        if self.saved.remove_if_ended() {
            self.baseline.entries.clear();
            self.pin();
        } else if self.next_save.is_some() {
            self.save();
        }
        self.waiting.into_iter().for_each(|(done, _)| done());
    }

    fn sleep(&mut self) {
        let timeout = match () {
            () if !self.offences.is_empty() => Some(WAIT_INTERVAL),
            () if !self.waiting.is_empty() || self.due && !self.paused => return,
            () => self.next_save.map(|due| due.saturating_duration_since(Instant::now())),
        };
        if let Some(message) = self.inbox.receive(timeout.unwrap_or(Duration::MAX)) {
            self.handle(message);
        }
    }

    fn note_unsaved(&mut self, has_changed: bool) {
        if has_changed {
            self.next_save.get_or_insert_with(|| Instant::now() + SAVE_DELAY);
        }
    }

    fn save(&mut self) {
        self.next_save = None;
        self.pin();
        if self.setup.restore
            && let Err(error) = self.saved.store(&self.baseline.entries)
        {
            tracing::warn!(%error, session = &*self.setup.session, "cannot save the baseline");
        }
    }

    /// If this fails, the copies stay in memory.
    fn pin(&mut self) {
        if let Err(error) = self.baseline.pin(&self.setup) {
            tracing::warn!(session = &*self.setup.session, "cannot store the baseline: {error:#}");
        }
    }

    fn receive(&mut self) {
        while !self.quit
            && let Some(message) = self.inbox.receive(Duration::ZERO)
        {
            self.handle(message);
        }
    }

    fn handle(&mut self, message: Message) {
        self.paused &=
            matches!(message, Message::Changed | Message::Grants(..) | Message::ChangedByOther(..));
        match message {
            Message::Changed => self.due = true,
            Message::Settle(done) => self.waiting.push((done, Instant::now())),
            Message::Grants(grants, table) => (self.grants, self.table) = (grants, table),
            Message::ChangedByOther(path, op) => {
                (self.due, self.has_heard_others) = (true, true);
                let change = self.of_others.entry(path.to_path_buf());
                change.or_insert_with(|| Offence::new(Timestamp::now(), None)).add(op, None, None);
            }
            Message::Quit => self.quit = true,
            Message::Act(Action::MarkClient(client)) => drop(self.clients.insert(client)),
            Message::Act(
                Action::MarkHookCaller(_)
                | Action::Adopt { .. }
                | Action::Strayed(..)
                | Action::Mark(_),
            ) => {}
            Message::Act(Action::HandedOff) if self.baseline.hears_all => {}
            Message::Act(Action::HandedOff) => {
                (self.baseline.hears_all, self.due) = (true, true);
                self.pending.entry(self.setup.rules.root.to_path_buf()).or_default().deep = true;
            }
            Message::Act(Action::EndServer(server)) => self.end_server(server),
            Message::Act(Action::Made(made)) => self.mark(&made),
            Message::Act(Action::Expect(call, openings)) => self.expect(&call, openings),
            Message::Act(Action::Gap) => (self.gap, self.due) = (true, true),
            // Two, since the change may come after this round has read the files.
            Message::Act(Action::Skipped) => (self.rounds_after_skip, self.due) = (2, true),
            Message::Act(Action::Stop { call, processes }) => self.stop(call, &processes),
            Message::Act(Action::Moved(moved)) => {
                self.due = true;
                self.moves.push(moved);
            }
            Message::Act(Action::Guarded(change)) => self.note_change(change),
        }
    }

    fn note_change(&mut self, change: GuardedChange) {
        let GuardedChange {
            time, path, op, offender, other, has_arrived, call, status, wait, ..
        } = change;
        let (path, new) = (path.to_path_buf(), || Offence::new(time, call));
        self.due = true;
        if status == ChangeStatus::ClientSaved
            && HookEntries::can_be_in(&path)
            && self.setup.rules.is_client_settings(&path)
        {
            let before = self.baseline.entries.get(&path).map(|entry| &entry.node);
            self.saving.entry(path.clone()).or_insert_with(|| hook_entries(&self.baseline, before));
        }
        if status == ChangeStatus::GitConfig {
            self.git_configs.entry(path).or_insert_with(new).add(op, None, None);
        } else if self.setup.restore && status.is_forbidden() {
            if let Some(from) = other.as_ref().filter(|_| has_arrived) {
                self.arrivals.push(Arrival { from: from.to_path_buf(), to: path.clone() });
            }
            let offence = self.offences.entry(path).or_insert_with(new);
            if status == ChangeStatus::Doubtful {
                offence.doubt = Some("it is not certain that this is the file that was changed");
            }
            offence.note_wait(time, wait);
            offence.add(op, offender.filter(|_| status != ChangeStatus::Doubtful), other);
        } else if self.baseline.covers(&path) {
            self.pending.entry(path.clone()).or_default().deep = true;
            *self.allowed.entry(path).or_default() |= op == Op::Rename;
        }
    }

    fn stop(&mut self, call: Option<CallId>, offenders: &[ProcessId]) {
        if !self.setup.restore || offenders.is_empty() {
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

    /// Keeps what was not the sessions' to change, and undoes the offences.
    fn round(&mut self) {
        self.search_moves();
        self.renew_baseline();
        self.answer_offences();
        self.check_git_configs();
        self.check_saves();
        for note in self.take_notes() {
            self.report(ResponseKind::Conflict, None, None, None, note);
        }
        // The copies of what was read and not adopted are let go of as it is saved.
        self.note_unsaved(self.baseline.has_spare_copies());
    }

    /// Compares the hook entries of each settings file that the client has finished saving.
    fn check_saves(&mut self) {
        if self.saving.is_empty() {
            return;
        }
        let open = self.setup.members().held_files();
        for (path, before) in self.saving.extract_if(.., |path, _| !open.contains(path)) {
            let now = self.baseline.read(&path).unwrap_or_default();
            if hook_entries(&self.baseline, now.as_ref()) != before {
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
        let path = path.map(BytePath::from);
        self.record(Response {
            action,
            call,
            path,
            quarantine,
            moved_to: None,
            through: None,
            message,
        });
    }

    fn record(&self, response: Response) {
        let body = Body::Response(Box::new(response));
        let record = Record::new(Timestamp::now(), self.setup.session.clone(), body);
        (self.setup.report)(Report::Record(record));
    }
}

/// A settings file that is missing has none.
fn hook_entries(baseline: &Baseline, node: Option<&FileState>) -> HookEntries {
    node.and_then(|node| baseline.text(node))
        .map(|text| HookEntries::parse(&text))
        .unwrap_or_default()
}
