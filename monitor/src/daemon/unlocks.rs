//! Unlocks for the sessions that start while they run.
//!
//! Root's are in a file that only root can write, since it may unlock with no daemon. A user's file
//! can be forged by that user's agent, so theirs are kept in memory, until the daemon stops. Both are
//! a [`StoredGrant`], and are checked alike.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;

use crate::policies::{GrantFile, HostPolicy, Scope, StoredGrant};
use crate::records::{Grant, GrantKind, Rules};
use crate::sys::{Account, BytePath, Instance, lock};

/// The most bytes that are kept for one user. The oldest unlocks make room.
const MAX_BYTES: usize = 16 << 10;

/// The unlocks that ordinary users have typed, each with its uid, newest first.
#[derive(Default)]
pub(crate) struct Unlocks(Mutex<Vec<(u32, StoredGrant)>>);

impl Unlocks {
    /// Keeps one that `uid` has just given.
    pub(crate) fn keep(&self, uid: u32, scope: &Scope, paths: Vec<BytePath>, lifetime: Duration) {
        let from = Timestamp::now();
        let until = from.checked_add(lifetime).unwrap_or(Timestamp::MAX);
        let grant = Grant { kind: GrantKind::Unlock, paths, until };
        let mut all = lock(&self.0);
        all.insert(
            0,
            (uid, StoredGrant { grant, from, by_user: true, scopes: vec![scope.clone()] }),
        );
        let (account, mut bytes) = (Account::of(uid), 0);
        all.retain(|(owner, unlock)| {
            let is_theirs = Account::of(*owner) == account;
            bytes += if is_theirs { size_in_memory(unlock) } else { 0 };
            !is_theirs || bytes <= MAX_BYTES
        });
    }

    /// Drops those of some users.
    pub(crate) fn forget(&self, whose: impl Fn(u32) -> bool) {
        lock(&self.0).retain(|&(uid, _)| !whose(uid));
    }

    /// The grants with which a session of `uid` starts.
    pub(crate) fn for_session(
        &self,
        instance: &Instance,
        host: &HostPolicy,
        uid: u32,
        rules: &Rules,
    ) -> Vec<Grant> {
        let now = Timestamp::now();
        let applies = |unlock: &StoredGrant| unlock.for_new_session(rules, now);
        let roots = GrantFile::root_unlocks(instance).running(now);
        let mut grants: Vec<_> = roots.iter().filter_map(applies).collect();
        let all = lock(&self.0);
        let theirs = all.iter().filter(|(owner, _)| *owner == uid && !host.only_root_unlocks());
        for grant in theirs.filter_map(|(_, unlock)| applies(unlock)) {
            if grants.iter().all(|known| known.paths != grant.paths) {
                grants.push(grant);
            }
        }
        grants
    }
}

fn size_in_memory(unlock: &StoredGrant) -> usize {
    let scopes = unlock.scopes.iter().map(|scope| match scope {
        Scope::Session(id) => id.len(),
        Scope::Directory(dir) => dir.as_bytes().len(),
        Scope::All => 0,
    });
    let globs = unlock.grant.paths.iter().map(|it| size_of::<BytePath>() + it.as_bytes().len());
    size_of::<StoredGrant>() + scopes.chain(globs).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_holds_bounded_memory_and_displaces_nobody() {
        let (unlocks, minute) = (Unlocks::default(), Duration::from_mins(1));
        unlocks.keep(1, &Scope::All, vec!["/p/a".into()], minute);
        for _ in 0..100 {
            unlocks.keep(
                2,
                &Scope::Directory("d".repeat(4000).as_str().into()),
                Vec::new(),
                minute,
            );
        }
        let owners: Vec<_> = lock(&unlocks.0).iter().map(|&(uid, _)| uid).collect();
        assert_eq!(owners, [2, 2, 2, 2, 1]);
    }
}
