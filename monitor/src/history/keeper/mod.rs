//! Follows the files of each project that has a session with history, on a thread of its own.
//!
//! The kernel's record says which paths a session changed, and inotify which paths changed at all.
//! Both go into the `inbox`. A `pass` reads those paths from the `tree`, and `blame` makes a session's
//! change of each that has a record. The rest are edits from outside, which only renew the index.

mod blame;
mod held;
mod inbox;
mod pass;
mod short_lived;
mod tree;
mod work;
mod worker;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use self::inbox::{Done, Mailbox, Places, Request};
pub(crate) use self::inbox::{Event, Needs};
use self::pass::Follower;
use self::tree::Tree;
use self::work::{Author, Member};
use self::worker::Worker;
use super::store::{Log, NewSession, Project, Selection, Store, Stores};
use crate::files::{Members, SessionFiles};
use crate::policies::Table;
use crate::records::{Rules, SessionId};
use crate::sys::budget::Resource;
use crate::sys::{Instance, Owner, lock, spawn_vital};

/// What a session's history needs to know.
pub(crate) struct Setup<'a> {
    pub instance: &'a Instance,
    pub session: SessionId,
    pub owner: Owner,
    pub rules: &'a Rules,
    pub table: Arc<Table>,
    pub processes: Members,
    /// A process whose root directory gives the session's paths, if the daemon's own does not.
    pub root_pid: Option<u32>,
    /// Blocks until every kernel event up to now has been told. Called on the keeper's thread.
    pub drain: Box<dyn Fn() + Send>,
}

/// What `run` says of a session's history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub has_changes: bool,
    pub notes: Vec<String>,
}

/// The owner of a store, and a project in it.
type ProjectKey = (u32, i64);

/// The running keepers.
#[derive(Clone)]
pub(crate) struct Keepers {
    pub stores: Stores,
    running: Arc<Mutex<HashMap<ProjectKey, Arc<Mailbox>>>>,
}

/// One session's history. No call here blocks, but for `summary`.
pub(crate) struct SessionHistory {
    mailbox: Arc<Mailbox>,
    member: Arc<Member>,
    places: Places,
    store: Arc<Store>,
    /// The notes that came from [`Self::note`].
    noted: Mutex<HashSet<String>>,
}

/// A request that a keeper has been given. It is carried out even if nobody waits.
pub(crate) struct Settling(oneshot::Receiver<Result<(), String>>);

impl Settling {
    /// Whether it was carried out within `timeout`. Fails if the store cannot be written.
    pub(crate) async fn within(self, timeout: Duration) -> Result<bool> {
        match tokio::time::timeout(timeout, self.0).await {
            Ok(Ok(Err(why))) => Err(anyhow!(why)),
            answer => Ok(answer.is_ok()),
        }
    }
}

impl Keepers {
    pub(crate) fn new(stores: Stores) -> Self {
        Self { stores, running: Arc::default() }
    }

