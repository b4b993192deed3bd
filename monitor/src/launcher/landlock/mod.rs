//! The Landlock fence, for machines where no eBPF program refuses every change.

mod home_file;
mod placeholders;
mod sandboxes;
mod tidier;

use std::borrow::Cow;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use anyhow::Context as _;
use landlock::{
    ABI, AccessFs, PathBeneath, Ruleset, RulesetAttr as _, RulesetCreated, RulesetCreatedAttr as _,
    Scope,
};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::clients::{self, HomeFile, OpenUserDir};
use crate::launcher::signals::Signals;
use crate::policies::{UserDirs, Writable};
use crate::records::Rules;
use crate::sys::path::remembering_missing;
use crate::sys::tree_order;
use home_file::HomeFileSync;
use placeholders::{Placeholders, locate};
use tidier::Tidier;

/// The last version that added a right over writes. Later ones restrict ioctls and connecting to
/// sockets, which change no file. An older kernel enforces the rights that it has.
const WRITES: ABI = ABI::V3;

/// A ruleset that is built and not yet in force. Dropping it tidies up the empty directories it made.
pub(crate) struct Fence {
    ruleset: OwnedFd,
    notes: Vec<String>,
    // Dropped in this order: the syncing uses what the placeholders remove.
    home_files: Vec<HomeFileSync>,
    placeholders: Placeholders,
    tidier: Option<Tidier>,
}

impl Fence {
    /// Called by `run` as the owner, before it forks. `opened` is open beside the rules. `command` tells which
    /// client is about to start. A `nested` one leaves the clients' files as the session around it
    /// has prepared them, since that lets only a client change them. Fails with the cause where
    /// there is no Landlock.
    pub(crate) fn prepare(
        rules: &Rules,
        opened: Vec<Writable>,
        user_dirs: &UserDirs,
        command: &[OsString],
        nested: bool,
    ) -> anyhow::Result<Self> {
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_write(WRITES))?;
        // Only root could signal the daemon. Anyone else keeps the right to end, say, a server
        // that an earlier session left running.
        if rustix::process::geteuid().is_root() {
            ruleset = ruleset.scope(Scope::Signal)?;
        }
        let mut ruleset = ruleset.create()?;

        let home = user_dirs.home.as_deref();
        let mut writable = remembering_missing(|| writable(rules, user_dirs, command));
        writable.extend(opened);
        let mut placeholders = Placeholders::hold(home);
        let mut notes = sandboxes::notes(user_dirs.cwd.as_ref().unwrap_or(&rules.root), command);
        let mut made = Cow::Borrowed(rules);
        let mut home_files = Vec::new();
        if nested {
            made.to_mut().allowances.clear();
            let open = made.writable();
            writable.iter_mut().for_each(|it| it.create &= open.contains(it));
        } else {
            home_files = sync_home_files(home, &writable, command, &mut placeholders, &mut notes);
        }
        for file in made.files_to_create() {
            placeholders.directory(file.parent().unwrap_or(&file));
            // Where the owner cannot make it, neither could the session.
            let _ = placeholders.file(&file, b"");
        }
        notes.extend(rules.opened_whole().map(|dir| {
            format!("Landlock has no wildcards: other changes in {dir} are detected, not prevented")
        }));
        for it in &writable {
            if it.create {
                placeholders.directory(&it.path);
            }
            // What is missing, or hidden from the owner, cannot be opened to the session.
            if let Ok(handle) = locate(&it.path) {
                allow(&mut ruleset, handle).with_context(|| format!("cannot allow {}", it.path))?;
            }
        }
        let links = rules.links_to_clients();
        for link in links.filter(|link| sandboxes::mentions(command, &[link.base_name()])) {
            if let Some(Ok(dir)) = link.parent().map(locate) {
                let relink = AccessFs::MakeSym | AccessFs::RemoveFile;
                (&mut ruleset).add_rule(PathBeneath::new(dir, relink))?;
            }
        }
        // `/dev/stdout` opens the file anew, and it may have no name left.
        for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
            if rustix::fs::fcntl_getfl(output).is_ok_and(|it| it.intersects(OFlags::RWMODE)) {
                // Landlock takes no rule for a pipe or socket, and needs none.
                let _ = allow(&mut ruleset, output);
            }
        }
        placeholders.seal();
        let ruleset = Option::<OwnedFd>::from(ruleset).with_context(why_missing)?;
        Ok(Self { ruleset, notes, home_files, placeholders, tidier: None })
    }

    /// The ruleset. The child sets `no_new_privs` and passes it to `landlock_restrict_self`.
    pub(crate) fn ruleset(&self) -> BorrowedFd<'_> {
        self.ruleset.as_fd()
    }

    /// Starts the process that tidies up after `command` if this one does not. Call it with one thread.
    pub(crate) fn start_tidier(&mut self, command: u32, signals: &Signals) -> io::Result<()> {
        self.tidier = Some(Tidier::start(&mut self.placeholders, command, signals)?);
        Ok(())
    }

    /// The command is now in a session's cgroup, so the placeholders stay until that is empty.
    pub(crate) fn follow_cgroup(&mut self) {
        self.tidier.iter_mut().for_each(Tidier::follow_cgroup);
    }

    /// Starts the threads that keep clients' files in the home directory writable. Call it after
    /// the last fork, with signals blocked.
    pub(crate) fn start_home_file_sync(&mut self) -> io::Result<()> {
        self.home_files.iter_mut().try_for_each(HomeFileSync::start)
    }

    /// What the user must be told before the command starts, a line each.
    pub(crate) fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// What the policy allows, and the whole directory of a client that makes locks and temporary
