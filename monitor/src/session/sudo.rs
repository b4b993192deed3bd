//! Going back to the user who typed `sudo`.

use std::env;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt as _;

use anyhow::{Context as _, Result, ensure};
use rustix::process::geteuid;

use crate::owner::Owner;

/// The user behind a `sudo`.
pub struct Invoker {
    /// Their credentials.
    pub owner: Owner,
    account: Option<Account>,
}

struct Account {
    name: CString,
    gid: u32,
    home: OsString,
    shell: OsString,
}

impl Invoker {
    /// `None` unless this is root, by way of another user's `sudo`.
    pub fn find() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid @ 1..) = id_variable("SUDO_UID")? else { return Ok(None) };
        let account = account(uid);
        let gid = id_variable("SUDO_GID")?.or(account.as_ref().map(|account| account.gid));
        let gid = gid.with_context(|| format!("uid {uid} has no account: set SUDO_GID"))?;
        let groups =
            account.as_ref().map_or_else(|| vec![gid], |account| groups(&account.name, gid));
        Ok(Some(Self { owner: Owner { uid, gid, groups }, account }))
    }

    /// Undoes what `sudo` did to the environment.
    ///
    /// # Safety
    ///
    /// The process must have one thread.
    pub unsafe fn restore_environment(&self) {
        // A HOME that is not root's was kept or set on purpose.
        let roots = |root: Account| env::var_os("HOME").is_none_or(|home| home == root.home);
        let mut variables = Vec::new();
        if let Some(Account { name, home, shell, .. }) = &self.account {
            let name = OsStr::from_bytes(name.to_bytes());
            variables.extend([("USER", name), ("LOGNAME", name), ("SHELL", shell)]);
            variables.extend(account(0).is_none_or(roots).then_some(("HOME", &**home)));
        }
        // SAFETY: the caller vouches that no other thread reads the environment.
        unsafe {
            variables.into_iter().for_each(|(name, value)| env::set_var(name, value));
            ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_HOME", "SUDO_COMMAND"]
                .into_iter()
                .for_each(|name| env::remove_var(name));
        }
    }

    /// Gives up root for good.
    pub fn become_them(&self) -> Result<()> {
        let Owner { uid, gid, ref groups } = self.owner;
        // SAFETY: `groups` holds as many ids as is said; the other arguments are plain integers.
        let dropped = unsafe {
            libc::setgroups(groups.len(), groups.as_ptr()) == 0
                && libc::setresgid(gid, gid, gid) == 0
                && libc::setresuid(uid, uid, uid) == 0
        };
        ensure!(dropped, "cannot become uid {uid}: {}", std::io::Error::last_os_error());
        Ok(())
    }
}

fn id_variable(name: &str) -> Result<Option<u32>> {
    let parse = |value: OsString| value.to_str()?.parse().ok().filter(|&id| id != u32::MAX);
    let parse = |value| parse(value).with_context(|| format!("{name} is not an id: unset it"));
    env::var_os(name).map(parse).transpose()
}

fn account(uid: u32) -> Option<Account> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut text = vec![0; 64 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: each pointer is to live memory of the size that the call expects. On success `found`
    // points to `entry`, whose strings end in NUL and lie in `text`; they are copied at once.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &raw mut found);
        let entry = found.as_ref()?;
        let path = |text| OsStr::from_bytes(CStr::from_ptr(text).to_bytes()).to_owned();
        let name = CStr::from_ptr(entry.pw_name).to_owned();
        Some(Account {
            name,
            gid: entry.pw_gid,
            home: path(entry.pw_dir),
            shell: path(entry.pw_shell),
        })
    }
}

fn groups(user: &CStr, gid: u32) -> Vec<u32> {
    let mut count = 1 << 16;
    let mut groups = vec![gid; 1 << 16];
    // SAFETY: `groups` has room for `count` ids, which is the most that Linux allows.
    unsafe { libc::getgrouplist(user.as_ptr(), gid, groups.as_mut_ptr(), &raw mut count) };
    groups.truncate(count.try_into().unwrap_or(1));
    groups
}
