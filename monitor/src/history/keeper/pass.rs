//! Brings the index up to date, and stores the sessions' changes.
//!
//! **The invariant:** a reading is stored together with every record of a change that it can show.
//! So a session's change is never taken for someone else's, nor the reverse without a doubt.
//!
//! It rests on the order of the steps. The paths are read first. Then the sessions' system calls
//! that are under way are waited for, and the ring and inotify are drained. A path that has changed
//! again by then is put back, and read in the next pass.

use std::collections::HashMap;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::blame::{Blamed, blame};
use super::held::HeldFiles;
use super::inbox::{Inbox, Mailbox};
use super::short_lived::ShortLived;
use super::tree::{Reading, Tree};
use super::work::{Author, Before, Queue, Work};
use crate::files::wait_for_threads;
use crate::history::store::{Copier, Index, Log, Purpose};
use crate::sys::path::dirs_above;
use crate::sys::{BytePath, lock};

/// The most paths, and the longest time, that one transaction covers.
const BATCH_PATHS: usize = 4000;
const BATCH_TIME: Duration = Duration::from_millis(80);
/// How often a path that keeps changing is put back, before it is stored as it was read.
pub(super) const MAX_TRIES: u8 = 2;

/// Follows one project's files.
pub(super) struct Follower {
    pub tree: Tree,
    pub mailbox: Arc<Mailbox>,
    pub held: HeldFiles,
    /// The running sessions, each with the table that it began with.
    pub sessions: Vec<Author>,
    /// What the first copy has not reached. The index may be wrong at and beneath these.
    pub uncopied: Queue,
    /// Blocks until every kernel event up to now has reached the inbox.
    pub drain: Box<dyn Fn() + Send>,
}

impl Follower {
    /// Reads what has changed, as far as the ring has been drained. `is_awaited` includes what is held
    /// open or resting. Returns whether any path was put back.
    pub(super) fn pass(&mut self, is_awaited: bool) -> Result<bool> {
        let (mut queue, suspicions) = self.take_work(is_awaited);
        self.held.begin_pass(&queue, &self.sessions);
        let mut has_put_back = false;
        while !queue.is_empty() {
            match self.batch(&mut queue, &mut Vec::new()) {
                Ok(put_back) => has_put_back |= put_back,
                Err(error) => {
                    let mut inbox = lock(&self.mailbox.inbox);
                    queue.into_entries().for_each(|(path, work)| put_back(&mut inbox, path, work));
                    return Err(error);
                }
            }
        }
        // All that changed before the last loss has now been read.
        let mut inbox = lock(&self.mailbox.inbox);
        if !has_put_back && inbox.suspicions == suspicions {
            inbox.suspects.clear();
        }
        Ok(has_put_back)
    }

    /// Goes on with the first copy for a moment, with the `wanted` paths first.
    pub(super) fn copy_more(&mut self, mut wanted: Vec<BytePath>) -> Result<()> {
        let mut queue = mem::take(&mut self.uncopied);
        let result = self.batch(&mut queue, &mut wanted);
        self.uncopied = queue;
        result.map(drop)
    }

    pub(super) fn has_first_copy(&self, path: &Path) -> bool {
        next_for(&self.uncopied, path).is_none()
    }

    /// Brings the inbox up to the present.
    fn collect(&self) {
        (self.drain)();
        let heard = self.take_heard();
        let mut inbox = lock(&self.mailbox.inbox);
        heard.for_each(|(path, work)| inbox.add(&path, work));
    }

    /// What inotify has told.
    fn take_heard(&self) -> impl Iterator<Item = (PathBuf, Work)> + use<> {
        lock(&self.mailbox.inbox).has_events = false;
        let changes = self.tree.watcher.take();
        lock(&self.mailbox.inbox).overflowed |= changes.overflowed;
        changes.paths.into_entries().map(|(path, activity)| {
            let (seen, deep) = (activity.completed_changes, activity.deep);
            (path, Work { seen, deep, forced: true, ..Work::default() })
        })
    }

