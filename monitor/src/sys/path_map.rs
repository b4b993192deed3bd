//! A sorted map of canonical paths, for work that is done for each event.
//!
//! It has the order of a `BTreeMap<PathBuf, T>`: a directory comes just before all that is beneath it. But it
//! compares bytes, where `Path` parses both sides into components, which is several times slower.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::byte_path::common_start;
use super::path::is_within;

/// No key may have an empty name, `.` or a slash at its end.
#[derive(Clone, Debug)]
pub(crate) struct PathMap<T>(BTreeMap<OwnedKey, T>);

#[derive(Clone, Debug)]
struct OwnedKey(PathBuf);

#[derive(PartialEq, Eq)]
#[repr(transparent)]
struct Key([u8]);

impl Key {
    fn of(path: &Path) -> &Self {
        // SAFETY: `Key` is a transparent wrapper of the bytes.
        unsafe { &*(std::ptr::from_ref(path.as_os_str().as_encoded_bytes()) as *const Self) }
    }
}

/// The order of two canonical paths in such a map.
pub(crate) fn tree_order(a: &Path, b: &Path) -> Ordering {
    Key::of(a).cmp(Key::of(b))
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        let same = common_start(&self.0, &other.0);
        let rank = |key: &Self| key.0.get(same).map(|&byte| (byte != b'/', byte));
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Borrow<Key> for OwnedKey {
    fn borrow(&self) -> &Key {
        Key::of(&self.0)
    }
}

impl Ord for OwnedKey {
    fn cmp(&self, other: &Self) -> Ordering {
        tree_order(&self.0, &other.0)
    }
}

impl PartialOrd for OwnedKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for OwnedKey {
    fn eq(&self, other: &Self) -> bool {
        Key::of(&self.0) == Key::of(&other.0)
    }
}

impl Eq for OwnedKey {}

impl<T> Default for PathMap<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> PathMap<T> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn contains_key(&self, path: &Path) -> bool {
        self.0.contains_key(Key::of(path))
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&T> {
        self.0.get(Key::of(path))
    }

    pub(crate) fn get_mut(&mut self, path: &Path) -> Option<&mut T> {
        self.0.get_mut(Key::of(path))
    }

    /// The value at `path`, which is the default if it is new.
    pub(crate) fn at(&mut self, path: PathBuf) -> &mut T
    where
        T: Default,
    {
        self.0.entry(OwnedKey(path)).or_default()
    }

    pub(crate) fn insert(&mut self, path: PathBuf, value: T) -> Option<T> {
        self.0.insert(OwnedKey(path), value)
    }

    pub(crate) fn remove(&mut self, path: &Path) -> Option<(PathBuf, T)> {
        self.0.remove_entry(Key::of(path)).map(|(key, value)| (key.0, value))
    }

    pub(crate) fn pop_first(&mut self) -> Option<(PathBuf, T)> {
        self.0.pop_first().map(|(key, value)| (key.0, value))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&PathBuf, &T)> {
        self.0.iter().map(|(key, value)| (&key.0, value))
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (PathBuf, T)> {
        self.0.into_iter().map(|(key, value)| (key.0, value))
    }

    /// The entries at `top` and beneath it.
    pub(crate) fn beneath(&self, top: &Path) -> impl Iterator<Item = (&PathBuf, &T)> {
        let later = self.0.range::<Key, _>((Bound::Included(Key::of(top)), Bound::Unbounded));
        later.map(|(key, value)| (&key.0, value)).take_while(move |(it, _)| is_within(it, top))
    }

    /// Their values, to change them.
    pub(crate) fn beneath_mut(&mut self, top: &Path) -> impl Iterator<Item = &mut T> {
        let later = self.0.range_mut::<Key, _>((Bound::Included(Key::of(top)), Bound::Unbounded));
        later.take_while(move |(key, _)| is_within(&key.0, top)).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::path::beneath;

    #[test]
    fn it_agrees_with_a_map_of_paths() {
        let names = ["a", "a.b", "a b", "a0", "ab", "-", "é", "a-long-name", "a-long-name.x"];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut path = || {
            let names = (0..rng.usize(..4)).map(|_| names[rng.usize(..names.len())]);
            PathBuf::from_iter(["/"].into_iter().chain(names))
        };
        let (mut ours, mut plain) = (PathMap::default(), BTreeMap::new());
        for value in 0..300 {
            let (new, top) = (path(), path());
            assert_eq!(ours.insert(new.clone(), value), plain.insert(new, value));
            assert!(ours.iter().eq(&plain));
            assert!(ours.beneath(&top).eq(beneath(&plain, &top)), "{top:?}");
        }
    }
}