/// files at its top. The sensor still holds changes there to the policy.
fn writable(rules: &Rules, user_dirs: &UserDirs, command: &[OsString]) -> Vec<Writable> {
    let mut all = rules.writable();
    let whole = clients::all().filter(|adapter| match adapter.landlock.open_user_dir {
        OpenUserDir::Never => false,
        OpenUserDir::WhenNamed => sandboxes::mentions(command, adapter.landlock.names),
        OpenUserDir::Always => true,
    });
    for dir in whole.filter_map(|adapter| user_dirs.client_dir(&adapter.paths)) {
        let dir = fs::canonicalize(&dir).unwrap_or(dir);
        let holds_home = user_dirs.home.as_ref().is_some_and(|home| home.starts_with(&dir));
        if !holds_home && all.iter().any(|it| it.path.starts_with(&dir)) {
            all.push(Writable { path: dir.into(), create: true });
        }
    }
    // What lies in an open directory needs no rule and no placeholder.
    all.sort_by(|a, b| tree_order(&a.path, &b.path).then(b.create.cmp(&a.create)));
    all.dedup_by(|it, above| {
        it.path.starts_with(&above.path) && (above.create || above.path.is_dir())
    });
    all
}

/// Prepares each client's file in the home directory, where the policy allows it.
fn sync_home_files(
    home: Option<&Path>,
    writable: &[Writable],
    command: &[OsString],
    placeholders: &mut Placeholders,
    notes: &mut Vec<String>,
) -> Vec<HomeFileSync> {
    let Some(home) = home.and_then(|home| fs::canonicalize(home).ok()) else { return Vec::new() };
    let mut synced = Vec::new();
    for adapter in clients::all() {
        let Some(HomeFile { name, how_to_move }) = adapter.landlock.home_file else { continue };
        let path = home.join(name);
        // A link into someone's dotfiles is theirs to manage.
        if path.is_symlink() || !writable.iter().any(|it| *it.path == *path) {
            continue;
        }
        let warning = format!("{} may be unable to save ~/{name}", adapter.title);
        match HomeFileSync::new(&path, warning.clone(), placeholders) {
            Ok(sync) => synced.push(sync),
            Err(error) if sandboxes::mentions(command, adapter.landlock.names) => {
                notes.push(format!("{warning} behind Landlock ({error}): {how_to_move}"));
            }
            Err(_) => {}
        }
    }
    synced
}

fn allow(ruleset: &mut RulesetCreated, handle: impl AsFd) -> anyhow::Result<()> {
    let mut access = AccessFs::from_write(WRITES);
    if !FileType::from_raw_mode(rustix::fs::fstat(&handle)?.st_mode).is_dir() {
        access &= AccessFs::from_file(WRITES);
    }
    ruleset.add_rule(PathBeneath::new(handle, access))?;
    Ok(())
}

/// Whether the kernel lacks Landlock, or has not turned it on.
pub(crate) fn is_absent() -> bool {
    matches!(probe(), Some(Errno::NOSYS | Errno::OPNOTSUPP))
}

/// The error with which the kernel answers a question for Landlock's version.
fn probe() -> Option<Errno> {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag, the call reads no memory and makes nothing.
    let version = unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0_usize,
            0_usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    };
    Errno::from_io_error(&io::Error::last_os_error()).filter(|_| version < 0)
}

fn why_missing() -> &'static str {
    match probe() {
        Some(Errno::OPNOTSUPP) => {
            "Landlock is not active (add `landlock` to the `lsm=` boot parameter)"
        }
        Some(Errno::NOSYS) => "this kernel, or the container around agentwatch, has no Landlock",
        _ => "Landlock's system calls are filtered out here",
    }
}
