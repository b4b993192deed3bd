//! The thread that drains the kernel and feeds each session's correlator.
//!
//! It serves the users in turns of a millisecond. A user's job waits for that user's earlier events,
//! and for nobody else's.

mod correlators;
mod handle;
mod hooks;
mod jobs;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use monitor_common::role;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::oneshot;

use self::correlators::{Correlators, NewRole};
use self::jobs::Jobs;
use super::marks::Marks;
use super::recorder::Recorder;
use crate::bpf::{
    EnforcementMode, Holds, Kernel, LinkSearch, Namespace, SessionMounts, Wakeups, Watch,
};
use crate::correlator::{Action, Correlator};
use crate::exporters::Metrics;
use crate::files::Members;
use crate::history::SessionHistory;
use crate::sys::priority::Priority;

use crate::protocol::Finished;
use crate::records::{Alert, Record, Session, SessionId, SessionState};
use crate::responder::{Report, Responder};
use crate::sys::budget::Budget;
use crate::sys::pidfd::Pidfd;
use crate::sys::{Account, BytePath};

pub(crate) use self::correlators::NewSession;
pub(crate) use self::handle::EngineHandle;
pub(crate) use self::hooks::Heard;

/// Under load the ring is drained this often. Waking for each event would cost the writer.
const DRAIN_INTERVAL: Duration = Duration::from_millis(5);
/// How long the programs stay attached after the last session. Attaching them again at once would
/// wait for the kernel's grace period, and make each `run` in a loop twice as slow.
/// It must be well above the time that compiling the next session's rules takes.
const DETACH_DELAY: Duration = Duration::from_millis(300);
/// How long one user's events and jobs may keep the others waiting.
const TURN: Duration = Duration::from_millis(1);
type Job = Box<dyn FnOnce(&mut Engine) + Send>;

/// What the engine's thread owns.
pub(crate) struct Engine {
    kernel: Kernel,
    correlators: Correlators,
    recorder: Recorder,
    metrics: Arc<Metrics>,
    jobs: Jobs<Job>,
    /// When the ring was last read.
    fetched: Timestamp,
    /// The time of the running job, in the order of the events.
    now: Timestamp,
    /// When the last session ended.
    last_ended: Instant,
    running: bool,
}

impl Engine {
    fn new(kernel: Kernel, recorder: Recorder, metrics: Arc<Metrics>, marks: Marks) -> Self {
        Self {
            kernel,
            correlators: Correlators::new(recorder.clone(), marks),
            recorder,
            metrics,
            jobs: Jobs::new(),
            fetched: Timestamp::now(),
            now: Timestamp::now(),
            last_ended: Instant::now(),
            running: true,
        }
    }

    fn run(mut self, inbox: &mpsc::Receiver<(Option<Account>, Job)>, wakeup: &OwnedFd) {
        Priority::First.take();
        // While this is set the ring is left alone, and is read when the time comes.
        let mut next_fetch: Option<Instant> = None;
        while self.running {
            self.take_turns();
            let is_busy = self.waiting().next().is_some();
            // A tick must have seen every event up to its time.
            let seen = |account| self.kernel.behind_since(account).unwrap_or(self.fetched);
            let tick = self.correlators.tick(seen).map(|wait| wait.try_into().unwrap_or_default());
            self.hand_on();
            let pause = next_fetch.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = tick.into_iter().chain(pause).chain(self.detach_when_due());
            let timeout = timeout.chain(is_busy.then_some(Duration::ZERO)).min();
            let mut fds =
                [PollFd::new(wakeup, PollFlags::IN), PollFd::new(&self.kernel, PollFlags::IN)];
            let polled = if next_fetch.is_some() { 1 } else { 2 };
            let _ =
                poll(&mut fds[..polled], timeout.and_then(|t| Timespec::try_from(t).ok()).as_ref());
            let [woken, readable] = fds.map(|fd| !fd.revents().is_empty());
            let jobs = woken.then(|| {
                let _ = rustix::io::read(wakeup, &mut [0; 8]);
                Vec::from_iter(inbox.try_iter())
            });
            let started = Instant::now();
            if woken || !is_busy || next_fetch.is_none_or(|at| at <= started) {
                next_fetch =
                    (self.fetch() > 0 || readable || is_busy).then(|| started + DRAIN_INTERVAL);
            }
            self.now = self.fetched;
            for (account, job) in jobs.into_iter().flatten() {
                match account {
                    Some(account) => self.jobs.add(account, job, &self.kernel, self.fetched),
                    None => job(&mut self),
                }
            }
        }
    }

