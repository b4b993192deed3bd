//! Keeps a session on each cgroup that a `[[watch]]` table names.
//!
//! The kernel programs note such a cgroup as it is made, and stop each process that starts a program in it. This
//! begins the session, and then lets them go on. So a unit's first write is guarded, and while there is no daemon
//! it waits.

mod begin;
mod containers;
mod find;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::{task, time};

use self::find::{Finder, Found};
use super::engine::Engine;
use super::state::Daemon;
use crate::bpf::{Holds, Wakeups};
use crate::exporters::ProblemKind;
use crate::records::Mode;
use crate::sys::cgroup::{self, Cgroup};
use crate::sys::{BytePath, ProcessId, lock};

/// How often the cgroups are searched, beside each time that the kernel tells of one.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How soon a cgroup that could get no session is tried again, unless a process waits in it.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Watches {
    daemon: Arc<Daemon>,
    /// Apart from `state`, since it is locked while processes are let go.
    holds: Mutex<Holds>,
    state: Mutex<State>,
    search_now: Notify,
}

#[derive(Default)]
struct State {
    finder: Finder,
    /// The ids of the cgroups whose sessions are beginning.
    beginning: HashSet<u64>,
    /// When each cgroup that could get none was last tried.
    failed: HashMap<u64, Instant>,
    /// The subjects of the problems that the last search found.
    unnamed: Vec<BytePath>,
    /// The cgroups that have a problem, which lasts until one with that path has a session or the policy changes.
    with_problem: HashSet<BytePath>,
}

impl Watches {
    /// From now on, no new cgroup that the host policy names runs anything without a session.
    pub(crate) async fn start(daemon: Arc<Daemon>) -> Result<Arc<Self>> {
        let (holds, wakeups) = daemon.services.engine.call(Engine::take_holds).await??;
        if let Err(error) = daemon.apply(&daemon.config()).await {
            // Running sessions need a daemon, and the search still finds each cgroup within a second.
            let message = format!("the first writes of watched cgroups are not guarded: {error:#}");
            tracing::error!("{message}");
            daemon.services.feed.metrics.set_problem(ProblemKind::Policy, "", Some(message));
        }
        // SAFETY: the map is owned, so its descriptor stays open and the same while it is registered.
        let wakeups = unsafe { AsyncFd::register_with_interest(wakeups, Interest::READABLE) }?;
        let watches = Arc::new(Self {
            daemon,
            holds: holds.into(),
            state: Mutex::default(),
            search_now: Notify::new(),
        });
        tokio::spawn(watches.clone().run(wakeups));
        Ok(watches)
    }

    /// Call it before an earlier daemon's pins go, which list the processes that wait.
    pub(crate) async fn adopt_held(self: &Arc<Self>) {
        let watches = self.clone();
        let _ = task::spawn_blocking(move || lock(&watches.holds).held()).await;
    }

    /// For a daemon that no other will follow: nothing must wait for one.
    pub(crate) async fn give_up(&self) {
        let mount = self.daemon.services.cgroups.clone();
        let _ =
            self.daemon.services.engine.call(move |engine| engine.set_patterns(&mount, &[])).await;
        lock(&self.holds).release_all();
    }

    async fn run(self: Arc<Self>, mut wakeups: AsyncFd<Wakeups>) {
        let mut config = self.daemon.follow_config();
        loop {
            let watches = self.clone();
            let is_needed = task::spawn_blocking(move || watches.search()).await.unwrap_or(true);
            tokio::select! {
                Ok(mut ready) = wakeups.readable_mut() => {
                    ready.get_inner_mut().clear();
                    ready.clear_ready();
                }
                Ok(()) = config.changed() => self.forget_failures(),
                () = self.search_now.notified() => {}
                () = time::sleep(SEARCH_INTERVAL), if is_needed => {}
            }
        }
    }

    fn forget_failures(&self) {
        let mut state = lock(&self.state);
        state.failed.clear();
        state.with_problem.drain().for_each(|dir| self.set_problem(&dir, None));
    }

    /// Brings the sessions and the kernel's maps in step with the cgroups. False if there is nothing to come back for.
    fn search(self: &Arc<Self>) -> bool {
        let Daemon { services, sessions, take_over, frozen, .. } = &*self.daemon;
        let (config, mount) = (self.daemon.config(), &services.cgroups);
        // Before the search, which then finds each of them that is still there.
        let (awaited, held) = {
            let mut holds = lock(&self.holds);
            (holds.awaited(), holds.held())
        };
        let mut finder = std::mem::take(&mut lock(&self.state).finder);
        let found = finder.all(&config, mount);
        self.note_unnamed(&finder);
        // In this order, since a session is listed before it leaves these.
        let beginning = lock(&self.state).beginning.clone();
        let is_unsettled =
            |cgroup: &Cgroup| beginning.contains(&cgroup.id()) || take_over.has(cgroup);
        let unsettled = Vec::from_iter(found.iter().map(|it| is_unsettled(&it.cgroup)));
        let running = sessions.all();
        let mut waiting = Vec::new();
        for (found, is_unsettled) in found.iter().zip(unsettled) {
            let has_session = running.iter().any(|it| it.info.cgroup == found.cgroup)
                || frozen.has(&found.cgroup);
            if is_unsettled || !has_session && self.start_session(found, &held) {
                waiting.push(&found.cgroup);
            }
        }
        for session in running.iter().filter(|it| it.info.start.watch.is_some()) {
            if finder.table_for(&config, mount, &session.info.cgroup.dir).is_none() {
                session.skip_launcher();
            }
        }
        let mut state = lock(&self.state);
        state.finder = finder;
        state.failed.retain(|&id, _| found.iter().any(|it| it.cgroup.id() == id));
        drop(state);
        let mut holds = lock(&self.holds);
        awaited
            .iter()
            .filter(|&&id| waiting.iter().all(|it| it.id() != id))
            .for_each(|&id| holds.stop_awaiting(id));
        for &process in &held {
            let dir = cgroup::of_process(mount, process.pid).unwrap_or_default();
            if !waiting.iter().any(|it| dir.starts_with(&it.dir)) {
                holds.release(process, Signal::CONT);
            }
        }
        !config.watches.is_empty() || !held.is_empty() || holds.has_earlier()
    }

