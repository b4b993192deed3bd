//! A keeper's thread: when passes run, and the sessions that come, wait and go.

use std::mem;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::inbox::{Done, Needs, Request};
use super::pass::{Follower, MAX_TRIES};
use super::work::{Author, Member, Work};
use crate::history::store::{Log, SessionKey};
use crate::sys::{lock, pace};

/// How long after a change the next pass runs, unless someone waits for it.
const PASS_DELAY: Duration = Duration::from_millis(40);
/// The same while the store cannot be written.
const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Worker {
    follower: Follower,
    /// Those who wait for the first copy.
    waiting: Vec<(Needs, Done)>,
    /// The sessions of an earlier daemon whose changes since then could be found.
    resumed: Vec<SessionKey>,
    /// The sessions with changes that can never be found, which the store does not know yet.
    with_holes: Vec<SessionKey>,
    /// The sessions for which the store says that the index is whole.
    indexed: Option<Vec<SessionKey>>,
    has_begun: bool,
    /// How many of the tree's notes the sessions have been given.
    told: usize,
    next_pass: Option<Instant>,
    /// Why the store could not be written at the last try.
    failure: Option<String>,
}

impl Worker {
    pub(super) fn new(follower: Follower) -> Self {
        let (waiting, resumed, with_holes, indexed, next_pass, failure) = Default::default();
        Self {
            follower,
            waiting,
            resumed,
            with_holes,
            indexed,
            has_begun: false,
            told: 0,
            next_pass,
            failure,
        }
    }

    /// Runs until no session is left and `may_stop` agrees.
    pub(super) fn run(mut self, may_stop: impl Fn() -> bool) {
        let budget = self.follower.tree.store.budget.clone();
        loop {
            let requests = self.sleep();
            pace::for_session(&budget, || self.step(requests));
            if self.follower.sessions.is_empty() && may_stop() {
                return;
            }
        }
    }

    fn step(&mut self, requests: Vec<Request>) {
        let (mut ending, mut leaving, mut is_awaited) = (Vec::new(), Vec::new(), false);
        let is_before_call =
            |it: &Request| matches!(it, Request::Settle(Needs::Paths(_) | Needs::Everything, _));
        let is_for_calls = self.failure.is_none() && requests.iter().all(is_before_call);
        for request in requests {
            is_awaited |= matches!(request, Request::Settle(..) | Request::End(..));
            match request {
                Request::Join { author, is_resumed } => self.join(author, is_resumed),
                Request::Settle(needs, done) => self.waiting.push((needs, done)),
                Request::End(session, done) => ending.push((session, done)),
                Request::Leave(session) => leaving.push(session),
            }
        }
        if is_awaited || self.next_pass.is_some_and(|due| due <= Instant::now()) {
            self.next_pass = None;
            let result = match is_awaited && is_for_calls {
                true => self.let_calls_begin(),
                false => self.catch_up(is_awaited),
            };
            self.failure = result.err().map(|error| format!("{error:#}"));
        }
        for (session, done) in ending {
            let ended = self.failure.clone().map_or(Ok(()), Err).and_then(|()| {
                self.log(|log| log.end(session)).map_err(|error| format!("{error:#}"))
            });
            leaving.push(session);
            let _ = done.send(ended);
        }
        for session in leaving {
            self.follower.sessions.retain(|it| it.member.key != session);
            lock(&self.follower.mailbox.inbox).forget(session);
        }
        self.answer_waiting();
        if self.is_copying() {
            self.failure = self.copy_more().err().map(|error| format!("{error:#}"));
            self.answer_waiting();
        }
    }

    fn is_copying(&self) -> bool {
        !self.follower.uncopied.is_empty()
            && !self.follower.sessions.is_empty()
            && self.failure.is_none()
    }

    /// Waits until there is a request, a pass is due, or the first copy can go on.
    fn sleep(&mut self) -> Vec<Request> {
        let mailbox = self.follower.mailbox.clone();
        let mut inbox = lock(&mailbox.inbox);
        loop {
            let now = Instant::now();
            if self.failure.is_some() {
                self.next_pass.get_or_insert(now + RETRY_DELAY);
            } else if !inbox.is_quiet() {
                self.next_pass.get_or_insert(now + PASS_DELAY);
            }
            let left = self.next_pass.map(|due| due.saturating_duration_since(now));
            if !inbox.requests.is_empty() || self.is_copying() || left == Some(Duration::ZERO) {
                return mem::take(&mut inbox.requests);
            }
            inbox = match left {
                Some(left) => {
                    mailbox.wake.wait_timeout(inbox, left).unwrap_or_else(PoisonError::into_inner).0
                }
                None => mailbox.wake.wait(inbox).unwrap_or_else(PoisonError::into_inner),
            };
        }
    }

    fn join(&mut self, author: Author, is_resumed: bool) {
        if !mem::replace(&mut self.has_begun, true) {
            self.begin(&author, is_resumed);
        }
        if is_resumed && !self.resumed.contains(&author.member.key) {
            self.with_holes.push(author.member.key);
        }
        let mut inbox = lock(&self.follower.mailbox.inbox);
        self.follower.tree.notes[..self.told]
            .iter()
            .for_each(|text| inbox.tell(&author.member, text));
        self.follower.sessions.push(author);
    }