    /// The accounts that have events or jobs. One with both comes twice.
    fn waiting(&self) -> impl Iterator<Item = Account> {
        self.kernel.waiting().chain(self.jobs.accounts())
    }

    fn take_turns(&mut self) {
        for account in BTreeSet::from_iter(self.waiting()) {
            let until = Instant::now() + TURN;
            loop {
                let feed = &mut |record| _ = self.correlators.feed(record);
                self.kernel.decode(account, (self.jobs.limit(account), until), feed);
                let Some((job, time)) = self.jobs.take_ready(account, &self.kernel) else { break };
                self.now = time;
                job(self);
                if Instant::now() >= until {
                    break;
                }
            }
            self.hand_on();
        }
    }

    /// Detaches the programs if that is due, or else returns how long until it is.
    fn detach_when_due(&mut self) -> Option<Duration> {
        let left = DETACH_DELAY.checked_sub(self.last_ended.elapsed()).filter(|_| self.running);
        if left.is_none()
            && let Err(error) = self.kernel.detach_if_idle()
        {
            tracing::warn!("{error:#}");
        }
        left.filter(|_| self.kernel.is_idle())
    }

    /// Moves every event up to now into its user's queue, and returns their number.
    fn fetch(&mut self) -> usize {
        self.fetched = Timestamp::now();
        let count = self.kernel.fetch();
        for (program, runs) in self.kernel.take_skips() {
            self.metrics.update(|counters| *counters.skipped.entry(program).or_default() += runs);
        }
        count
    }

    /// Marks new clients in the kernel, and gives the store all that is ready.
    fn hand_on(&mut self) {
        self.mark_processes();
        self.correlators.push_records();
    }

    /// Returns how many roles a session's processes have been given so far.
    fn mark_processes_of(&mut self, id: &SessionId) -> u64 {
        self.mark_processes();
        self.correlators.roles_given(id)
    }

    fn mark_processes(&mut self) {
        for NewRole { session, process, role, head } in self.correlators.take_new_roles() {
            if let Err(error) = self.kernel.mark(process, role, head) {
                tracing::warn!("cannot give process {} its role: {error:#}", process.pid);
            }
            if role == role::CLIENT
                && let Some(budget) = self.correlators.budget(&session)
            {
                self.recorder.after(budget, move |writer| {
                    writer.stats.get_mut(&session).map(|stats| stats.add_client(process))
                });
            }
        }
        self.kernel.dismiss_starting();
    }

    /// See [`Kernel::namespace_around`].
    pub(crate) fn namespace_around(&self, cgroup: &Path) -> Option<Arc<Namespace>> {
        self.kernel.namespace_around(cgroup)
    }

    /// See [`Kernel::link_search`].
    pub(crate) fn link_search(&mut self, id: &SessionId) -> Option<LinkSearch> {
        self.kernel.link_search(id)
    }

    /// See [`Kernel::why_skippable`].
    pub(crate) fn why_skippable(&mut self) -> Option<String> {
        self.kernel.why_skippable()
    }

    /// See [`Kernel::take_holds`].
    pub(crate) fn take_holds(&mut self) -> Result<(Holds, Wakeups)> {
        self.kernel.take_holds()
    }

    /// See [`Kernel::set_patterns`].
    pub(crate) fn set_patterns(&mut self, mount: &Path, patterns: &[String]) -> Result<()> {
        self.kernel.set_patterns(mount, patterns)
    }

    /// Gives a session that began without its files a responder.
    pub(crate) fn add_responder(&mut self, id: &SessionId, responder: Responder) {
        self.correlators.add_responder(id, responder);
    }

    pub(crate) fn alert(&mut self, id: &SessionId, alert: Alert) {
        let now = self.now;
        self.correlators.step(id, |correlator, out| correlator.not_guarded(now, alert, out));
    }

    /// Detaches an earlier daemon's programs. Call it once its sessions are added.
    pub(crate) fn take_over(&mut self) -> Result<()> {
        self.kernel.take_over()
    }