    /// Takes the records before it asks inotify. What that told of a recorded system call must not be left
    /// for later, where it would pass for someone else's.
    fn take_work(&mut self, is_awaited: bool) -> (Queue, u64) {
        let (mut queue, suspicions) = {
            let mut inbox = lock(&self.mailbox.inbox);
            inbox.memory.force(0);
            (mem::take(&mut inbox.work), inbox.suspicions)
        };
        self.take_heard().for_each(|(path, work)| queue.at(path).add(work));
        let mut inbox = lock(&self.mailbox.inbox);
        let now = Instant::now();
        self.tree.resting.retain(|_, until| *until > now);
        if is_awaited {
            self.held.enqueue(&mut queue);
        } else if inbox.suspects.is_empty() {
            for (path, work) in self.tree.resting.keys().filter_map(|path| queue.remove(path)) {
                put_back(&mut inbox, path, work);
            }
        }
        // No watched directory tells of a new root.
        queue.at(self.tree.project.root.to_path_buf()).deep |= mem::take(&mut inbox.overflowed);
        (queue, suspicions)
    }

    /// Reads and stores some of `queue`. If that fails, they stay in it.
    fn batch(&mut self, queue: &mut Queue, wanted: &mut Vec<BytePath>) -> Result<bool> {
        let mut copier =
            Copier::new(self.tree.store.clone(), Purpose::History(self.tree.project.id));
        let mut readings = Vec::new();
        let result = self.read(queue, wanted, &mut copier, &mut readings).and_then(|()| {
            let (has_put_back, changes) = self.confirm(&mut readings);
            self.find_other_names(&readings, queue)?;
            self.store(&readings, changes, &mut copier).map(|()| has_put_back)
        });
        for Reading { path, work, .. } in readings {
            match result {
                Ok(_) => self.held.settle(&path, &work),
                Err(_) => queue.at(path).add_earlier(work),
            }
        }
        result
    }