    /// Starts or resumes a session's history. Blocks on the owner's files and store.
    pub(crate) fn join(&self, setup: Setup) -> Result<SessionHistory> {
        let Setup { instance, session, owner, rules, table, processes, root_pid, drain } = setup;
        let files = SessionFiles::new(root_pid, owner.clone())?;
        let root = root_pid.map(|_| files.read(&rules.root)).transpose()?.flatten();
        let place = root.map(|root| root.place()).unwrap_or_default();
        let store = self.stores.of(owner.uid);
        let (project, (key, is_resumed)) = store.write(|db| {
            let project = Project::open(db, &rules.root, &place)?;
            let new = NewSession { name: &session, owner: &owner, cgroup: &processes.cgroup };
            let begun = Log { db, project: &project }.begin(&new)?;
            Ok((project, begun))
        })?;
        let member = Arc::new(Member { key, name: session, processes, untold: Mutex::default() });
        let author = Author { member: member.clone(), call: None, table, until: Timestamp::MAX };

        let (id, mailbox) = ((owner.uid, project.id), Arc::<Mailbox>::default());
        lock(&mailbox.inbox).memory = store.budget.open(Resource::Activity);
        let mut running = lock(&self.running);
        if !running.contains_key(&id) {
            let tree =
                Tree::new(store.clone(), project, files, mailbox.clone(), instance.state_dir())
                    .context("cannot use inotify")?;
            let (held, sessions, uncopied) = Default::default();
            self.start(
                id,
                owner,
                Follower { tree, mailbox: mailbox.clone(), held, sessions, uncopied, drain },
            )?;
        }
        let mailbox = running.entry(id).or_insert(mailbox).clone();
        mailbox.send(Request::Join { author, is_resumed });
        let git_dir =
            rules.git_configs.first().and_then(|config| config.parent()).map(PathBuf::from);
        let places = Places { root: rules.root.clone(), git_dir };
        Ok(SessionHistory { mailbox, member, places, store, noted: Mutex::default() })
    }

    fn start(&self, id: ProjectKey, owner: Owner, follower: Follower) -> Result<()> {
        let (running, mailbox) = (self.running.clone(), follower.mailbox.clone());
        let may_stop = move || {
            let mut running = lock(&running);
            let mut inbox = lock(&mailbox.inbox);
            inbox.has_stopped = inbox.requests.is_empty() && running.remove(&id).is_some();
            inbox.has_stopped
        };
        let work = move || {
            // If this fails, so does each reading, which says why.
            let _ = owner.dedicate_thread();
            Worker::new(follower).run(may_stop);
        };
        spawn_vital("history", work).context("cannot start a thread")
    }
}

impl SessionHistory {
    /// Takes the session's events, in their order.
    pub(crate) fn tell(&self, events: impl Iterator<Item = Event>) {
        let mut inbox = lock(&self.mailbox.inbox);
        let was_quiet = inbox.is_quiet();
        events.for_each(|event| inbox.take_event(&self.member, &self.places, event));
        if was_quiet && !inbox.is_quiet() {
            self.mailbox.wake.notify_one();
        }
    }

    /// Has all that happened up to now stored, and a first copy made of what it `needs`.
    pub(crate) fn settle(&self, needs: Needs) -> Settling {
        self.ask(|done| Request::Settle(needs, done))
    }

    /// The same for a session that has ended.
    pub(crate) fn end(&self) -> Settling {
        self.ask(|done| Request::End(self.member.key, done))
    }

    fn ask(&self, request: impl FnOnce(Done) -> Request) -> Settling {
        let (done, answer) = oneshot::channel();
        let mut inbox = lock(&self.mailbox.inbox);
        // Once the session has ended, the keeper may have stopped.
        if !inbox.has_stopped {
            // This one does all that an earlier one would, for which nobody waits any more.
            inbox.requests.retain(|it| !matches!(it, Request::Settle(_, done) if done.is_closed()));
            inbox.requests.push(request(done));
        }
        self.mailbox.wake.notify_one();
        Settling(answer)
    }

    /// Adds a note on the whole session, unless it has that one.
    pub(crate) fn note(&self, text: &str) {
        if lock(&self.noted).insert(text.into()) {
            lock(&self.mailbox.inbox).tell(&self.member, text);
        }
    }

    /// The notes that the user has not been shown yet.
    pub(crate) fn take_untold(&self) -> Vec<String> {
        mem::take(&mut lock(&self.member.untold))
    }

    pub(crate) fn summary(&self) -> Result<Summary> {
        let overview = self.store.overview(&self.member.name, &Selection::All, true)?;
        Ok(Summary { has_changes: overview.has_changes, notes: overview.warnings })
    }
}

impl Drop for SessionHistory {
    fn drop(&mut self) {
        self.mailbox.send(Request::Leave(self.member.key));
    }
}