    fn add(&mut self, mut session: NewSession) -> Result<()> {
        // What was skipped up to now is not this session's loss.
        self.fetch();
        let in_kernel = session.mounts.is_some();
        if let Some(mounts) = session.mounts.take() {
            self.add_to_kernel(&session, mounts)?;
        }
        self.correlators.add(session, in_kernel);
        Ok(())
    }

    fn enforce(&mut self, id: &SessionId, enforcement: EnforcementMode) -> Result<()> {
        if self.correlators.is_in_kernel(id)
            && let Err(error) = self.kernel.enforce(id, enforcement)
        {
            self.correlators.remove(id);
            self.kernel.remove(id)?;
            return Err(error);
        }
        Ok(())
    }

    /// Starts recording.
    fn add_to_kernel(&mut self, session: &NewSession, mounts: SessionMounts) -> Result<()> {
        let NewSession { info, table, responder, stats, .. } = session;
        let (cgroup, table) = (&info.cgroup.dir, table.clone());
        self.kernel.add(Watch {
            session: info.id.clone(),
            cgroup,
            mounts,
            enforcement: EnforcementMode::Record,
            table,
            helpers: &info.rules.helpers.keys,
            late_link: session.late_link.clone(),
        })?;
        for &process in stats.counts.clients.iter().filter(|&&it| Pidfd::of(it).is_some()) {
            if let Some(responder) = responder {
                responder.act(Action::MarkClient(process));
            }
            if let Err(error) = self.kernel.mark(process, role::CLIENT, None) {
                tracing::warn!(
                    "cannot exempt process {} from being stopped: {error:#}",
                    process.pid
                );
            }
        }
        Ok(())
    }

    /// Has a running session's changes go to `history` from now on.
    pub(crate) fn keep_history(&mut self, id: &SessionId, history: Arc<SessionHistory>) {
        self.correlators.keep_history(id, history);
    }

    pub(crate) fn sessions_of(&self, uid: u32) -> Vec<Members> {
        let members = |dir: &BytePath| Members {
            cgroup: dir.to_path_buf(),
            moved: self.kernel.moved_processes(),
        };
        self.correlators.cgroups_of(uid).map(members).collect()
    }

    /// Takes a responder's report.
    pub(crate) fn report(&mut self, id: &SessionId, report: Report) {
        let now = self.now;
        self.correlators.step(id, |correlator, out| match report {
            Report::Record(it) => _ = correlator.feed(Record::new(now, it.session, it.body), out),
            Report::Answered(path) => correlator.answered(&path, out),

            Report::ChangedOutside(path) => correlator.changed_outside(now, path, out),
            Report::HooksChanged(path) => correlator.hooks_changed(now, path, out),
            Report::MovedIn { write, path } => correlator.match_moved_in(now, &write, &path, out),
            Report::Unsearched { write, dir, why } => {
                correlator.move_unsearched(now, &write, (&dir, &why), out);
            }
            Report::GitPrograms { path, keys, call } => {
                correlator.git_programs_changed(now, (path, &keys), call, out);
            }
        });
    }

    /// Calls or drops `done` once the restores for all that a session has done so far are finished.
    fn settle(&mut self, id: &SessionId, done: Box<dyn FnOnce() + Send>) {
        self.correlators.step(id, Correlator::flush_records);
        self.hand_on();
        if let Some(responder) = self.correlators.responder(id) {
            responder.settle(done);
        }
    }

    /// Stores a session's records up to `closing`. If that says that it has ended, stops watching.
    pub(crate) fn close(&mut self, id: SessionId, closing: Session) -> oneshot::Receiver<Finished> {
        self.flush(&id);
        let budget = Budget::of(closing.uid);
        if closing.state == SessionState::Ended {
            let in_kernel = self.correlators.remove(&id);
            if in_kernel && let Err(error) = self.kernel.remove(&id) {
                tracing::warn!("cannot take session {id} out of the kernel: {error:#}");
            }
            self.last_ended = Instant::now();
        }
        self.recorder.after(&budget, |writer| writer.close(id, closing))
    }

    /// Gives the store all that a session has done up to now.
    fn flush(&mut self, id: &SessionId) {
        self.correlators.step(id, Correlator::flush);
        self.hand_on();
    }

    fn stop(&mut self) {
        self.fetch();
        while self.waiting().next().is_some() {
            self.take_turns();
        }
        for id in self.correlators.ids() {
            self.flush(&id);
        }
        self.running = false;
        self.detach_when_due();
    }
}
