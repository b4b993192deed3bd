//! Acting with a user's rights instead of the daemon's.

use std::cell::RefCell;
use std::io;

use rustix::process::{Gid, getegid, geteuid, getgroups};
use rustix::thread::set_thread_groups;
use serde::{Deserialize, Serialize};

/// `setfsuid` and `setfsgid` report no error. Given this they change nothing, and return the id in force.
const NO_ID: u32 = u32::MAX;

thread_local! {
    /// The owner whose groups this thread has for good.
    static SERVED: RefCell<Option<Owner>> = const { RefCell::new(None) };
}

/// The credentials of a session's owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
}

impl Owner {
    /// The effective credentials of this thread.
    pub(crate) fn current() -> io::Result<Self> {
        Ok(Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
            groups: getgroups()?.into_iter().map(Gid::as_raw).collect(),
        })
    }

    /// Runs `work` on this thread with the owner's rights over files.
    ///
    /// The kernel drops the capabilities that override file permissions while the filesystem user
    /// is not root. A process that `work` starts is still root: give it the owner's ids as well.
    pub(crate) fn with_rights<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        if SERVED.with_borrow(|served| served.as_ref() == Some(self)) {
            let _restore = FileUser(set_file_user(self.uid)?);
            return Ok(work());
        }
        if self.uid == geteuid().as_raw() {
            return Ok(work());
        }
        let _restore = OwnCredentials(Self::current()?);
        self.assume()?;
        Ok(work())
    }

    /// Gives this thread the owner's groups for good, which makes [`Self::with_rights`] five times
    /// faster on it. It is for a thread that serves nobody else.
    pub(crate) fn dedicate_thread(&self) -> io::Result<()> {
        let own = Self::current()?;
        if self.uid != own.uid {
            Self { uid: own.uid, ..self.clone() }.assume()?;
            SERVED.set(Some(self.clone()));
        }
        Ok(())
    }

    fn assume(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        set_thread_groups(&groups)?;
        // SAFETY: these take plain integers, and change only this thread's credentials.
        let gid = unsafe {
            libc::setfsgid(self.gid);
            libc::setfsgid(NO_ID)
        };
        if gid.cast_unsigned() != self.gid {
            return Err(cannot_act_as(self.uid));
        }
        set_file_user(self.uid).map(drop)
    }
}

/// Returns the filesystem user that this thread had before.
fn set_file_user(uid: u32) -> io::Result<u32> {
    // SAFETY: these take plain integers, and change only this thread's credentials.
    let (before, now) = unsafe { (libc::setfsuid(uid), libc::setfsuid(NO_ID)) };
    if now.cast_unsigned() == uid { Ok(before.cast_unsigned()) } else { Err(cannot_act_as(uid)) }
}

fn cannot_act_as(uid: u32) -> io::Error {
    let message = format!("cannot act as uid {uid}: that needs CAP_SETUID and CAP_SETGID");
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

/// Takes the thread's own credentials back, also when the work panics.
struct OwnCredentials(Owner);

impl Drop for OwnCredentials {
    fn drop(&mut self) {
        if let Err(error) = self.0.assume() {
            tracing::error!(%error, "cannot take the daemon's own credentials back");
        }
    }
}

/// The filesystem user that a thread had, and takes back.
struct FileUser(u32);

impl Drop for FileUser {
    fn drop(&mut self) {
        if let Err(error) = set_file_user(self.0) {
            tracing::error!(%error, "cannot take the daemon's own credentials back");
        }
    }
}
