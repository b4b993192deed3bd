//! Unlocks for the sessions that start while they run.
//!
//! Root's are in a file that only root can write, since it may unlock with no daemon. A user's file
//! can be forged by that user's agent, so theirs are kept here, until the daemon stops.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;

use super::daemon::Daemon;
use super::lock;
use super::protocol::Scope;
use crate::gate::grants::Kept;
use crate::policy::Rules;
use crate::record::{Grant, GrantKind, Name};

/// The most bytes that are kept for one user. The oldest unlocks make room.
const MAX_BYTES: usize = 16 << 10;

struct Unlock {
    uid: u32,
    scope: Scope,
    paths: Vec<Name>,
    from: Timestamp,
    lifetime: Duration,
}

impl Unlock {
    fn bytes(&self) -> usize {
        let scope = match &self.scope {
            Scope::Session(id) => id.len(),
            Scope::Directory(dir) => dir.as_bytes().len(),
            Scope::All => 0,
        };
        let globs = self.paths.iter().map(|path| size_of::<Name>() + path.as_bytes().len());
        size_of::<Self>() + scope + globs.sum::<usize>()
    }
}

/// The unlocks that ordinary users have typed, newest first.
#[derive(Default)]
pub struct Unlocks(Mutex<Vec<Unlock>>);

impl Unlocks {
    /// Keeps one that `uid` has just given.
    pub fn keep(&self, uid: u32, scope: &Scope, paths: Vec<Name>, lifetime: Duration) {
        let mut all = lock(&self.0);
        all.insert(
            0,
            Unlock { uid, scope: scope.clone(), paths, from: Timestamp::now(), lifetime },
        );
        let mut bytes = 0;
        all.retain(|unlock| {
            bytes += if unlock.uid == uid { unlock.bytes() } else { 0 };
            unlock.uid != uid || bytes <= MAX_BYTES
        });
    }

    /// Drops those of some users.
    pub fn forget(&self, whose: impl Fn(u32) -> bool) {
        lock(&self.0).retain(|unlock| !whose(unlock.uid));
    }

    /// The grants with which a session of `uid` starts.
    pub fn for_session(&self, daemon: &Daemon, uid: u32, rules: &Rules) -> Vec<Grant> {
        let mut grants = Kept::for_session(&daemon.feed.instance, &rules.root).live(rules);
        let (all, now) = (lock(&self.0), Timestamp::now());
        let theirs = all.iter().filter(|unlock| {
            unlock.uid == uid
                && unlock.scope.covers(None, &rules.root)
                && !daemon.host().unlock_root_only
        });
        for Unlock { paths, from, lifetime, .. } in theirs {
            let grant = rules.grant(GrantKind::Unlock, paths, *lifetime, true, *from).ok();
            let is_new = grants.iter().all(|known| known.paths != *paths);
            grants.extend(grant.filter(|grant| is_new && grant.until > now));
        }
        grants
    }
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
        let owners: Vec<_> = lock(&unlocks.0).iter().map(|unlock| unlock.uid).collect();
        assert_eq!(owners, [2, 2, 2, 2, 1]);
    }
}
