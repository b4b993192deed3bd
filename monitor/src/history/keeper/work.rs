//! What is known of a path that has to be read again: who changed it, and how.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::files::Members;
use crate::history::store::SessionKey;
use crate::policies::Table;
use crate::records::{CallId, SessionId};
use crate::sys::PathMap;

/// The most authors that are told apart for one reading of a path.
const MAX_AUTHORS: usize = 16;

/// A running session of the project.
pub(super) struct Member {
    pub key: SessionKey,
    pub name: SessionId,
    pub processes: Members,
    /// The notes that its user has not been shown.
    pub untold: Mutex<Vec<String>>,
}

/// Who the record says changed a path.
#[derive(Clone)]
pub(super) struct Author {
    pub member: Arc<Member>,
    pub call: Option<CallId>,
    /// The rules and grants that were in force.
    pub table: Arc<Table>,
    /// None of its changes is later than this.
    pub until: Timestamp,
}

/// Oldest first. Paths with the same authors share the list.
pub(super) type Authors = Arc<[Author]>;

/// How far the index can say what was at a path before.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Before {
    #[default]
    Indexed,
    /// A row is right, but the lack of one shows nothing.
    IndexedIfThere,
    Unknown,
}

#[derive(Clone, Default)]
pub(super) struct Work {
    /// Empty if no record names the path.
    pub authors: Authors,
    pub before: Before,
    /// The completed changes that the records account for, as inotify would count them.
    pub recorded: u32,
    /// Those that inotify has counted.
    pub seen: u32,
    /// How many readings of it were dropped, since it changed meanwhile.
    pub tries: u8,
    /// The first recorded change made it.
    pub created: bool,
    /// A session opened it for writing.
    pub opened: bool,
    /// A session renamed it, or something above it, so all beneath it has these authors too.
    pub renamed: bool,
    /// That brought it from a place that history does not follow.
    pub moved_in: bool,
    /// Everything beneath it may have changed.
    pub deep: bool,
    /// Its contents are read even if its metadata is the same.
    pub forced: bool,
    /// It is part of the first copy.
    pub is_first: bool,
}

/// A directory comes just before everything beneath it.
pub(super) type Queue = PathMap<Work>;

impl Author {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        (self.member.key, &self.call) == (other.member.key, &other.call)
            && Arc::ptr_eq(&self.table, &other.table)
    }
}

impl Work {
    pub(super) fn is_recorded(&self) -> bool {
        !self.authors.is_empty()
    }

    /// Whether a session has made the path, and may have removed it again. A listing can miss a name that is
    /// changing, so one that was put back for that is not taken for such.
    pub(super) fn may_be_short_lived(&self) -> bool {
        self.created && self.recorded > 1 && self.tries == 0
    }

    /// Adds what happened afterwards.
    pub(super) fn add(&mut self, later: Self) {
        if !self.is_recorded() {
            (self.authors, self.created) = (later.authors, later.created);
        } else if !later.authors.is_empty() && !Arc::ptr_eq(&self.authors, &later.authors) {
            self.authors = joined(&self.authors, &later.authors);
        }
        self.before = self.before.max(later.before);
        self.recorded = self.recorded.saturating_add(later.recorded);
        self.seen = self.seen.saturating_add(later.seen);
        self.tries = self.tries.max(later.tries);
        self.opened |= later.opened;
        self.renamed |= later.renamed;
        self.moved_in |= later.moved_in;
        self.deep |= later.deep;
        self.forced |= later.forced;
        self.is_first |= later.is_first;
    }

    /// Adds what happened before.
    pub(super) fn add_earlier(&mut self, earlier: Self) {
        let later = std::mem::replace(self, earlier);
        self.add(later);
    }
}

fn joined(earlier: &[Author], later: &[Author]) -> Authors {
    let mut all = earlier.to_vec();
    for author in later {
        let last = all.iter_mut().rev().find(|it| it.member.key == author.member.key);
        match last.filter(|last| last.is_like(author)) {
            Some(last) => last.until = last.until.max(author.until),
            None => {
                all.truncate(MAX_AUTHORS - 1);
                all.push(author.clone());
            }
        }
    }
    all.into()
}
