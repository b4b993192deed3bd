//! Finding the canonical form of a path, and the paths beneath one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt as _;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashSet;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use super::byte_path::is_beneath;

/// The kernel's own limit on the links in one path.
const MAX_LINKS: usize = 40;

thread_local! {
    /// The paths that were found missing, within [`remembering_missing`].
    static MISSING: RefCell<Option<FxHashSet<OsString>>> = const { RefCell::new(None) };
}

/// The canonical form of an absolute path, whose end need not exist.
pub(crate) fn resolve(path: &Path) -> PathBuf {
    resolve_in(Path::new("/"), path, &mut Vec::new())
}

/// The same from the canonical `dir`. The links that were followed are added to `links`.
pub(crate) fn resolve_in(dir: &Path, path: &Path, links: &mut Vec<PathBuf>) -> PathBuf {
    let whole = dir.join(path);
    if exists_with_no_link(&whole).is_some() {
        return if is_plain(&whole) { whole } else { whole.components().collect() };
    }
    let mut real = dir.to_owned();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            Component::Normal(name) => {
                real.push(name);
                // The kernel takes no longer path, and asking would copy it each time.
                if links.len() < MAX_LINKS
                    && real.as_os_str().len() < libc::PATH_MAX as usize
                    && let Ok(target) = fs::read_link(&real)
                {
                    links.push(real.clone());
                    real.pop();
                    real = resolve_in(&real, &target, links);
                }
            }
            Component::RootDir => real = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    real
}

/// Whether anything is at `path`, or `None` if a link may lie on the way. It asks the kernel once,
/// where following the path name by name would ask many times.
pub(crate) fn exists_with_no_link(path: &Path) -> Option<bool> {
    if !is_plain(path) && path.components().any(|component| component == Component::ParentDir) {
        return None;
    }
    let is_missing = |missing: &FxHashSet<OsString>| {
        dirs_above(path).chain([path]).any(|it| missing.contains(it.as_os_str()))
    };
    if MISSING.with_borrow(|missing| missing.as_ref().is_some_and(is_missing)) {
        return Some(false);
    }
    let (flags, resolve) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    match openat2(CWD, path, flags, Mode::empty(), resolve) {
        Ok(_) => Some(true),
        Err(Errno::NOENT) => {
            MISSING.with_borrow_mut(|all| all.as_mut().map(|all| all.insert(path.into())));
            Some(false)
        }
        Err(_) => None,
    }
}

/// As `Path::exists`, but it profits from [`remembering_missing`].
pub(crate) fn exists(path: &Path) -> bool {
    exists_with_no_link(path).unwrap_or_else(|| path.exists())
}

/// Runs `work`, which makes no files, so that nothing is looked for again beneath a path that was missing.
/// Most guarded paths belong to clients and tools that the user does not have.
pub(crate) fn remembering_missing<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(Option<FxHashSet<OsString>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            MISSING.set(self.0.take());
        }
    }
    let _restore = Restore(MISSING.replace(Some(FxHashSet::default())));
    work()
}

/// Whether `path` is absolute, and has no name that is empty, `.` or `..`.
fn is_plain(path: &Path) -> bool {
    let names = path.as_os_str().as_bytes().strip_prefix(b"/");
    names.is_some_and(|it| {
        it.split(|&byte| byte == b'/').all(|it| !matches!(it, b"" | b"." | b".."))
    })
}

/// As `Path::starts_with` for two canonical paths, and much faster.
pub(crate) fn is_within(path: &Path, dir: &Path) -> bool {
    let [path, dir] = [path, dir].map(|it| it.as_os_str().as_bytes());
    path == dir || is_beneath(path, dir)
}

/// The directories above the canonical `path`, outermost first.
pub(crate) fn dirs_above(path: &Path) -> impl Iterator<Item = &Path> {
    let bytes = path.as_os_str().as_bytes();
    let slashes = (0..bytes.len().saturating_sub(1)).filter(|&at| bytes[at] == b'/');
    slashes.map(|at| Path::new(OsStr::from_bytes(&bytes[..at.max(1)])))
}

/// `path` without `.` and `..`, and with no look at the file system.
pub(crate) fn tidy(path: &Path) -> PathBuf {
    if is_plain(path) {
        return path.into();
    }
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(tidy.pop()),
            other => tidy.push(other),
        }
    }
    tidy
}

/// Whether anybody can leave files there, as in `/tmp`.
pub(crate) fn is_shared(dir: &Path) -> bool {
    const STICKY_AND_OPEN: u32 = 0o1002;
    dir.metadata().is_ok_and(|meta| meta.mode() & STICKY_AND_OPEN == STICKY_AND_OPEN)
}

/// The items of `map` at `top` and beneath it.
pub(crate) fn beneath<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    top: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    map.range::<Path, _>((Bound::Included(top), Bound::Unbounded))
        .take_while(move |(path, _)| path.starts_with(top))
}

/// The same, to change them.
pub(crate) fn beneath_mut<'a, T>(
    map: &'a mut BTreeMap<PathBuf, T>,
    top: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a mut T)> {
    map.range_mut::<Path, _>((Bound::Included(top), Bound::Unbounded))
        .take_while(move |(path, _)| path.starts_with(top))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_path_is_remembered_only_for_the_while() {
        let dir = tempfile::tempdir().unwrap();
        let [top, beside] = ["a", "ab"].map(|name| resolve(dir.path()).join(name));
        fs::create_dir(&beside).unwrap();
        remembering_missing(|| {
            assert!(!exists(&top));
            fs::create_dir_all(top.join("b")).unwrap();
            assert!(!exists(&top.join("b")) && exists(&beside));
        });
        assert!(exists(&top.join("b")));
    }

    #[test]
    fn the_directories_above_a_path_are_its_ancestors() {
        for path in ["/", "/a", "/a/b.c/d"].map(Path::new) {
            let mut above = Vec::from_iter(dirs_above(path));
            above.reverse();
            assert_eq!(above, Vec::from_iter(path.ancestors().skip(1)));
        }
    }
}
