//! The thread that drains the kernel and feeds each session's correlator.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use tokio::sync::oneshot;

use super::recorder::Recorder;
use super::spawn_vital;
use crate::correlate::{Action, Correlator, Output};
use crate::kernel::{Kernel, Role};
use crate::record::{Body, ProcessId, Record, SessionId};
use crate::respond::{Report, Responder};

/// Under load the ring is drained this often. Waking for each event would cost the writer.
const PACE: Duration = Duration::from_millis(5);
/// How long the programs stay attached after the last session. Attaching them again at once would
/// wait for the kernel's grace period, and make each `run` in a loop five times as slow.
const LINGER: Duration = Duration::from_millis(50);
/// A long drain hands its records on in pieces of this size, which bounds its memory.
const PIECE: usize = 1024;

type Job = Box<dyn FnOnce(&mut Engine) + Send>;

/// The way to the engine's thread.
#[derive(Clone)]
pub struct Handle {
    jobs: mpsc::Sender<Job>,
    bell: Arc<OwnedFd>,
}

impl Handle {
    /// Runs `job` on the engine's thread. The answer need not be waited for.
    pub fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Engine) -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        let _ = self.jobs.send(Box::new(|engine| drop(sender.send(job(engine)))));
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
        answer
    }

    /// Stops the engine, and waits until it has let go of the kernel programs. Sessions stay in
    /// the kernel, for the next daemon.
    pub async fn stop(&self) {
        let _ = self.call(Engine::stop).await;
        // A job that is never run is dropped with the inbox, which outlives the engine.
        while self.call(|_| ()).await.is_ok() {}
    }
}

/// What the engine holds of one session.
pub struct Watched {
    /// Its cross-check.
    pub correlator: Correlator,
    /// Its responder, unless that could not be started again after a restart.
    pub responder: Option<Responder>,
    /// No enforcing session lies around it. The kernel exempts a client in every session, so it is
    /// for the outer one to say who is a client.
    pub names_clients: bool,
    /// False if its cgroup went while there was no daemon.
    pub in_kernel: bool,
}

/// What the engine's thread owns.
pub struct Engine {
    /// The kernel programs.
    pub kernel: Kernel,
    /// The sessions.
    pub sessions: Sessions,
    /// When the last session ended.
    emptied: Instant,
    running: bool,
}

/// The sessions, and what they have produced that is not handed on yet.
pub struct Sessions {
    /// By id.
    pub watched: FxHashMap<SessionId, Watched>,
    recorder: Recorder,
    out: Output,
    clients: Vec<(SessionId, ProcessId)>,
}

impl Sessions {
    /// Runs one step of a session's correlator, and passes on what comes of it.
    fn step<T>(
        &mut self,
        id: &SessionId,
        step: impl FnOnce(&mut Correlator, &mut Output) -> T,
    ) -> Option<T> {
        let session = self.watched.get_mut(id)?;
        let result = step(&mut session.correlator, &mut self.out);
        for action in self.out.actions.drain(..) {
            if let (Action::MarkClient(client), true) = (&action, session.names_clients) {
                self.clients.push((id.clone(), *client));
            }
            if let Some(responder) = &session.responder {
                responder.act(action);
            }
        }
        if self.out.records.len() >= PIECE {
            self.recorder.push(&mut self.out.records);
        }
        Some(result)
    }

    /// Feeds a record to its session. False if it is a hook message that is not believed.
    pub fn feed(&mut self, record: Record) -> bool {
        let id = record.session.clone();
        self.step(&id, |correlator, out| correlator.feed(record, out)) == Some(true)
    }

    /// Takes a responder's report.
    pub fn report(&mut self, id: &SessionId, report: Report) {
        self.step(id, |correlator, out| match report {
            Report::Record(record) => drop(correlator.feed(record, out)),
            Report::HooksChanged(path) => correlator.hooks_changed(Timestamp::now(), path, out),
        });
    }

    /// Ticks the correlators that are due, and returns how long until the next one is.
    fn tick(&mut self) -> Option<Duration> {
        let now = Timestamp::now();
        let is_due = |session: &Watched| session.correlator.deadline().is_some_and(|at| at <= now);
        let due = self.watched.iter().filter(|(_, session)| is_due(session));
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.step(&id, |correlator, out| correlator.tick(now, out));
        }
        let next = self.watched.values().filter_map(|session| session.correlator.deadline()).min();
        next.map(|next| next.duration_since(now).try_into().unwrap_or(PACE))
    }
}

