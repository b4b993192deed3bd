//! Reads the kernel's files, dentries and mounts. Nothing is locked, so any of them may be stale:
//! a read then gives rubbish or zeroes, never a fault.

use monitor_common::event::{FileId, PathInfo};
use monitor_common::facts::Facts;
use monitor_common::layout::Field;
use monitor_common::maps::Attachment;

use crate::bpf::{member, read};
use crate::globals::offset;
use crate::maps::FACTS;

/// The most steps of any loop over dentries or mounts: thirty times what `PATH_MAX` allows.
pub const MAX_STEPS: u32 = 1 << 16;
/// The longest file name, with its NUL.
pub const NAME_SIZE: usize = 256;
/// The mask of a mode's file type.
pub const S_IFMT: u16 = 0o170_000;
/// The filesystem magic of `/proc`.
pub const PROC_MAGIC: u32 = 0x9fa0;
/// In a file's `f_mode`: this open created it.
pub const FMODE_CREATED: u32 = 0x10_0000;
pub const RENAME_EXCHANGE: u32 = 2;
/// The namespace of the kernel's own mounts: those of pipes, memfds and the layers of an overlay.
const MNT_NS_INTERNAL: u64 = -22i64 as u64;

monitor_common::plain! {
    /// A dentry as seen through a mount.
    #[derive(Default, PartialEq, Eq)]
    pub struct Location {
        /// The `struct mount`, or 0 where a hook does not say.
        pub mount: u64,
        pub dentry: u64,
    }

    /// The members of a dentry that a walk needs, which lie side by side.
    pub struct Dentry {
        /// 0 once the name is removed.
        pub hashed: u64,
        pub parent: u64,
        name_hash: u32,
        pub name_length: u32,
        pub name: u64,
        /// 0 if there is no such file.
        pub inode: u64,
    }
}

impl Location {
    /// The location in the `struct path` at this address.
    #[inline(always)]
    pub fn of_path(path: u64) -> Self {
        let [vfsmount, dentry]: [u64; 2] = read(path);
        Self { mount: vfsmount.wrapping_sub(offset(Field::MountVfs)), dentry }
    }

    #[inline(always)]
    pub fn of_file(file: u64) -> Self {
        Self::of_path(file + offset(Field::FilePath))
    }

    /// The root (`Field::FsRoot`) or working directory (`Field::FsPwd`) of a task.
    #[inline(always)]
    pub fn of_task(task: u64, which: Field) -> Self {
        Self::of_path(member::<u64>(task, Field::TaskFs) + offset(which))
    }
}

#[inline(always)]
pub fn dentry(address: u64) -> Dentry {
    member(address, Field::DentryHashed)
}

#[inline(always)]
pub fn attachment(mount: u64) -> Attachment {
    member(mount, Field::MountParent)
}

/// Whether `mount` is one of the kernel's own, which no path leads to.
#[inline(always)]
pub fn is_internal_mount(mount: u64) -> bool {
    member::<u64>(mount, Field::MountNamespace) == MNT_NS_INTERNAL
}

/// Whether a dentry's inode is one of the kernel's own, such as an eventfd's. No LSM hook is called
/// for those, but a program on the hook's `security_*` function is.
#[inline(always)]
pub fn is_private(dentry: u64) -> bool {
    const S_PRIVATE: u32 = 1 << 9;
    let inode: u64 = member(dentry, Field::DentryInode);
    let flags = |facts: &Facts| read::<u32>(inode + u64::from(facts.inode_flags));
    inode != 0 && FACTS.get(0).is_some_and(|facts| flags(facts) & S_PRIVATE != 0)
}

/// The file that a task has open as `fd`, or 0.
#[inline(always)]
pub fn open_file(task: u64, fd: u32) -> u64 {
    let table = member(member(task, Field::TaskFiles), Field::FilesTable);
    if fd >= member(table, Field::FdTableSize) {
        return 0;
    }
    read(member::<u64>(table, Field::FdTableFiles) + 8 * u64::from(fd))
}

/// The magic number of the filesystem that holds a dentry.
#[inline(always)]
pub fn magic(dentry: u64) -> u32 {
    member(member(dentry, Field::DentrySuper), Field::SuperMagic)
}

/// Records the identity of `inode`.
#[inline(always)]
pub fn identify(info: &mut PathInfo, inode: u64) {
    info.file = FileId {
        inode: member(inode, Field::InodeNumber),
        device: member(member(inode, Field::InodeSuper), Field::SuperDevice),
        generation: member(inode, Field::InodeGeneration),
    };
}

/// Records the identity of `inode` if it has other hard links. For any other file the path is
/// enough.
#[inline(always)]
pub fn identify_if_linked(info: &mut PathInfo, inode: u64) {
    if member::<u32>(inode, Field::InodeLinks) > 1 {
        identify(info, inode);
        info.linked = 1;
    }
}
