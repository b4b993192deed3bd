//! Acting with a user's rights instead of the daemon's.

use std::cell::RefCell;
use std::io;

use rustix::process::{Gid, getegid, geteuid, getgroups};
use rustix::thread::set_thread_groups;
use serde::{Deserialize, Serialize};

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
            let _restore = FileUser::set(self.uid)?;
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
        // SAFETY: these calls take plain integers and change only this thread's credentials. They
        // report no error, but return the id in force before: so each is made twice.
        let (gid, uid) = unsafe {
            libc::setfsgid(self.gid);
            libc::setfsuid(self.uid);
            (libc::setfsgid(self.gid), libc::setfsuid(self.uid))
        };
        if (uid.cast_unsigned(), gid.cast_unsigned()) == (self.uid, self.gid) {
            Ok(())
        } else {
            Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                format!("cannot act as uid {}: that needs CAP_SETUID and CAP_SETGID", self.uid),
            ))
        }
    }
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

impl FileUser {
    fn set(uid: u32) -> io::Result<Self> {
        // SAFETY: these take plain integers, and change only this thread's credentials. An id that
        // is not valid changes nothing, and the call returns the one in force.
        let (before, now) = unsafe { (libc::setfsuid(uid), libc::setfsuid(u32::MAX)) };
        let before = Self(before.cast_unsigned());
        (now.cast_unsigned() == uid).then_some(before).ok_or(io::ErrorKind::PermissionDenied.into())
    }
}

impl Drop for FileUser {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { libc::setfsuid(self.0) };
    }
}
