//! What history holds: the versions of a path, and a session's change from one to another.
//!
//! These types are stored in postcard's encoding, which goes by position. Add a variant only at the
//! end, and a field only with a new version of the store.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::files::{Attributes, Contents, FileKind, FileState};
use crate::records::CallId;
use crate::sys::BytePath;

/// What was at a path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Version {
    Absent,
    /// It was not seen. The number tells it from every other such version.
    Unknown(u64),
    /// A directory, a link, or a file that was read. A bound may have kept that from being copied.
    Known(FileKind, Attributes),
    /// A file that is too large or unreadable.
    Unread {
        inode: Inode,
        size: u64,
        modified: Option<SystemTime>,
        attributes: Attributes,
    },
    /// A directory that history does not enter, or a special file.
    LeftOut(Inode),
}

/// An inode's number with its time of birth, since numbers are used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Inode(u64, Option<SystemTime>);

impl From<&FileState> for Inode {
    fn from(state: &FileState) -> Self {
        Self(state.inode.1, state.born)
    }
}

impl From<&FileState> for Version {
    fn from(state: &FileState) -> Self {
        let (inode, attributes) = (state.into(), state.attributes.clone());
        match state.kind {
            FileKind::Unsaved { regular: false, .. } => Self::LeftOut(inode),
            FileKind::Unsaved { size, .. } => {
                Self::Unread { inode, size, modified: state.modified, attributes }
            }
            ref kind => Self::Known(kind.clone(), attributes),
        }
    }
}

impl Version {
    pub(crate) fn unknown() -> Self {
        use std::hash::{BuildHasher as _, RandomState};
        // Within what JSON's readers take for an integer.
        Self::Unknown(RandomState::new().hash_one(()) >> 11)
    }

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub(crate) fn is_left_out(&self) -> bool {
        matches!(self, Self::LeftOut(_))
    }

    pub(crate) fn is_dir(&self) -> bool {
        matches!(self, Self::Known(FileKind::Directory, _))
    }

    pub(crate) fn contents(&self) -> Option<&Contents> {
        if let Self::Known(FileKind::File(contents), _) = self { Some(contents) } else { None }
    }

    pub(crate) fn attributes(&self) -> Option<&Attributes> {
        match self {
            Self::Known(_, attributes) | Self::Unread { attributes, .. } => Some(attributes),
            _ => None,
        }
    }

    /// Whether the two differ at most in their attributes.
    pub(crate) fn holds_the_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent, Self::Absent) => true,
            (Self::Unknown(a), Self::Unknown(b)) => a == b,
            (Self::Known(a, _), Self::Known(b, _)) => a == b,
            (Self::LeftOut(a), Self::LeftOut(b)) => a == b,
            (
                Self::Unread { inode, size, modified, .. },
                Self::Unread { inode: same_inode, size: same_size, modified: same_time, .. },
            ) => (inode, size, modified) == (same_inode, same_size, same_time),
            _ => false,
        }
    }
}

/// The owner and group do not count, since whoever undoes may be unable to set them.
impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|it| it.attributes().map(|it| (it.mode, &it.xattrs)));
        self.holds_the_same(other) && a == b
    }
}

/// One side of a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Side {
    pub version: Version,
    /// A session wrote it at a protected or locked path, with no grant.
    pub is_forbidden: bool,
    /// It is a file whose contents the store lacks. This is found out as the change is read.
    pub lacks_copy: bool,
}

impl Side {
    pub(crate) fn new(version: Version, is_forbidden: bool) -> Self {
        Self { version, is_forbidden, lacks_copy: false }
    }

    /// Whether it can be made again.
    pub(crate) fn has_copy(&self) -> bool {
        matches!(self.version, Version::Absent | Version::Known(..)) && !self.lacks_copy
    }
}

/// Why undoing a change could take back more than the session did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Doubt {
    OtherWriter,
    OtherSession,
    LostRecords,
    MovedIn,
}

impl Doubt {
    pub(crate) const fn reason(self) -> &'static str {
        match self {
            Self::OtherWriter => "someone else changed it at the same moment",
            Self::OtherSession => "another session changed it at the same moment",
            Self::LostRecords => "records were lost, so the change may be someone else's",
            Self::MovedIn => "it was moved here from a place where undo cannot put it back",
        }
    }
}

/// What a change did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Transition {
    pub before: Side,
    pub after: Side,
    /// The path is protected or locked.
    pub is_guarded: bool,
    pub doubt: Option<Doubt>,
}

/// The number of a change. Later changes have higher ones.
pub(crate) type ChangeId = i64;

/// What one call did to one path, between two starts of calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    pub id: ChangeId,
    /// None for what no call accounts for.
    pub call: Option<CallId>,
    /// Relative to the root, and empty for the root itself.
    pub path: BytePath,
    pub did: Transition,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_stays() {
        let attributes = r#"{"mode":420,"uid":1,"gid":2,"xattrs":[["user.a","b"]]}"#;
        let attributes: Attributes = serde_json::from_str(attributes).unwrap();
        let stored = b"\xa4\x03\x01\x02\x01\x06user.a\x01b";
        let known = |kind| Version::Known(kind, attributes.clone());
        let (inode, contents) = (Inode(7, Some(SystemTime::UNIX_EPOCH)), Contents::of(b"abc"));
        let unread =
            Version::Unread { inode, size: 9, modified: None, attributes: attributes.clone() };
        for (version, bytes) in [
            (Version::Absent, vec![0]),
            (Version::Unknown(5), vec![1, 5]),
            (
                known(FileKind::File(contents)),
                [&[2, 0][..], &contents.hash.0, &[3], stored].concat(),
            ),
            (known(FileKind::Link("x".into())), [&b"\x02\x01\x01x"[..], stored].concat()),
            (known(FileKind::Directory), [&[2, 2][..], stored].concat()),
            (unread, [&[3, 7, 1, 0, 0, 9, 0][..], stored].concat()),
            (Version::LeftOut(inode), vec![4, 7, 1, 0, 0]),
        ] {
            let (before, after) = (Side::new(version, true), Side::new(Version::Absent, false));
            let did = Transition { before, after, is_guarded: true, doubt: Some(Doubt::MovedIn) };
            let expected = [&bytes[..], &[1, 0, 0, 0, 0, 1, 1, 3]].concat();
            assert_eq!(postcard::to_stdvec(&did).unwrap(), expected, "{did:?}");
        }
    }
}