    /// Starts the first copy. After a restart, it looks instead for what changed meanwhile.
    fn begin(&mut self, first: &Author, is_resumed: bool) {
        let Follower { tree, .. } = &self.follower;
        if is_resumed {
            self.resumed = self.log(|log| log.indexed()).unwrap_or_default();
        } else if let Err(error) =
            tree.store.tidy().and_then(|()| tree.store.make_room(tree.project.id))
        {
            tracing::warn!("cannot tidy: {error:#}");
        }
        if self.resumed.is_empty() {
            let everything = Work { deep: true, is_first: true, ..Work::default() };
            self.follower.uncopied.insert(tree.project.root.to_path_buf(), everything);
            return;
        }
        let mut inbox = lock(&self.follower.mailbox.inbox);
        inbox.overflowed = true;
        for &key in &self.resumed {
            let (name, processes) = (first.member.name.clone(), first.member.processes.clone());
            let member = Arc::new(Member { key, name, processes, untold: Default::default() });
            inbox.suspect(Author { member, ..first.clone() });
        }
    }

    fn catch_up(&mut self, is_awaited: bool) -> Result<()> {
        let calls = self.calls_so_far();
        (self.follower.drain)();
        self.read_changes(is_awaited)?;
        self.write_down(if is_awaited { calls } else { 0 })
    }

    /// The same, with as short a wait as can be for the hooks. The ring was drained before their messages
    /// were taken, and their calls can be noted while those begin.
    fn let_calls_begin(&mut self) -> Result<()> {
        let calls = self.calls_so_far();
        self.read_changes(true)?;
        self.write_down(0)?;
        self.answer_waiting();
        self.write_down(calls)
    }

    /// The calls that begin later must not be noted before the changes that precede them.
    fn calls_so_far(&self) -> usize {
        lock(&self.follower.mailbox.inbox).calls.len()
    }

    fn read_changes(&mut self, is_awaited: bool) -> Result<()> {
        for _ in 0..=MAX_TRIES {
            if !(self.follower.pass(is_awaited)? && is_awaited) {
                break;
            }
            (self.follower.drain)();
        }
        if is_awaited {
            self.follower.held.forget_closes();
        }
        Ok(())
    }

    fn copy_more(&mut self) -> Result<()> {
        let wanted = self.waiting.iter().flat_map(|(needs, _)| match needs {
            Needs::Paths(paths) => &paths[..],
            _ => &[],
        });
        let wanted = wanted.cloned().collect();
        self.write_down(0)?;
        self.follower.copy_more(wanted)?;
        // What changed as it was being copied has been put back.
        if self.follower.uncopied.is_empty() { self.catch_up(true) } else { Ok(()) }
    }

    /// Stores the first so many waiting `calls`, and all else that is known of the sessions.
    fn write_down(&mut self, calls: usize) -> Result<()> {
        let Follower { tree, mailbox, sessions, uncopied, .. } = &self.follower;
        let (calls, notes) = {
            let mut inbox = lock(&mailbox.inbox);
            for text in &tree.notes[mem::replace(&mut self.told, tree.notes.len())..] {
                sessions.iter().for_each(|it| inbox.tell(&it.member, text));
            }
            (inbox.calls[..calls].to_vec(), inbox.notes.clone())
        };
        let is_whole = uncopied.is_empty() && tree.unindexed.is_empty();
        let indexed = sessions.iter().map(|it| it.member.key).chain(self.resumed.iter().copied());
        let indexed: Vec<_> = indexed.filter(|_| is_whole).collect();
        let has_new_index = self.indexed.as_ref() != Some(&indexed);
        if calls.is_empty() && notes.is_empty() && self.with_holes.is_empty() && !has_new_index {
            return Ok(());
        }
        self.log(|log| {
            calls.iter().try_for_each(|(session, call)| log.begin_call(*session, call))?;
            notes.iter().try_for_each(|it| log.note(it.session, it.call.as_deref(), &it.text))?;
            self.with_holes.iter().try_for_each(|&session| log.mark_hole(session))?;
            if has_new_index { log.set_indexed(&indexed) } else { Ok(()) }
        })?;
        (self.indexed, self.with_holes) = (Some(indexed), Vec::new());
        let mut inbox = lock(&mailbox.inbox);
        inbox.calls.drain(..calls.len());
        inbox.notes.retain(|note| !notes.contains(note));
        Ok(())
    }

    fn log<T>(&self, work: impl FnOnce(Log) -> Result<T>) -> Result<T> {
        let tree = &self.follower.tree;
        tree.store.write(|db| work(Log { db, project: &tree.project }))
    }

    fn answer_waiting(&mut self) {
        let is_over = |(needs, done): &mut (Needs, Done)| match needs {
            _ if self.failure.is_some() || done.is_closed() => true,
            Needs::Nothing => true,
            Needs::Paths(paths) => paths.iter().all(|path| self.follower.has_first_copy(path)),
            Needs::Everything => self.follower.uncopied.is_empty(),
        };
        for (_, done) in self.waiting.extract_if(.., is_over) {
            let _ = done.send(self.failure.clone().map_or(Ok(()), Err));
        }
    }
}