    fn read(
        &mut self,
        queue: &mut Queue,
        wanted: &mut Vec<BytePath>,
        copier: &mut Copier,
        readings: &mut Vec<Reading>,
    ) -> Result<()> {
        let (start, mut short_lived) = (Instant::now(), ShortLived::default());
        while readings.len() < BATCH_PATHS && start.elapsed() < BATCH_TIME && !copier.is_full() {
            while wanted.pop_if(|path| next_for(queue, path).is_none()).is_some() {}
            let urgent = wanted.last().and_then(|path| next_for(queue, path));
            let Some((path, mut work)) =
                urgent.and_then(|it| queue.remove(&it)).or_else(|| queue.pop_first())
            else {
                break;
            };
            if let Some(holder) = self.held.holder(&path) {
                work.add_earlier(holder);
            }
            if !self.uncopied.is_empty()
                && path.ancestors().any(|at| self.uncopied.contains_key(at))
            {
                work.before = Before::Unknown;
            }
            match self.tree.visit(&path, &work, queue, copier, &mut short_lived) {
                Ok(reading) => readings.push(reading),
                Err(error) => {
                    queue.insert(path, work);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Puts back the readings that cannot be trusted, and says whether there were any. Returns the
    /// changes of each of the rest.
    fn confirm(&self, readings: &mut Vec<Reading>) -> (bool, Vec<Vec<Blamed>>) {
        let is_unexplained = |it: &Reading| {
            it.work.is_first && it.was_listed
                || it.has_changed()
                    && (!it.work.is_recorded() || self.held.shows_other_writer(&it.path, &it.work))
        };
        if readings.iter().any(is_unexplained) {
            self.wait_for_system_calls();
        }
        if readings.iter().any(|it| it.has_changed() || it.work.is_first) {
            self.collect();
        }
        // inotify is read after the ring, so it can be ahead of the records. On a last try, that
        // would make the session's next change look like someone else's.
        let lacks_record = |it: &Reading| {
            it.work.tries >= MAX_TRIES
                && it.work.is_recorded()
                && changed_again(&lock(&self.mailbox.inbox), &it.path) == Some(false)
        };
        if readings.iter().any(lacks_record) {
            self.wait_for_system_calls();
            (self.drain)();
        }
        let mut inbox = lock(&self.mailbox.inbox);
        let (count, mut changes) = (readings.len(), Vec::new());
        readings.retain_mut(|reading| {
            let has_other_writer = self.check(reading, &mut inbox);
            changes.extend(has_other_writer.map(|it| blame(reading, it, &inbox.suspects)));
            has_other_writer.is_some()
        });
        (readings.len() < count, changes)
    }

    fn wait_for_system_calls(&self) {
        wait_for_threads(self.sessions.iter().flat_map(|it| it.member.processes.threads()));
    }

    /// Whether someone else wrote the path along with its authors. `None` if it was put back.
    fn check(&self, reading: &mut Reading, inbox: &mut Inbox) -> Option<bool> {
        let has_changed = reading.has_changed();
        let Reading { path, work, .. } = reading;
        if work.is_first {
            // Those came before their first copy, or at the same moment.
            inbox.work.beneath_mut(path).for_each(|it| it.before = Before::Unknown);
        }
        let later = changed_again(inbox, path);
        match later.filter(|_| has_changed || work.is_first || work.is_recorded()) {
            None => Some(self.held.shows_other_writer(path, work)),
            Some(is_recorded)
                if work.is_first
                    || work.tries < MAX_TRIES
                    || is_recorded && !work.is_recorded() =>
            {
                let before = if work.is_first { Before::Unknown } else { work.before };
                let work = Work {
                    tries: work.tries.saturating_add(1),
                    recorded: self.held.recorded_for_later(path, work),
                    before,
                    is_first: false,
                    ..work.clone()
                };
                put_back(inbox, path.clone(), work);
                None
            }
            // The counts are compared once the path is quiet.
            Some(true) => {
                work.recorded = self.held.recorded_for_later(path, work);
                let (seen, recorded) = (mem::take(&mut work.seen), mem::take(&mut work.recorded));
                put_back(inbox, path.clone(), Work { seen, recorded, ..Work::default() });
                Some(false)
            }
            Some(false) => Some(!self.held.explains(path, work, inbox.work.get(path))),
        }
    }

    /// Adds to `queue` the other hard links of the files that have changed.
    fn find_other_names(&self, readings: &[Reading], queue: &mut Queue) -> Result<()> {
        let changed = readings.iter().filter(|it| it.has_changed() && !it.work.is_first);
        let linked = changed.flat_map(|it| {
            [&it.old, &it.new]
                .into_iter()
                .flatten()
                .filter(|row| row.is_linked)
                .map(move |row| (row.inode, it))
        });
        let linked: HashMap<_, _> = linked.collect();
        if linked.is_empty() {
            return Ok(());
        }
        let inodes: Vec<_> = linked.keys().copied().collect();
        for (inode, name) in self.tree.index(|index| index.names_of(&inodes))? {
            if let Some(reading) = linked.get(&inode).filter(|it| it.path != name) {
                let work =
                    Work { authors: reading.work.authors.clone(), forced: true, ..Work::default() };
                queue.at(name).add(work);
            }
        }
        Ok(())
    }

    fn store(
        &mut self,
        readings: &[Reading],
        changes: Vec<Vec<Blamed>>,
        copier: &mut Copier,
    ) -> Result<()> {
        let mut updates: Vec<_> = readings.iter().zip(changes).collect();
        updates.retain(|(reading, changes)| reading.old != reading.new || !changes.is_empty());
        if updates.is_empty() {
            return copier.flush();
        }
        // Names take room too. Well past a bound, only those that are known are still followed.
        let (limits, room) = (self.tree.store.limits(), copier.room());
        if room.bytes < -(limits.max_project.min(limits.max_user) / 4).cast_signed() {
            for (reading, _) in updates.extract_if(.., |(reading, _)| reading.old.is_none()) {
                if !reading.path.ancestors().any(|dir| self.tree.unindexed.contains(dir)) {
                    self.tree.unindexed.extend(reading.path.parent().map(PathBuf::from));
                }
            }
            self.tree
                .note("history is so far past its bound that new files are not even listed".into());
        }
        let (store, project) = (&self.tree.store, &self.tree.project);
        copier.flush_with(|db| {
            let (index, log) = (Index { db, project }, Log { db, project });
            for (Reading { path, old, new, .. }, changes) in updates {
                if !changes.is_empty() {
                    log.add(path, changes)?;
                }
                old.as_ref().map(|_| index.remove(path)).transpose()?;
                new.as_ref().map(|new| index.add(path, new)).transpose()?;
            }
            store.sweep(db).map(drop)
        })
    }
}

/// If `path` has changed since it was taken from `inbox`, whether a record says so.
fn changed_again(inbox: &Inbox, path: &Path) -> Option<bool> {
    let above = dirs_above(path).filter_map(|dir| inbox.work.get(dir)).filter(|it| it.deep);
    inbox.work.get(path).into_iter().chain(above).map(Work::is_recorded).max()
}

fn put_back(inbox: &mut Inbox, path: PathBuf, work: Work) {
    inbox.work.at(path).add_earlier(work);
}

/// The next path in `queue` that leads to `path` or lies beneath it.
fn next_for(queue: &Queue, path: &Path) -> Option<PathBuf> {
    let above = path.ancestors().find(|at| queue.contains_key(at));
    above.map(PathBuf::from).or_else(|| queue.beneath(path).next().map(|(at, _)| at.clone()))
}
