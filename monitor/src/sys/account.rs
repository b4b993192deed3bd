//! Which user answers for a uid.
//!
//! A user can run processes under each of the subordinate uids that `/etc/subuid` gives them. So
//! every limit is for an account: the user together with those.

use std::ffi::{CStr, CString};
use std::fs::DirBuilder;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{fs, ptr};

use super::{BytePath, lock, text};

const SUBORDINATE_UIDS: &str = "/etc/subuid";
/// How many of one user's subordinate uids can have sessions and files of their own.
pub(crate) const MAX_SUBORDINATES: usize = 32;

/// The uid of the user who answers for some uid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Account(pub u32);

/// A user's name or uid, and their subordinate uids.
type Delegation = (String, Range<u32>);

impl Account {
    pub(crate) fn of(uid: u32) -> Self {
        type Stamp = Option<(u64, i64, i64)>;
        static KNOWN: Mutex<(Stamp, Vec<Delegation>)> = Mutex::new((None, Vec::new()));
        let stamp = fs::metadata(SUBORDINATE_UIDS).ok();
        let stamp = stamp.map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        let mut known = lock(&KNOWN);
        if known.0 != stamp {
            *known = (stamp, parse(&text::read(SUBORDINATE_UIDS.as_ref()).unwrap_or_default()));
        }
        let Some((owner, range)) = known.1.iter_mut().find(|(_, range)| range.contains(&uid))
        else {
            return Self(uid);
        };
        // The uids of a user who is known only to a directory service still count together.
        let found = owner.parse().ok().or_else(|| uid_of(owner)).unwrap_or(range.start);
        *owner = found.to_string();
        Self(found)
    }

    /// Notes that `uid` may have files in the daemon's `state` directory. False if too many of the
    /// account's subordinate uids have, since each one's files have a fixed cost.
    pub(crate) fn admit(self, state: &Path, uid: u32) -> bool {
        let dir = self.list(state);
        let entry = dir.join(uid.to_string());
        if uid == self.0 || entry.exists() {
            return true;
        }
        let has_room = self.uids(state).len() <= MAX_SUBORDINATES;
        if has_room {
            // On a full disk it will have no other files either.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
            let _ = made.and_then(|()| fs::write(entry, ""));
        }
        has_room
    }

    /// The user's own uid, and the others that were admitted.
    pub(crate) fn uids(self, state: &Path) -> Vec<u32> {
        let entries = fs::read_dir(self.list(state)).into_iter().flatten().flatten();
        let others = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        [self.0].into_iter().chain(others).collect()
    }

    fn list(self, state: &Path) -> PathBuf {
        state.join(format!("subordinates-v1/{}", self.0))
    }
}

fn parse(text: &str) -> Vec<Delegation> {
    let delegation = |line: &str| {
        let mut fields = line.trim().split(':');
        let (owner, first) = (fields.next()?, fields.next()?.parse::<u32>().ok()?);
        Some((owner.to_owned(), first..first.saturating_add(fields.next()?.parse().ok()?)))
    };
    text.lines().filter(|line| !line.starts_with('#')).filter_map(delegation).collect()
}

fn uid_of(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: `look_up` passes on pointers that are valid for the call.
    let find = |entry, buffer, size, found| unsafe {
        libc::getpwnam_r(name.as_ptr(), entry, buffer, size, found)
    };
    look_up(find).map(|user| user.uid)
}

/// An entry of the user database.
pub(crate) struct User {
    pub name: String,
    pub uid: u32,
    pub home: BytePath,
}

impl User {
    pub(crate) fn of(uid: u32) -> Option<Self> {
        // SAFETY: as above.
        look_up(|entry, buffer, size, found| unsafe {
            libc::getpwuid_r(uid, entry, buffer, size, found)
        })
    }
}

/// What one of the `getpw*_r` functions finds.
fn look_up(
    find: impl FnOnce(*mut libc::passwd, *mut libc::c_char, usize, *mut *mut libc::passwd) -> i32,
) -> Option<User> {
    let (mut entry, mut buffer, mut found) = (MaybeUninit::uninit(), [0; 4096], ptr::null_mut());
    find(entry.as_mut_ptr(), buffer.as_mut_ptr(), buffer.len(), &raw mut found);
    // SAFETY: `found` is null or points to `entry`, which is then filled in with strings in `buffer`.
    let (uid, [name, home]) = unsafe {
        found.as_ref().map(|it| (it.pw_uid, [it.pw_name, it.pw_dir].map(|it| CStr::from_ptr(it))))
    }?;
    Some(User { name: name.to_string_lossy().into(), uid, home: home.to_bytes().into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_read_and_broken_lines_skipped() {
        let text = "alice:100000:65536\r\n# bob:1:2\n1001:4294967290:100\nbroken\ncarol:x:1\n";
        let expected =
            [("alice".to_owned(), 100_000..165_536), ("1001".to_owned(), 4_294_967_290..u32::MAX)];
        assert_eq!(parse(text), expected);
    }

    #[test]
    fn names_and_uids_are_looked_up() {
        assert_eq!((uid_of("root"), uid_of("no such user")), (Some(0), None));
        assert_eq!(User::of(0).unwrap().name, "root");
        assert!(User::of(u32::MAX - 7).is_none());
    }
}