impl Engine {
    /// Starts the thread.
    pub fn start(kernel: Kernel, recorder: Recorder) -> Result<Handle> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (jobs, inbox) = mpsc::channel();
        let (watched, out, clients) = Default::default();
        let sessions = Sessions { watched, recorder, out, clients };
        let handle = Handle { jobs, bell: bell.clone() };
        let engine = move || Self { kernel, sessions, emptied: Instant::now(), running: true };
        spawn_vital("engine", move || engine().run(&inbox, &bell))
            .context("cannot start the engine's thread")?;
        Ok(handle)
    }

    fn run(mut self, inbox: &mpsc::Receiver<Job>, bell: &OwnedFd) {
        // While this is set the ring is left alone, and is drained when the time comes.
        let mut next_drain: Option<Instant> = None;
        while self.running {
            let tick = self.sessions.tick();
            self.hand_on();
            let pause = next_drain.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = tick.into_iter().chain(pause).chain(self.linger()).min();
            let mut fds =
                [PollFd::new(bell, PollFlags::IN), PollFd::new(&self.kernel, PollFlags::IN)];
            let polled = if next_drain.is_some() { 1 } else { 2 };
            let _ =
                poll(&mut fds[..polled], timeout.and_then(|t| Timespec::try_from(t).ok()).as_ref());
            let [rung, readable] = fds.map(|fd| !fd.revents().is_empty());
            // A tick must not judge on a record that is behind, so any timeout drains too.
            if readable || !rung || pause.is_some_and(|pause| pause.is_zero()) {
                let started = Instant::now();
                next_drain = (self.drain() > 0 || readable).then(|| started + PACE);
            }
            if rung {
                let _ = rustix::io::read(bell, &mut [0; 8]);
                inbox.try_iter().for_each(|job| job(&mut self));
            }
        }
    }

    /// Detaches the programs if that is due, or else returns how long until it is.
    fn linger(&mut self) -> Option<Duration> {
        let left = LINGER.checked_sub(self.emptied.elapsed()).filter(|_| self.running);
        if left.is_none()
            && let Err(error) = self.kernel.detach_if_idle()
        {
            tracing::warn!("{error:#}");
        }
        left.filter(|_| self.kernel.is_idle())
    }

    /// Passes every kernel event up to now through its correlator, and returns their number.
    pub fn drain(&mut self) -> usize {
        self.kernel.drain(&mut |record| _ = self.sessions.feed(record))
    }

    /// Marks new clients, and gives the store all that is ready.
    fn hand_on(&mut self) {
        self.mark_clients();
        self.sessions.recorder.push(&mut self.sessions.out.records);
    }

    fn mark_clients(&mut self) {
        for (session, client) in self.sessions.clients.drain(..) {
            if let Err(error) = self.kernel.mark(client, Role::Client) {
                tracing::warn!("cannot mark process {} as a client: {error:#}", client.pid);
            }
            self.sessions.recorder.after(move |writer| {
                writer.ledgers.get_mut(&session).map(|ledger| ledger.add_client(client))
            });
        }
    }

    /// Takes a hook's message for each of `sessions`, and returns what to tell the agent.
    pub fn hook(&mut self, sessions: &[SessionId], body: &Body) -> Option<String> {
        // The socket can overtake the ring.
        self.drain();
        let now = Timestamp::now();
        let mut feedback = None;
        for id in sessions {
            let believed = self.sessions.feed(Record::new(now, id.clone(), body.clone()));
            if let (true, Body::CallEnd(end)) = (believed, body) {
                let told = self.sessions.step(id, |correlator, _| correlator.feedback(&end.call));
                feedback = feedback.or(told.flatten());
            }
        }
        self.mark_clients();
        feedback
    }

    /// Gives the store all that a session has done up to now.
    pub fn flush(&mut self, id: &SessionId) {
        self.drain();
        self.sessions.step(id, Correlator::flush);
        self.hand_on();
    }

    /// Stops watching a session.
    pub fn remove(&mut self, id: &SessionId) {
        self.flush(id);
        if self.sessions.watched.remove(id).is_some_and(|session| session.in_kernel)
            && let Err(error) = self.kernel.remove(id)
        {
            tracing::warn!("cannot take session {id} out of the kernel: {error:#}");
        }
        self.emptied = Instant::now();
    }

    fn stop(&mut self) {
        for id in self.sessions.watched.keys().cloned().collect::<Vec<_>>() {
            self.flush(&id);
        }
        self.running = false;
        self.linger();
    }
}
