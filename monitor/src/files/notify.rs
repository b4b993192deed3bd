//! Hears of changes in watched directories, whoever makes them.
//!
//! A user's sessions share one inotify instance, since root gets only 128 and closing one is slow.
//! If its queue overflows, each of that user's listeners reads its files again.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{PipeReader, PipeWriter};
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use std::{io, thread};

use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::access::is_aside;
use super::state::proc_path;
use crate::sys::budget::{Budget, Charge, Part, Resource};
use crate::sys::{Account, PathMap, lock, pace, spawn_vital};

/// A busy writer is heard in batches this far apart, since a wake-up costs it.
const BATCH_DELAY: Duration = Duration::from_millis(2);
/// The most changed paths that wait for one listener.
const MAX_WAITING_PATHS: usize = 50_000;
/// What each costs beside its text.
const PATH_BYTES: usize = 64;
/// More than the kernel queues by default, so one read takes all that was queued when it began.
const MAX_EVENTS_PER_READ: usize = 20_000;
const NO_WATCH_LEFT: &str =
    "root has no inotify watch left: raise the sysctl fs.inotify.max_user_watches";

/// The events by which a path loses its inode.
const INODE_LEFT: ReadFlags =
    ReadFlags::MOVED_FROM.union(ReadFlags::MOVE_SELF).union(ReadFlags::DELETE);

/// What happened at one path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathActivity {
    /// Each is one of: a close after writing, an arrival, a removal or a new directory.
    /// No system call makes more than one at a path.
    pub completed_changes: u32,
    /// The path came or went, so everything beneath it may have changed.
    pub deep: bool,
}

impl PathActivity {
    /// Adds what happened afterwards.
    pub(crate) fn add(&mut self, later: Self) {
        self.completed_changes += later.completed_changes;
        self.deep |= later.deep;
    }
}

/// What happened since the last look.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    pub paths: PathMap<PathActivity>,
    /// Events were dropped.
    pub overflowed: bool,
}

/// What a watch is to hear of.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    /// A file whose changes no watched directory would tell.
    File,
    /// The names that come and go in a directory.
    Names,
    /// Those, and the changes to its files. Every write there then costs its writer an event.
    Entries,
}

/// One session's share of the instance.
pub(crate) struct Watcher {
    hub: Arc<Hub>,
    id: u64,
    _open: Arc<OpenHub>,
}

/// The hub's thread ends when the last listener drops this.
struct OpenHub {
    hub: Arc<Hub>,
    _writer: PipeWriter,
}

struct Hub {
    inotify: OwnedFd,
    state: Mutex<HubState>,
}

struct HubState {
    /// That of the watches.
    share: Charge,
    next_id: u64,
    listeners: FxHashMap<u64, Listener>,
    /// For each watch descriptor, who listens and by which path they know it.
    watches: FxHashMap<i32, Vec<(u64, PathBuf)>>,
}

struct Listener {
    wants: Box<dyn Fn(&Path) -> bool + Send>,
    wake: Box<dyn Fn() + Send>,
    watched: PathMap<i32>,
    changes: Changes,
    /// That of `changes`.
    memory: Charge,
}

impl Watcher {
    /// `wake` is called when a path that `wants` accepts is the first to change since `take`.
    pub(crate) fn new(
        budget: &Arc<Budget>,
        wants: Box<dyn Fn(&Path) -> bool + Send>,
        wake: Box<dyn Fn() + Send>,
    ) -> io::Result<Self> {
        let open = Hub::of(budget)?;
        let (hub, memory) = (open.hub.clone(), budget.open(Resource::Activity));
        let mut state = hub.lock();
        state.next_id += 1;
        let id = state.next_id;
        let (watched, changes) = (PathMap::default(), Changes::default());
        state.listeners.insert(id, Listener { wants, wake, watched, changes, memory });
        drop(state);
        Ok(Self { hub, id, _open: open })
    }

    /// Watches `handle`, which is at `path`. Other sessions may want more of the same file.
    pub(crate) fn watch(&self, path: &Path, handle: &File, interest: Interest) -> io::Result<()> {
        let path = &*PathBuf::from_iter(path.components());
        let contents = WatchFlags::MODIFY | WatchFlags::ATTRIB;
        let names =
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
        let events = match interest {
            Interest::File => contents,
            Interest::Names => names,
            Interest::Entries => names | contents | WatchFlags::CLOSE_WRITE,
        };
        let flags = events | WatchFlags::EXCL_UNLINK | WatchFlags::MASK_ADD;
        // Under the lock, so that no event comes for a descriptor that is not yet known.
        let mut state = self.hub.lock();
        let wd = match inotify::add_watch(&self.hub.inotify, proc_path(handle), flags) {
            Err(Errno::NOSPC) => {
                return Err(io::Error::new(io::ErrorKind::StorageFull, NO_WATCH_LEFT));
            }
            added => added?,
        };
        if !state.watches.contains_key(&wd)
            && let Err(over) = state.share.add(1)
        {
            let _ = inotify::remove_watch(&self.hub.inotify, wd);
            return Err(io::Error::new(io::ErrorKind::StorageFull, over));
        }
        let listener = state.listeners.get_mut(&self.id);
        let before = listener.and_then(|listener| listener.watched.insert(path.into(), wd));
        if before != Some(wd) {
            state.watches.entry(wd).or_default().push((self.id, path.into()));
            if let Some(old) = before {
                self.hub.release(&mut state, old, self.id, path);
            }
        }
        Ok(())
    }

