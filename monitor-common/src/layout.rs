//! What the programs must be told about the kernel that they run on.
//!
//! Rust emits no CO-RE relocations. Instead the daemon looks each [`Field`] up in the running
//! kernel's BTF and stores its offset in a read-only global, which the verifier treats as a constant.

macro_rules! fields {
    ($($name:ident = $($path:literal)|+,)*) => {
        /// A member of a kernel struct.
        #[derive(Clone, Copy, Debug)]
        pub enum Field {
            $(#[doc = concat!($("`", $path, "` "),+)] $name,)*
        }

        impl Field {
            /// Every field, indexed by its discriminant.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The field as `struct.member.member`, in each spelling that kernels have had.
            pub const fn spellings(self) -> &'static [&'static str] {
                match self {
                    $(Self::$name => &[$($path),+],)*
                }
            }
        }
    };
}

fields! {
    TaskStatus = "task_struct.thread_info.status",
    TaskFlags = "task_struct.flags",
    TaskTgid = "task_struct.tgid",
    TaskLeader = "task_struct.group_leader",
    TaskParent = "task_struct.real_parent",
    TaskStart = "task_struct.start_boottime",
    TaskPid = "task_struct.thread_pid",
    TaskPidLinks = "task_struct.pid_links",
    TaskMm = "task_struct.mm",
    TaskFs = "task_struct.fs",
    TaskFiles = "task_struct.files",
    TaskCgroups = "task_struct.cgroups",
    TaskSignal = "task_struct.signal",
    TaskCred = "task_struct.cred",
    TaskRealCred = "task_struct.real_cred",
    SignalLive = "signal_struct.live",
    PidLevel = "pid.level",
    PidTasks = "pid.tasks",
    PidNumbers = "pid.numbers",
    PidNamespaceInode = "pid_namespace.ns.inum",
    MmExe = "mm_struct.exe_file",
    MmArgStart = "mm_struct.arg_start",
    MmArgEnd = "mm_struct.arg_end",
    MmEnvStart = "mm_struct.env_start",
    MmEnvEnd = "mm_struct.env_end",
    FsRoot = "fs_struct.root",
    FsPwd = "fs_struct.pwd",
    FilesTable = "files_struct.fdt",
    FdTableSize = "fdtable.max_fds",
    FdTableFiles = "fdtable.fd",
    FilePath = "file.f_path",
    FileMode = "file.f_mode",
    FileFlags = "file.f_flags",
    DentryFlags = "dentry.d_flags",
    DentryHashed = "dentry.d_hash.pprev",
    DentryParent = "dentry.d_parent",
    DentryName = "dentry.d_name",
    DentryInode = "dentry.d_inode",
    DentrySuper = "dentry.d_sb",
    DentryChildren = "dentry.d_children" | "dentry.d_subdirs",
    DentrySibling = "dentry.d_sib" | "dentry.d_child",
    MountParent = "mount.mnt_parent",
    MountPoint = "mount.mnt_mountpoint",
    MountVfs = "mount.mnt",
    MountRoot = "mount.mnt.mnt_root",
    MountChildren = "mount.mnt_mounts",
    MountSibling = "mount.mnt_child",
    MountNamespace = "mount.mnt_ns",
    MountId = "mount.mnt_id",
    InodeMode = "inode.i_mode",
    InodeNumber = "inode.i_ino",
    InodeLinks = "inode.i_nlink",
    InodeGeneration = "inode.i_generation",
    InodeText = "inode.i_link",
    InodeSuper = "inode.i_sb",
    SuperMagic = "super_block.s_magic",
    SuperDevice = "super_block.s_dev",
    ProcInodeVfs = "proc_inode.vfs_inode",
    ProcInodePid = "proc_inode.pid",
    CssSetCgroup = "css_set.dfl_cgrp",
    CgroupNode = "cgroup.kn",
    CgroupParent = "cgroup.self.parent",
    CssCgroup = "cgroup_subsys_state.cgroup",
    NodeId = "kernfs_node.id",
    AttrValid = "iattr.ia_valid",
    FsContextType = "fs_context.fs_type",
    FsTypeName = "file_system_type.name",
}

/// Fields that the programs read in one go, with each one's distance from the first. They have lain
/// like this since long before Linux 6.1; the daemon checks that they still do.
pub const NEIGHBOURS: &[(Field, Field, u32)] = &[
    (Field::DentryHashed, Field::DentryParent, 8),
    (Field::DentryHashed, Field::DentryName, 16),
    (Field::DentryHashed, Field::DentryInode, 32),
    (Field::MountParent, Field::MountPoint, 8),
    (Field::MountParent, Field::MountRoot, 16),
];

crate::plain! {
    /// The read-only global that describes the kernel and the daemon.
    pub struct Layout {
        /// The daemon, as a [`crate::event::process_key`].
        pub daemon: u64,
        /// The inode of the daemon's PID namespace, or 0 if that is the initial one.
        pub pid_namespace: u32,
        /// `DCACHE_MOUNTED`, which moved in Linux 6.15.
        pub mounted_flag: u32,
        /// 1 if the `inode_setattr` hook takes an idmap first, as it does from Linux 6.9. The
        /// programs no longer read it.
        pub setattr_has_idmap: u32,
        /// The offset of each [`Field`], in a table of odd length so that nothing is padded.
        pub offsets: [u32; Field::ALL.len() | 1],
    }
}
