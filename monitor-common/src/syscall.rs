//! How the sensor is told what each system call does, so that one program serves them all.

/// The syscall table has this many entries for 64-bit calls, then as many for 32-bit calls.
pub const NUMBERS: usize = 512;

/// How a system call names its file.
pub mod shape {
    /// It changes no file.
    pub const NONE: u8 = 0;
    /// By path, by descriptor, or by both.
    pub const PATH: u8 = 1;
    /// It returns a descriptor, and `flags` holds open flags.
    pub const OPEN: u8 = 2;
    /// As `OPEN`, but `flags` points to a `struct open_how`.
    pub const OPEN_HOW: u8 = 3;
    /// `path` points to a socket address, and `flags` holds its length.
    pub const BIND: u8 = 4;
    /// It changes mounts, and no file.
    #[doc(hidden)]
    pub const MOUNT: u8 = 5;
}

/// What a system call does with the last component of a path.
pub mod last {
    /// It makes or removes the name.
    pub const NAME: u8 = 0;
    /// It acts on the file there, even a symbolic link.
    pub const FILE: u8 = 1;
    /// It follows a symbolic link there.
    pub const FOLLOW: u8 = 2;
}

crate::plain! {
    /// One system call. Each argument is given as the offset of its register in `pt_regs`, or as 0
    /// if the call has no such argument. The offset counts bytes on x86-64, and words on arm64.
    pub struct Syscall {
        /// One of [`shape`].
        pub shape: u8,
        /// The discriminant of its [`crate::Op`].
        pub op: u8,
        /// One of [`last`], for `path`.
        pub last: u8,
        /// The descriptor that `path` starts from, or that is itself the file.
        pub dir: u8,
        /// The path of the record.
        pub path: u8,
        /// The descriptor that `other` starts from.
        pub other_dir: u8,
        /// A rename's new name, a hard link's existing file, or a symbolic link's text.
        pub other: u8,
        /// The flags, or what [`shape`] says is there instead.
        pub flags: u8,
    }
}