    /// Lends everything that has happened up to now and was not taken yet.
    pub(crate) fn with_changes<T>(&self, work: impl FnOnce(&mut Changes) -> T) -> T {
        let mut state = self.hub.lock();
        self.hub.dispatch(&mut state);
        match state.listeners.get_mut(&self.id) {
            Some(listener) => {
                let result = work(&mut listener.changes);
                if listener.changes.paths.is_empty() {
                    listener.memory.force(0);
                }
                result
            }
            None => work(&mut Changes::default()),
        }
    }

    /// Whether one more watch would leave a quarter of the user's to the baselines.
    pub(crate) fn has_spare_watches(&self) -> bool {
        self.hub.lock().share.beside(0).add_within(1, Part::Most)
    }

    pub(crate) fn take(&self) -> Changes {
        self.with_changes(mem::take)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut state = self.hub.lock();
        self.hub.unwatch_beneath(&mut state, self.id, Path::new("/"));
        state.listeners.remove(&self.id);
    }
}

impl Hub {
    fn of(budget: &Arc<Budget>) -> io::Result<Arc<OpenHub>> {
        static ALL: Mutex<BTreeMap<Account, Weak<OpenHub>>> = Mutex::new(BTreeMap::new());
        let mut all = lock(&ALL);
        if let Some(open) = all.get(&budget.account).and_then(Weak::upgrade) {
            return Ok(open);
        }
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let (share, (next_id, listeners, watches)) =
            (budget.open(Resource::Watches), Default::default());
        let hub = Arc::new(Self {
            inotify,
            state: Mutex::new(HubState { share, next_id, listeners, watches }),
        });
        let (reader, (closed, _writer)) = (hub.clone(), io::pipe()?);
        let owners = budget.clone();
        spawn_vital("inotify", move || reader.listen(&closed, &owners))?;
        let open = Arc::new(OpenHub { hub, _writer });
        all.insert(budget.account, Arc::downgrade(&open));
        Ok(open)
    }

    fn lock(&self) -> MutexGuard<'_, HubState> {
        lock(&self.state)
    }

    fn listen(&self, closed: &PipeReader, budget: &Budget) {
        loop {
            let mut fds =
                [PollFd::new(&self.inotify, PollFlags::IN), PollFd::new(closed, PollFlags::IN)];
            if poll(&mut fds, None).is_ok() && !fds[1].revents().is_empty() {
                return;
            }
            pace::for_session(budget, || self.dispatch(&mut self.lock()));
            thread::sleep(BATCH_DELAY);
        }
    }

    /// Hands out the queued events.
    fn dispatch(&self, state: &mut HubState) {
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let (mut path, mut gone) = (PathBuf::new(), Vec::new());
        for count in 0.. {
            if count >= MAX_EVENTS_PER_READ && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else { break };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                for listener in state.listeners.values_mut() {
                    if !mem::replace(&mut listener.changes.overflowed, true) {
                        (listener.wake)();
                    }
                }
            }
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            if flags.contains(ReadFlags::IGNORED) || name.is_some_and(is_aside) {
                continue;
            }
            for (id, dir) in state.watches.get(&event.wd()).into_iter().flatten() {
                let Some(listener) = state.listeners.get_mut(id) else { continue };
                path.clone_from(dir);
                path.extend(name);
                // A watch follows its inode, and would go on reporting under the old path.
                if listener.note(&path, flags)
                    && flags.intersects(INODE_LEFT)
                    && listener.watched.beneath(&path).next().is_some()
                {
                    gone.push((*id, path.clone()));
                }
            }
            gone.drain(..).for_each(|(id, top)| self.unwatch_beneath(state, id, &top));
        }
    }

    fn unwatch_beneath(&self, state: &mut HubState, id: u64, top: &Path) {
        let Some(listener) = state.listeners.get_mut(&id) else { return };
        let gone: Vec<_> =
            listener.watched.beneath(top).map(|(at, &wd)| (at.clone(), wd)).collect();
        gone.iter().for_each(|(path, _)| _ = listener.watched.remove(path));
        for (path, wd) in gone {
            self.release(state, wd, id, &path);
        }
    }

    fn release(&self, state: &mut HubState, wd: i32, id: u64, path: &Path) {
        let Some(users) = state.watches.get_mut(&wd) else { return };
        users.retain(|(user, known_as)| (*user, &**known_as) != (id, path));
        if users.is_empty() {
            state.watches.remove(&wd);
            state.share.release(1);
            let _ = inotify::remove_watch(&self.inotify, wd);
        }
    }
}

impl Listener {
    fn note(&mut self, path: &Path, flags: ReadFlags) -> bool {
        let arrived_or_removed = flags.intersects(ReadFlags::MOVED_TO | ReadFlags::DELETE);
        let new_directory = flags.contains(ReadFlags::CREATE | ReadFlags::ISDIR);
        let closed = flags.contains(ReadFlags::CLOSE_WRITE);
        let activity = PathActivity {
            completed_changes: u32::from(closed || arrived_or_removed || new_directory),
            deep: arrived_or_removed || flags.intersects(ReadFlags::CREATE | INODE_LEFT),
        };
        if let Some(earlier) = self.changes.paths.get_mut(path) {
            earlier.add(activity);
            return true;
        }
        if !(self.wants)(path) && !self.watched.contains_key(path) {
            return false;
        }
        if self.changes.paths.is_empty() && !self.changes.overflowed {
            (self.wake)();
        }
        if self.changes.paths.len() < MAX_WAITING_PATHS
            && self.memory.add_within(PATH_BYTES + path.as_os_str().len(), Part::Half)
        {
            self.changes.paths.insert(path.into(), activity);
        } else {
            self.changes.overflowed = true;
        }
        true
    }
}
