//! Going back to the user who typed `sudo`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt as _;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use rustix::process::geteuid;

use crate::sys::Owner;

/// Where root looks for a program. The last is for NixOS.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// The user behind a `sudo`.
#[derive(Clone)]
pub(crate) struct Invoker {
    pub owner: Owner,
    account: Option<PasswdEntry>,
}

#[derive(Clone)]
struct PasswdEntry {
    name: OsString,
    gid: u32,
    home: OsString,
    shell: OsString,
}

impl Invoker {
    /// `None` unless this is root, by way of another user's `sudo`.
    pub(crate) fn find() -> Result<Option<Self>> {
        if !geteuid().is_root() {
            return Ok(None);
        }
        let Some(uid @ 1..) = id_variable("SUDO_UID")? else { return Ok(None) };
        let account = account(uid);
        let gid = id_variable("SUDO_GID")?.or(account.as_ref().map(|account| account.gid));
        let gid = gid.with_context(|| format!("uid {uid} has no account: set SUDO_GID"))?;
        let groups = account.as_ref().and_then(|account| groups(&account.name));
        let groups = groups.unwrap_or_else(|| vec![gid]);
        Ok(Some(Self { owner: Owner { uid, gid, groups }, account }))
    }

    /// Undoes what `sudo` did to the environment.
    ///
    /// # Safety
    ///
    /// The process must have one thread.
    pub(crate) unsafe fn restore_environment(&self) {
        // A HOME that is not root's was kept or set on purpose.
        let roots = |root: PasswdEntry| env::var_os("HOME").is_none_or(|home| home == root.home);
        let mut variables = Vec::new();
        if let Some(PasswdEntry { name, home, shell, .. }) = &self.account {
            variables.extend([("USER", name), ("LOGNAME", name), ("SHELL", shell)]);
            variables.extend(account(0).is_none_or(roots).then_some(("HOME", home)));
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
    pub(crate) fn become_them(&self) -> Result<()> {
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

fn account(uid: u32) -> Option<PasswdEntry> {
    let entry = ask("getent", &["passwd".as_ref(), uid.to_string().as_ref()])?;
    let fields = entry.as_bytes().split(|&byte| byte == b':').map(OsStr::from_bytes);
    let [name, _, _, gid, .., home, shell] = fields.collect::<Vec<_>>()[..] else { return None };
    let gid = gid.to_str()?.parse().ok()?;
    Some(PasswdEntry { name: name.into(), gid, home: home.into(), shell: shell.into() })
}

fn groups(user: &OsStr) -> Option<Vec<u32>> {
    let list = ask("id", &["-G".as_ref(), "--".as_ref(), user])?;
    list.to_str()?.split(' ').map(|gid| gid.parse().ok()).collect()
}

/// The answer of one of the system's programs. They can reach directory services such as LDAP,
/// whose modules a statically linked program cannot load.
fn ask(program: &str, arguments: &[&OsStr]) -> Option<OsString> {
    let mut command = Command::new(program);
    let output = command.args(arguments).env_clear().env("PATH", SYSTEM_PATH).output().ok()?;
    output.status.success().then(|| OsStr::from_bytes(output.stdout.trim_ascii_end()).into())
}
