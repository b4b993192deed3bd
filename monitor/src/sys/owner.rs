//! Acting with a user's rights instead of the daemon's.

use std::io;

use rustix::process::{Gid, getegid, geteuid, getgroups};
use rustix::thread::set_thread_groups;
use serde::{Deserialize, Serialize};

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
        if self.uid == geteuid().as_raw() {
            return Ok(work());
        }
        let _restore = OwnCredentials(Self::current()?);
        self.assume()?;
        Ok(work())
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
