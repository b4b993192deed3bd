//! Acting with a user's rights instead of the daemon's.

use std::cell::RefCell;
use std::io;

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_no_new_privs,
    set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};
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

    /// Runs `work` on this thread with the owner's effective ids, and so with no capability.
    ///
    /// The real user stays, or the owner could signal the daemon. So a process that `work` starts
    /// must be given the owner's ids as well. The thread can still look into `/proc/self`: work that
    /// follows the owner's links belongs in a process of its own, under [`Self::become_for_good`].
    pub(crate) fn with_rights<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let own = geteuid().as_raw();
        if self.uid == own {
            return Ok(work());
        }
        let is_served = SERVED.with_borrow(|served| served.as_ref() == Some(self));
        let _restore = OwnCredentials(own, (!is_served).then(Self::current).transpose()?);
        if !is_served {
            self.set_groups()?;
        }
        set_user(self.uid)?;
        Ok(work())
    }

    /// Gives this process, which must have one thread, all the ids of the owner and no capability.
    pub(crate) fn become_for_good(&self) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        self.set_groups()?;
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        if !uid.is_root() {
            let none = CapabilitySet::empty();
            set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
        }
        Ok(set_no_new_privs(true)?)
    }

    /// Gives this thread the owner's groups for good, which makes [`Self::with_rights`] five times
    /// faster on it. It is for a thread that serves nobody else.
    pub(crate) fn dedicate_thread(&self) -> io::Result<()> {
        if self.uid != geteuid().as_raw() {
            self.set_groups()?;
            SERVED.set(Some(self.clone()));
        }
        Ok(())
    }

    fn set_groups(&self) -> io::Result<()> {
        let groups: Vec<_> = self.groups.iter().copied().map(Gid::from_raw).collect();
        set_thread_groups(&groups)
            .and_then(|()| set_thread_res_gid(None, Gid::from_raw(self.gid), None))
            .map_err(|_| cannot_act_as(self.uid))
    }
}

/// The kernel clears the effective capabilities as the effective user leaves root, and brings them back
/// as it returns.
fn set_user(uid: u32) -> io::Result<()> {
    set_thread_res_uid(None, Uid::from_raw(uid), None).map_err(|_| cannot_act_as(uid))
}

fn cannot_act_as(uid: u32) -> io::Error {
    let message = format!("cannot act as uid {uid}: that needs CAP_SETUID and CAP_SETGID");
    io::Error::new(io::ErrorKind::PermissionDenied, message)
}

/// Takes the thread's own user back, and any groups, also when the work panics.
struct OwnCredentials(u32, Option<Owner>);

impl Drop for OwnCredentials {
    fn drop(&mut self) {
        let groups = || self.1.iter().try_for_each(Owner::set_groups);
        if let Err(error) = set_user(self.0).and_then(|()| groups()) {
            tracing::error!(%error, "cannot take the daemon's own credentials back");
        }
    }
}

/// Lets `read`, inside [`Owner::with_rights`], look at a process that has shut its user out of
/// `/proc/PID`. It must open no path of the user's choosing.
pub(crate) fn with_ptrace<T>(read: impl FnOnce() -> T) -> T {
    struct Restore(CapabilitySets);
    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = set_capabilities(None, self.0);
        }
    }
    let _restore = capabilities(None).ok().and_then(|before| {
        let effective = before.effective | CapabilitySet::SYS_PTRACE;
        set_capabilities(None, CapabilitySets { effective, ..before })
            .ok()
            .map(|()| Restore(before))
    });
    read()
}
