//! The forbidden changes that raise no alert, and the allowed one that does.

use jiff::Timestamp;

use super::Correlator;
use super::declared::{changed_paths, contains, split};
use crate::records::{Harmless, Op, Write};
use crate::sys::BytePath;

/// The programs that hard-link files out of a store, and copy them if they cannot.
const LINKERS: [&str; 11] =
    ["git", "node", "pnpm", "yarn", "bun", "deno", "uv", "pixi", "mamba", "micromamba", "python"];
/// The directories that such stores have in their paths.
const STORES: [&str; 7] =
    ["/objects/", "/store/", "/.pnpm-store/", "/pkgs/", "/cache/", "/.cache/", "/node_modules/"];
/// Parts of the paths at which a package's files are hard links that projects share.
const SHARED_PACKAGES: [&str; 10] = [
    "/node_modules/",
    "/site-packages/",
    "/pnpm/store/",
    "/.pnpm-store/",
    "/uv/archive-",
    "/install/cache/",
    "/pkgs/",
    "/.pixi/",
    "/.conda",
    "/envs/",
];
/// The programs beneath which a process may have other rights than the session's owner.
const USER_SWITCHES: [&str; 7] = ["sudo", "sudo-rs", "su", "doas", "pkexec", "runuser", "setpriv"];

impl Correlator {
    /// Why the forbidden change to `path` needs nobody's attention, if it does not.
    pub(super) fn why_harmless(
        &self,
        write: &Write,
        path: &BytePath,
        time: Timestamp,
    ) -> Option<Harmless> {
        let program = write.exe.base_name();
        let through_link = changed_paths(write).all(|changed| changed != path);
        let is_bytecode =
            program.starts_with("python") && contains(path.as_bytes(), "/__pycache__");
        let is_tried =
            (!write.happened() || is_bytecode) && self.rules.is_probe(program, path.as_bytes());
        if self.is_canary(path, time)
            || self.stream.replay && write.harmless == Some(Harmless::Canary)
        {
            Some(Harmless::Canary)
        } else if write.killed && write.happened() {
            None
        } else if write.harmless == Some(Harmless::Permissions)
            && !self.may_be_other_user(write.pid)
        {
            write.harmless
        } else {
            let is_shared = through_link && !self.in_root(path) && shares_from_store(write, path);
            (is_tried || is_shared || is_editors_lock(write, path)).then_some(Harmless::Probe)
        }
    }

    /// Whether `path` lies in the scratch directory that the daemon has made for `doctor`.
    fn is_canary(&self, path: &BytePath, time: Timestamp) -> bool {
        self.canaries_until.is_some_and(|until| time < until)
            && self.rules.root.parent().is_some_and(|scratch| path.starts_with(scratch))
    }

    fn may_be_other_user(&self, pid: u32) -> bool {
        let mut chain = self.tree.get(pid).into_iter().flat_map(|node| node.lineage.upwards());
        chain.any(|step| USER_SWITCHES.contains(&step.exe.base_name()))
    }
}

/// Whether `write` goes into a package's file in place, and so into every project that shares it.
pub(super) fn writes_shared_package(write: &Write) -> bool {
    write.linked
        && write.happened()
        && SHARED_PACKAGES.iter().any(|part| contains(write.path.as_bytes(), part))
}

/// Whether `write` only hard-links or touches the file `original` in a package store or a cloned
/// repository.
fn shares_from_store(write: &Write, original: &BytePath) -> bool {
    let program = write.exe.base_name().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let by_linker = LINKERS.contains(&program) && matches!(write.op, Op::Link | Op::Chmod);
    (by_linker || write.op == Op::Utime)
        && STORES.iter().any(|store| contains(original.as_bytes(), store))
}

/// Whether `path` is what an editor puts beside a file that it merely shows.
pub(super) fn is_editors_lock(write: &Write, path: &BytePath) -> bool {
    let is_editor = ["vi", "view", "gvim", "nvim", "nano", "emacs"]
        .iter()
        .any(|name| write.exe.base_name().starts_with(name));
    let name = split(path.as_bytes()).1;
    is_editor
        && matches!(
            name,
            [b'.', .., b'.', b's', b'w', b'a'..=b'z']
                | [b'.', .., b'.', b's', b'w', b'p', b'x']
                | [b'.', b'#', ..]
        )
}
