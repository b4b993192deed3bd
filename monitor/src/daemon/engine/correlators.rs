//! The sessions' correlators, and where their output goes.

use std::mem;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use monitor_common::role;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;

use crate::bpf::{EnforcementMode, SessionMounts};
use crate::correlator::{Action, Correlator, Output};
use crate::daemon::marks::Marks;
use crate::daemon::recorder::Recorder;
use crate::daemon::saved::SessionInfo;
use crate::daemon::stats::SessionStats;
use crate::history::SessionHistory;
use crate::policies::{Mark, Table};
use crate::records::{Body, Grant, GrantChange, GrantEvent, Opening, Record, Session, SessionId};
use crate::responder::Responder;
use crate::sys::budget::{Budget, Resource, weigh};
use crate::sys::{Account, BytePath, ProcessId};

/// A long drain hands its records on in batches of this size, which bounds its memory.
const BATCH_RECORDS: usize = 1024;

/// What a session hands to the engine's thread as it begins.
pub(crate) struct NewSession {
    pub info: Arc<SessionInfo>,
    pub grants: Vec<Grant>,
    /// Its rules and grants, compiled.
    pub table: Arc<Table>,
    pub enforcement: EnforcementMode,
    /// `None` if its cgroup went while there was no daemon.
    pub mounts: Option<SessionMounts>,
    /// `None` if it could not be started again after a restart.
    pub responder: Option<Responder>,
    pub history: Option<Arc<SessionHistory>>,
    pub stats: SessionStats,
    /// An earlier daemon began it.
    pub inherited: bool,
    /// The clients that its correlator finds are marked in the kernel. A mark exempts a process in
    /// every session, so this is false inside another session that enforces.
    pub marks_clients: bool,
    /// See [`crate::bpf::Watch::late_link`].
    pub late_link: Arc<Notify>,
}

/// What a correlator has found out about a process, which the kernel programs must learn.
pub(crate) struct NewRole {
    pub session: SessionId,
    pub process: ProcessId,
    /// One of [`role`].
    pub role: u16,
    /// The head of its subtree.
    pub head: Option<ProcessId>,
}

impl NewRole {
    fn of(session: &SessionId, action: &Action) -> Option<Self> {
        let (process, role, head) = match *action {
            Action::MarkClient(process) => (process, role::CLIENT, None),
            Action::MarkHookCaller(process) => (process, role::HOOK_CALLER, None),
            Action::Adopt { process, head, helper } => {
                (process, helper.map_or(role::NONE, |helper| helper as u16), Some(head))
            }
            _ => return None,
        };
        Some(Self { session: session.clone(), process, role, head })
    }
}

struct Entry {
    correlator: Correlator,
    info: Arc<SessionInfo>,
    responder: Option<Responder>,
    /// The responder has been given an offence since a hook last waited for it.
    has_offended: bool,
    /// The files that the last call's git may write, until they are asked for.
    opened: Vec<Opening>,
    history: Option<Arc<SessionHistory>>,
    marks_clients: bool,
    in_kernel: bool,
    roles_given: u64,
    budget: Arc<Budget>,
}

/// Every session's correlator, and what they have produced that is not handed on yet.
pub(crate) struct Correlators {
    sessions: FxHashMap<SessionId, Entry>,
    recorder: Recorder,
    out: Output,
    new_roles: Vec<NewRole>,
    /// Whose records `out` has.
    out_budget: Arc<Budget>,
    marks: Marks,
    /// By user.
    new_marks: FxHashMap<u32, Vec<Mark>>,
}

impl Correlators {
    pub(crate) fn new(recorder: Recorder, marks: Marks) -> Self {
        Self {
            sessions: FxHashMap::default(),
            recorder,
            out: Output::default(),
            out_budget: Budget::of(0),
            new_roles: Vec::new(),
            marks,
            new_marks: FxHashMap::default(),
        }
    }

