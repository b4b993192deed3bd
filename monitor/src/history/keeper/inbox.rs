//! What waits for a keeper. The engine's thread fills it, so nothing here does I/O.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::oneshot;

use super::work::{Author, Authors, Member, Queue, Work};
use crate::files::is_aside;
use crate::history::left_out;
use crate::history::store::SessionKey;
use crate::policies::Table;
use crate::records::{CallId, Op, Write};
use crate::sys::budget::{Charge, Part};
use crate::sys::path::dirs_above;
use crate::sys::{BytePath, PathMap, is_beneath, is_temporary, lock};

/// The most paths that wait. Past that, the whole project is read again.
const MAX_PATHS: usize = 100_000;
const MAX_NOTES: usize = 1000;
/// A call's changes within this time share one [`Author`].
const AUTHOR_SPAN: SignedDuration = SignedDuration::from_millis(50);

/// What a session's correlator tells its history.
#[derive(Debug)]
pub(crate) enum Event {
    /// A change happened, under this table.
    Write(Write, Arc<Table>, Timestamp),
    /// A call is about to begin.
    Call(CallId),
    /// Some changes have no record, or one with a doubtful path.
    Gap(Arc<Table>),
}

/// What must have its first copy before a wait is over.
#[derive(Clone)]
pub(crate) enum Needs {
    Nothing,
    Paths(Vec<BytePath>),
    Everything,
}

/// The error is why the store cannot be written.
pub(super) type Done = oneshot::Sender<Result<(), String>>;

pub(super) enum Request {
    /// `is_resumed`: an earlier daemon began the session.
    Join { author: Author, is_resumed: bool },
    /// Store all that has happened up to now.
    Settle(Needs, Done),
    /// The same, for a session that has ended.
    End(SessionKey, Done),
    /// This daemon follows the session no longer.
    Leave(SessionKey),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Note {
    pub session: SessionKey,
    /// None for a warning about all of the session, and empty for what no call accounts for.
    pub call: Option<CallId>,
    pub text: String,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub work: Queue,
    /// That of `work`.
    pub memory: Charge,
    /// Paths were dropped.
    pub overflowed: bool,
    /// inotify has something.
    pub has_events: bool,
    /// Who may have made a change that no record names.
    pub suspects: Vec<Author>,
    /// How often one was added.
    pub suspicions: u64,
    pub calls: Vec<(SessionKey, CallId)>,
    pub notes: HashSet<Note>,
    pub requests: Vec<Request>,
    /// The keeper takes no more of them.
    pub has_stopped: bool,
    /// The directories that the keeper has found to be left out.
    pub left_out: PathMap<()>,
    /// The authors of the latest change by each session.
    latest: Vec<Authors>,
    /// The left-out directory of the latest change in one, with its authors.
    latest_left_out: Option<(PathBuf, Authors)>,
}

/// An inbox, and the way to wake its keeper.
#[derive(Default)]
pub(super) struct Mailbox {
    pub inbox: Mutex<Inbox>,
    pub wake: Condvar,
}

/// The directories of a session that decide what its changes mean.
pub(super) struct Places {
    pub root: BytePath,
    /// What the worktrees of its repository share.
    pub git_dir: Option<PathBuf>,
}

impl Mailbox {
    pub(super) fn send(&self, request: Request) {
        lock(&self.inbox).requests.push(request);
        self.wake.notify_one();
    }
}

impl Inbox {
    pub(super) fn is_quiet(&self) -> bool {
        self.work.is_empty()
            && self.notes.is_empty()
            && self.suspects.is_empty()
            && !self.has_events
            && !self.overflowed
    }

    pub(super) fn take_event(&mut self, member: &Arc<Member>, places: &Places, event: Event) {
        match event {
            Event::Write(write, table, time) => {
                let until = time.saturating_add(AUTHOR_SPAN).unwrap_or(time);
                let author =
                    Author { member: member.clone(), call: write.call.clone(), table, until };
                let authors = self.share(author, time);
                self.take_write(&write, &authors, places);
            }
            Event::Call(call) if self.calls.len() < MAX_NOTES => {
                self.calls.push((member.key, call))
            }
            Event::Call(_) => {}
            Event::Gap(table) => {
                self.suspect(Author {
                    member: member.clone(),
                    call: None,
                    table,
                    until: Timestamp::MAX,
                });
            }
        }
    }

    pub(super) fn suspect(&mut self, author: Author) {
        self.suspects.retain(|other| other.member.key != author.member.key);
        self.suspects.push(author);
        self.suspicions += 1;
    }

    pub(super) fn forget(&mut self, session: SessionKey) {
        self.latest.retain(|authors| authors[0].member.key != session);
    }

    fn share(&mut self, author: Author, time: Timestamp) -> Authors {
        let is_it = |it: &&Authors| it[0].is_like(&author) && time <= it[0].until;
        self.latest.iter().find(is_it).cloned().unwrap_or_else(|| {
            self.forget(author.member.key);
            self.latest.push_mut([author].into()).clone()
        })
    }