    /// Begins the session once the cgroup has a process. Returns whether its processes must wait.
    fn start_session(self: &Arc<Self>, found: &Found, held: &[ProcessId]) -> bool {
        let (id, pids) = (found.cgroup.id(), self.daemon.services.moved.working_in(&found.cgroup));
        let has_held = held.iter().any(|it| pids.contains(&it.pid));
        let last_try = lock(&self.state).failed.get(&id).copied();
        let is_resting = last_try.is_some_and(|last| last.elapsed() < RETRY_INTERVAL);
        if last_try.is_some() && !self.enforces(found) && is_resting {
            return false;
        }
        // What was running before must not be stopped at each `exec`, and then killed, if it can get no session.
        if pids.is_empty()
            && let Err(error) = lock(&self.holds).start_awaiting(id)
        {
            tracing::warn!("cannot have {} wait for its session: {error:#}", found.cgroup.dir);
        }
        if let Some(&pid) = pids.iter().min().filter(|_| has_held || !is_resting) {
            lock(&self.state).beginning.insert(id);
            tokio::spawn(self.clone().begin(found.clone(), pid, pids));
        }
        true
    }

    async fn begin(self: Arc<Self>, found: Found, pid: u32, mut running: Vec<u32>) {
        let (id, dir, target) = (found.cgroup.id(), &found.cgroup.dir, &found.watch.target);
        let begun = begin::begin(&self.daemon, &found, pid).await;
        let (watches, cgroup, kills) =
            (self.clone(), found.cgroup.clone(), begun.is_err() && self.enforces(&found));
        let list_held = move || {
            let (mut holds, pids) = (lock(&watches.holds), cgroup.processes());
            let held = Vec::from_iter(holds.held().into_iter().filter(|it| pids.contains(&it.pid)));
            held.iter().filter(|_| kills).for_each(|&it| holds.release(it, Signal::KILL));
            held
        };
        let held = task::spawn_blocking(list_held).await.unwrap_or_default();
        running.retain(|&pid| held.iter().all(|it| it.pid != pid));
        match begun {
            Ok(session) => {
                self.set_problem(dir, None);
                if !running.is_empty() {
                    let message = format!(
                        "{dir} was running before its watch began, so what it did until now is not on record."
                    );
                    session.alert(message, "Compare the tree with `git status`.");
                }
            }
            Err(_) if !found.cgroup.exists() => {}
            Err(error) => {
                let outcome = if kills && running.is_empty() {
                    "its program is killed before it starts"
                } else {
                    "it runs unguarded"
                };
                let message =
                    format!("The {target} can get no session in {dir}, so {outcome}: {error:#}.");
                self.set_problem(dir, Some(message.clone()));
                lock(&self.state).with_problem.insert(dir.clone());
                if lock(&self.state).failed.insert(id, Instant::now()).is_none() {
                    let _ = begin::record_failure(&self.daemon, &found, message).await;
                }
            }
        }
        lock(&self.state).beginning.remove(&id);
        self.search_now.notify_one();
    }

    fn enforces(&self, found: &Found) -> bool {
        self.daemon.config().policy.for_watch(Vec::new(), found.watch.mode).1 == Mode::Enforce
    }

    fn note_unnamed(&self, finder: &Finder) {
        let now = Vec::from_iter(finder.unnamed.iter().map(|dir| BytePath::from(&**dir)));
        let before = std::mem::replace(&mut lock(&self.state).unnamed, now.clone());
        before.iter().filter(|dir| !now.contains(dir)).for_each(|dir| self.set_problem(dir, None));
        for dir in now.iter().filter(|dir| !before.contains(dir)) {
            let message = format!(
                "the name of the container in {dir} cannot be found, so only its id or `*` can match it"
            );
            tracing::warn!("{message}");
            self.set_problem(dir, Some(message));
        }
    }

    fn set_problem(&self, dir: &BytePath, message: Option<String>) {
        self.daemon.services.feed.metrics.set_problem(ProblemKind::Watch, &dir.encode(), message);
    }
}