    /// Starts a session's correlator, and records the session's start or its time without a daemon.
    pub(crate) fn add(&mut self, session: NewSession, in_kernel: bool) {
        let NewSession { info, grants, table, responder, history, stats, marks_clients, .. } =
            session;
        let start = Session {
            rules: Some(info.rules.clone()),
            history: history.is_some(),
            compares: info.start.compares && responder.is_some(),
            ..info.start.clone()
        };
        let mut correlator = Correlator::new(info.id.clone(), &start, table.clone());
        let budget = Budget::of(info.owner.uid);
        correlator.charge_to(&budget);
        let opened = grants.into_iter().map(|grant| {
            let change = GrantChange { event: GrantEvent::Opened, grant, uid: info.owner.uid };
            info.record(Body::Grant(change.into()))
        });
        let records: Vec<_> = if session.inherited {
            correlator.resume(stats.counts.alerts, &stats.counts.clients);
            // The store has these records already.
            opened.for_each(|record| _ = correlator.feed(record, &mut Output::default()));
            vec![info.gap_record(stats.counts.watched)]
        } else {
            [info.record(Body::Session(start.into()))].into_iter().chain(opened).collect()
        };
        self.recorder.open(info.id.clone(), stats);
        let entry = Entry {
            correlator,
            info: info.clone(),
            responder,
            has_offended: false,
            opened: Vec::new(),
            history: None,
            marks_clients,
            in_kernel,
            roles_given: 0,
            budget,
        };
        self.sessions.insert(info.id.clone(), entry);
        // Before any record, so that the responder knows the grants when it hears of the gap.
        self.set_table(&info.id, table.clone());
        history.into_iter().for_each(|history| self.keep_history(&info.id, history));
        records.into_iter().for_each(|record| _ = self.feed(record));
        // Each grant that was fed has made the table stale, and this one has them all.
        self.set_table(&info.id, table);
    }

    /// Takes the compiled table for the grants that have been fed.
    pub(crate) fn set_table(&mut self, id: &SessionId, table: Arc<Table>) {
        let Some(Entry { correlator, responder, .. }) = self.sessions.get_mut(id) else { return };
        correlator.set_table(table.clone());
        responder.iter().for_each(|it| it.set_grants(correlator.grants().to_vec(), table.clone()));
    }

    pub(crate) fn add_responder(&mut self, id: &SessionId, responder: Responder) {
        let Some(Entry { correlator, responder: own, .. }) = self.sessions.get_mut(id) else {
            return;
        };
        responder.set_grants(correlator.grants().to_vec(), correlator.table());
        correlator
            .clients()
            .map(Action::MarkClient)
            .chain([Action::Gap])
            .for_each(|it| responder.act(it));
        *own = Some(responder);
    }

    pub(crate) fn keep_history(&mut self, id: &SessionId, history: Arc<SessionHistory>) {
        if let Some(session) = self.sessions.get_mut(id) {
            session.correlator.keep_history();
            session.history = Some(history);
        }
    }

    /// The cgroups of a user's sessions.
    pub(crate) fn cgroups_of(&self, uid: u32) -> impl Iterator<Item = &BytePath> {
        self.sessions
            .values()
            .filter(move |it| it.info.owner.uid == uid)
            .map(|it| &it.info.cgroup.dir)
    }

    /// A session's responder, if that has been given an offence since this was last asked.
    pub(crate) fn take_offended(&mut self, id: &SessionId) -> Option<&Responder> {
        let session = self.sessions.get_mut(id)?;
        session.responder.as_ref().filter(|_| mem::take(&mut session.has_offended))
    }

    pub(crate) fn take_opened(&mut self, id: &SessionId) -> Vec<Opening> {
        self.sessions.get_mut(id).map(|session| mem::take(&mut session.opened)).unwrap_or_default()
    }

    /// Forgets a session, and says whether the kernel has it.
    pub(crate) fn remove(&mut self, id: &SessionId) -> bool {
        self.sessions.remove(id).is_some_and(|session| session.in_kernel)
    }

    pub(crate) fn is_in_kernel(&self, id: &SessionId) -> bool {
        self.sessions.get(id).is_some_and(|session| session.in_kernel)
    }

    pub(crate) fn roles_given(&self, id: &SessionId) -> u64 {
        self.sessions.get(id).map_or(0, |session| session.roles_given)
    }

