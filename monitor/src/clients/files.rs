//! The kinds of a client's own files, which differ in who may write them.

use std::path::Path;

use crate::sys::EnvDir;

/// Globs, each beneath one of the user's directories. A directory ends in `**`, so that the Landlock
/// fence knows to make it.
pub(crate) type UserPaths = &'static [(EnvDir, &'static str)];

/// What a client writes, beside its settings.
pub(crate) struct ClientFiles {
    /// What it invites tool calls to write.
    pub invited: UserPaths,
    /// The same elsewhere: absolute globs, or from the project's root.
    pub invited_elsewhere: &'static [&'static str],
    /// The same for one project, such as its memory: a glob in the client's user directory.
    pub invited_for: fn(&Path) -> Option<String>,
    /// Its state, which only it and the programs that it runs for itself write. What has a wildcard
    /// first is left out of the Landlock fence.
    pub state: UserPaths,
    /// The part of that which is closed even to the user's own hooks and servers.
    pub private: UserPaths,
    /// Small files of code and settings that it runs later. Only it writes them, and they are
    /// restored.
    pub code: UserPaths,
    /// The code that it installs, also through git or a package manager. It is too much to restore.
    pub installed: UserPaths,
    /// The part of that which it gives every hook and server to write.
    pub for_hooks: UserPaths,
    /// Globs in a project where the user's own hooks keep their state.
    pub hook_state: &'static [&'static str],
    /// The scope of its npm package, or the package if that has none.
    pub npm_scope: Option<&'static str>,
    /// The names in a project that its sandbox makes empty, if they are missing, to mount over them.
    pub mount_points: &'static [&'static str],
    /// The names in its working directory that it makes empty for its sandbox, and leaves there.
    pub placeholders: &'static [&'static str],
    /// Where it makes the worktrees of a project, if a session allows those.
    pub worktrees: Option<Worktrees>,
}

/// The directory that holds a client's worktrees.
#[derive(Clone, Copy)]
pub(crate) enum Worktrees {
    /// This one in the project, with a directory for each.
    InProject(&'static str),
    /// This one in its user directory, with `ID/NAME` for each, where NAME is the project's.
    ForUser(&'static str),
}

impl ClientFiles {
    /// Every directory that these depend on.
    pub(crate) fn env_dirs(&self) -> impl Iterator<Item = EnvDir> {
        let lists = [self.invited, self.state, self.private, self.code, self.installed];
        lists.into_iter().flatten().map(|&(dir, _)| dir)
    }
}

/// `text` with a hyphen for each UTF-16 unit that is no ASCII letter or digit, as the JavaScript
/// clients name a project's directory.
pub(super) fn hyphenated(text: &str) -> String {
    let keep = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    text.encode_utf16().map(|unit| keep(unit).map_or('-', char::from)).collect()
}