    fn take_write(&mut self, write: &Write, authors: &Authors, places: &Places) {
        let Write { op, created, exchange, .. } = *write;
        let any = Work { authors: authors.clone(), forced: true, ..Work::default() };
        let Some(to) = &write.to else {
            let work = Work {
                recorded: u32::from(matches!(op, Op::Open | Op::Unlink | Op::Mkdir | Op::Rmdir)),
                created: created || matches!(op, Op::Link | Op::Symlink | Op::Mkdir | Op::Mknod),
                opened: op == Op::Open,
                deep: matches!(op, Op::Mkdir | Op::Rmdir),
                ..any.clone()
            };
            self.add_recorded(&write.path, work, places);
            // It may be written through its new name, which may be gone again when that is read.
            if let Some(existing) = write.target.as_ref().filter(|_| op == Op::Link)
                && self.left_out_above(existing, &places.root).is_none()
            {
                self.add_recorded(existing, any, places);
            }
            return;
        };
        if let Some(moved) = moved_ref(to, places) {
            self.note(&authors[0], format!("{moved}, which `undo` leaves as it is"));
        }
        let end = |recorded, moved_in| Work {
            recorded,
            moved_in,
            renamed: true,
            deep: true,
            ..any.clone()
        };
        self.add_recorded(&write.path, end(exchange.into(), false), places);
        self.add_recorded(to, end(1, is_only_copy(&write.path, &places.root)), places);
    }

    fn add_recorded(&mut self, path: &BytePath, work: Work, Places { root, .. }: &Places) {
        if path != root && !is_beneath(path.as_bytes(), root.as_bytes()) {
            return;
        }
        match self.left_out_above(path, root) {
            Some(dir) => self.note_left_out(dir, root, &work.authors),
            None if path.file_name().is_some_and(is_aside) => {}
            None => self.add(path, work),
        }
    }

    pub(super) fn add(&mut self, path: &Path, work: Work) {
        if let Some(earlier) = self.work.get_mut(path) {
            return earlier.add(work);
        }
        let bytes = size_of::<(PathBuf, Work)>() + path.as_os_str().len();
        if self.work.len() < MAX_PATHS && self.memory.add_within(bytes, Part::Half) {
            return self.work.at(path.into()).add(work);
        }
        self.overflowed = true;
        work.authors
            .iter()
            .for_each(|author| self.suspect(Author { call: None, ..author.clone() }));
    }

    /// The outermost directory above `path` that history does not enter.
    pub(super) fn left_out_above<'a>(&self, path: &'a Path, root: &Path) -> Option<&'a Path> {
        let is_left_out = |dir: &&Path| {
            let name = dir.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').next();
            let name = OsStr::from_bytes(name.unwrap_or_default());
            left_out::is_always(name) || is_aside(name) || self.left_out.contains_key(dir)
        };
        dirs_above(path)
            .filter(|dir| dir.as_os_str().len() > root.as_os_str().len())
            .find(is_left_out)
    }

    pub(super) fn note_left_out(&mut self, dir: &Path, root: &Path, authors: &Authors) {
        let is_repeat = |(last, by): &(PathBuf, Authors)| {
            last.as_os_str() == dir.as_os_str() && Arc::ptr_eq(by, authors)
        };
        let is_expected = |name: &OsStr| name == ".git" || name == "__pycache__" || is_aside(name);
        if self.latest_left_out.as_ref().is_some_and(is_repeat)
            || dir.file_name().is_some_and(is_expected)
        {
            return;
        }
        self.latest_left_out = Some((dir.into(), authors.clone()));
        let dir = BytePath::from(dir.strip_prefix(root).unwrap_or(dir));
        for author in authors.iter() {
            self.note(
                author,
                format!("files in {dir}/ changed too, and history leaves that directory out"),
            );
        }
    }

    fn note(&mut self, author: &Author, text: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.insert(Note {
                session: author.member.key,
                call: Some(author.call.clone().unwrap_or_default()),
                text,
            });
        }
    }

    /// Adds a note on the whole of a session, which its user is shown at the next call.
    pub(super) fn tell(&mut self, member: &Member, text: &str) {
        self.notes.insert(Note { session: member.key, call: None, text: text.into() });
        lock(&member.untold).push(text.into());
    }
}

/// Whether a file that was at `origin` is more than a tool's temporary file, and has no copy there.
fn is_only_copy(origin: &BytePath, root: &BytePath) -> bool {
    match origin.strip_prefix(root) {
        Ok(inside) => inside.ancestors().skip(1).any(|dir| dir.ends_with(".git")),
        Err(_) => {
            !["/tmp", "/var/tmp"].iter().any(|temp| origin.starts_with(temp))
                && !is_temporary(origin.as_bytes())
        }
    }
}

/// What it means that git has put a new file at `path`, if that moves a branch.
fn moved_ref(path: &Path, Places { root, git_dir }: &Places) -> Option<String> {
    let own = git_dir.as_ref().and_then(|dir| path.strip_prefix(dir).ok());
    let nested = || {
        let dir = path
            .ancestors()
            .take_while(|dir| dir.starts_with(root))
            .find(|dir| dir.ends_with(".git"));
        path.strip_prefix(dir?).ok()
    };
    let inside = own.or_else(nested)?;
    let branch = inside
        .ancestors()
        .find(|dir| dir.ends_with("refs/heads") && !dir.ends_with("logs/refs/heads"));
    if let Some(branch) = branch.and_then(|dir| inside.strip_prefix(dir).ok()) {
        Some(format!("the branch {} was moved too", BytePath::from(branch)))
    } else if inside.ends_with("reftable/tables.list") {
        Some("a branch or another ref was moved too".into())
    } else {
        let is_head =
            inside.ends_with("HEAD") && !inside.starts_with("refs") && !inside.starts_with("logs");
        is_head.then(|| "HEAD was moved to another branch or commit too".into())
    }
}