    pub(crate) fn budget(&self, id: &SessionId) -> Option<&Arc<Budget>> {
        Some(&self.sessions.get(id)?.budget)
    }

    pub(crate) fn ids(&self) -> Vec<SessionId> {
        self.sessions.keys().cloned().collect()
    }

    pub(crate) fn responder(&self, id: &SessionId) -> Option<&Responder> {
        self.sessions.get(id)?.responder.as_ref()
    }

    /// Runs one step of a session's correlator, and passes on what comes of it.
    pub(crate) fn step<T>(
        &mut self,
        id: &SessionId,
        step: impl FnOnce(&mut Correlator, &mut Output) -> T,
    ) -> Option<T> {
        let session = self.sessions.get_mut(id)?;
        if !Arc::ptr_eq(&self.out_budget, &session.budget) {
            self.recorder.push(&self.out_budget, self.out.records.drain(..));
            self.out_budget = session.budget.clone();
        }
        let result = step(&mut session.correlator, &mut self.out);
        if let Some(history) = session.history.as_ref().filter(|_| !self.out.history.is_empty()) {
            history.tell(self.out.history.drain(..));
        }
        let mut ungranted = Vec::new();
        for action in self.out.actions.drain(..) {
            match &action {
                Action::Guarded(change) if change.status.is_forbidden() => {
                    session.has_offended = true;
                    ungranted.push((change.path.clone(), change.op));
                }
                Action::Strayed(path, op) => ungranted.push((path.clone(), *op)),
                Action::Expect(_, openings) => session.opened.clone_from(openings),
                Action::Mark(mark) => {
                    self.new_marks.entry(session.info.owner.uid).or_default().push(mark.clone());
                    continue;
                }
                _ => {}
            }
            if let Some(role) = NewRole::of(id, &action).filter(|_| session.marks_clients) {
                session.roles_given += 1;
                self.new_roles.push(role);
            }
            if let Some(responder) = &session.responder {
                responder.act(action);
            }
        }
        for (path, op) in ungranted {
            let others = self
                .sessions
                .iter()
                .filter(|(other, it)| *other != id && it.correlator.guards(&path));
            others
                .flat_map(|(_, it)| &it.responder)
                .for_each(|it| it.changed_by_other(path.clone(), op));
        }
        if self.out.records.len() >= BATCH_RECORDS {
            self.push_records();
        }
        Some(result)
    }

    /// Feeds a record to its session. False if it is a hook message that is not believed.
    pub(crate) fn feed(&mut self, record: Record) -> bool {
        let id = record.session.clone();
        self.step(&id, |correlator, out| correlator.feed(record, out)) == Some(true)
    }

    /// Ticks the correlators that are due by the time up to which they have `seen` their events. Returns how
    /// long until the next one is.
    pub(crate) fn tick(&mut self, seen: impl Fn(Account) -> Timestamp) -> Option<SignedDuration> {
        let now = Timestamp::now();
        let due = self.sessions.iter().filter_map(|(id, session)| {
            session.correlator.deadline().filter(|&at| at <= now)?;
            Some((id.clone(), seen(session.budget.account)))
        });
        for (id, time) in Vec::from_iter(due) {
            self.step(&id, |correlator, out| correlator.tick(time, out));
        }
        let next = self.sessions.values().filter_map(|session| session.correlator.deadline()).min();
        next.map(|next| next.duration_since(now))
    }

    pub(crate) fn take_new_roles(&mut self) -> Vec<NewRole> {
        mem::take(&mut self.new_roles)
    }

    /// Gives the store all that is ready.
    pub(crate) fn push_records(&mut self) {
        if !self.out.records.is_empty() {
            self.recorder.push(&self.out_budget, self.out.records.drain(..));
        }
        for (uid, new) in self.new_marks.drain() {
            let (marks, budget) = (self.marks.clone(), Budget::of(uid));
            let memory = budget.force(Resource::Records, weigh(&new));
            self.recorder.after(&budget, move |_| {
                marks.note(uid, &new);
                drop(memory);
            });
        }
    }
}
