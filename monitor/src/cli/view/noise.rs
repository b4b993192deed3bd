//! Which changes are the by-products of tools, which a person wants counted and not listed.

use std::path::Path;

use super::words::beneath;
use crate::clients;
use crate::records::{Op, Outcome, Verdict, Write};

/// Directories that tools fill, wherever they are.
const GENERATED: &[&str] = &[
    ".cache",
    ".git",
    ".gradle",
    ".mypy_cache",
    ".next",
    ".pytest_cache",
    ".ruff_cache",
    ".tox",
    ".venv",
    "__pycache__",
    "build",
    "dist",
    "node_modules",
    "site-packages",
    "target",
    "venv",
];

/// The directories of package managers, which count only outside the root, as the clients' own do.
const PACKAGE_CACHES: &[&str] = &[".cargo", ".m2", ".npm", ".rustup"];

const TEMPORARY: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

/// The directory of by-products that `path` is, or is in.
pub(crate) fn directory<'a>(path: &'a Path, root: &Path) -> Option<&'a Path> {
    let inside = beneath(path, root);
    if inside.is_none()
        && let Some(temporary) = TEMPORARY.iter().find(|directory| path.starts_with(directory))
    {
        return Some(Path::new(temporary));
    }
    let noisy = |directory: &&Path| {
        let name = directory.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        let is_cache =
            PACKAGE_CACHES.contains(&name) || clients::all().any(|it| it.paths.dir == name);
        GENERATED.contains(&name) || inside.is_none() && is_cache
    };
    path.ancestors().take(inside.unwrap_or(path).iter().count()).filter(noisy).last()
}

/// The write changed no file that anyone could find: it failed, or went to a pipe or a device.
pub(crate) fn changed_no_file(write: &Write) -> bool {
    let device = ["/dev", "/proc"].iter().any(|top| write.path.starts_with(top))
        && !write.path.starts_with("/dev/shm")
        && matches!(write.op, Op::Open | Op::Truncate)
        && !write.created;
    match write.outcome {
        Outcome::Failed => true,
        Outcome::Denied => false,
        Outcome::Done | Outcome::Permitted => write.private || device && !write.killed,
    }
}

/// The write is a client's own, outside the root.
pub(crate) fn is_bookkeeping(write: &Write, root: &Path) -> bool {
    let path = write.path.as_bytes();
    let of_shell = clients::all().any(|adapter| (adapter.paths.is_shell_bookkeeping)(path));
    (write.verdict == Verdict::Bookkeeping || of_shell)
        && write.to.iter().chain([&write.path]).all(|path| beneath(path, root).is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_judged_from_the_root() {
        for (path, expected) in [
            ("/tmp/build/p/src/a.rs", None),
            ("/tmp/build/p/.claude/x", None),
            ("/tmp/build/p/target/debug/build/x", Some("/tmp/build/p/target")),
            ("/tmp/cc1.o", Some("/tmp")),
            ("/home/u/.cargo/registry/x", Some("/home/u/.cargo")),
            ("/home/u/.bashrc", None),
        ] {
            assert_eq!(directory(path.as_ref(), "/tmp/build/p".as_ref()), expected.map(Path::new));
        }
    }
}
