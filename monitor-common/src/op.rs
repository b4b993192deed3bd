//! The kinds of file change.

/// A kind of file change, as records name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "lowercase"))]
#[repr(u8)]
pub enum Op {
    /// An open for writing, creating or truncating.
    Open,
    /// A change of size or allocation.
    Truncate,
    /// The removal of a name that is not a directory.
    Unlink,
    /// A move, or an exchange of two names.
    Rename,
    /// A new hard link.
    Link,
    /// A new symbolic link.
    Symlink,
    /// A new directory.
    Mkdir,
    /// The removal of a directory.
    Rmdir,
    /// A new FIFO, socket or device node.
    Mknod,
    /// A change of mode.
    Chmod,
    /// A change of owner or group.
    Chown,
    /// A change to an extended attribute.
    Xattr,
    /// A change of timestamps.
    Utime,
}

impl Op {
    /// Every operation, indexed by its discriminant.
    pub const ALL: [Self; 13] = [
        Self::Open,
        Self::Truncate,
        Self::Unlink,
        Self::Rename,
        Self::Link,
        Self::Symlink,
        Self::Mkdir,
        Self::Rmdir,
        Self::Mknod,
        Self::Chmod,
        Self::Chown,
        Self::Xattr,
        Self::Utime,
    ];

    /// The name in records.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Truncate => "truncate",
            Self::Unlink => "unlink",
            Self::Rename => "rename",
            Self::Link => "link",
            Self::Symlink => "symlink",
            Self::Mkdir => "mkdir",
            Self::Rmdir => "rmdir",
            Self::Mknod => "mknod",
            Self::Chmod => "chmod",
            Self::Chown => "chown",
            Self::Xattr => "xattr",
            Self::Utime => "utime",
        }
    }

    /// What the operation does to the path that it names. A rename does it to both.
    pub const fn effect(self) -> Effect {
        match self {
            Self::Open | Self::Truncate => Effect::Content,
            Self::Chmod | Self::Chown | Self::Xattr | Self::Utime => Effect::Metadata,
            Self::Mkdir | Self::Rmdir => Effect::EmptyDirectory,
            Self::Unlink | Self::Rename | Self::Link | Self::Symlink | Self::Mknod => Effect::Entry,
        }
    }
}

/// What a change does to one path: the unit in which policy decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Effect {
    /// Writes the file there, and may create it.
    Content,
    /// Changes the mode, owner, attributes or times of what is there.
    Metadata,
    /// Makes or removes an empty directory there, which leaves every file as it is.
    EmptyDirectory,
    /// Removes or replaces the name, and with it everything beneath.
    Entry,
}

impl Effect {
    /// Every effect, indexed by its discriminant.
    pub const ALL: [Self; 4] = [Self::Content, Self::Metadata, Self::EmptyDirectory, Self::Entry];
}
