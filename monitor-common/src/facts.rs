//! What the programs are told about the kernel beyond [`crate::layout`], whose types are released and
//! cannot grow. It is in a map, since part of it is known only once a canary has chosen the layer.
#![doc(hidden)]

/// The instruction `r0 = CAST_PLACEHOLDER` stands where the daemon puts a call of `bpf_rdonly_cast`, if the
/// kernel has it. Rust cannot name a kernel function.
pub const CAST_PLACEHOLDER: u32 = 0x5ca5_7ca5;

/// The hooks that name a dentry and no path. Kernels differ in what comes before it, and so do a
/// hook and its `security_*` function.
#[derive(Clone, Copy)]
pub enum DentryHook {
    SetAttr,
    SetXattr,
    RemoveXattr,
    SetAcl,
    RemoveAcl,
    FileSetAttr,
}

crate::plain! {
    /// The one value of the map of facts.
    #[derive(Default)]
    pub struct Facts {
        /// The offset of `inode.i_flags`.
        pub inode_flags: u32,
        /// The offset of `inode.i_uid`.
        pub inode_owner: u32,
        /// The offset of `cgroup.root`.
        pub cgroup_root: u32,
        /// The offset of `task_struct.worker_private`, or 0 if io_uring's requests cannot be read.
        pub task_worker: u32,
        /// The offset of `io_worker.cur_work`.
        pub worker_work: u32,
        /// The offset of `io_kiocb.work`.
        pub request_work: u32,
        /// The offset of `io_kiocb.creds`.
        pub request_credentials: u32,
        /// For each [`DentryHook`], which argument is the dentry.
        pub dentry_argument: [u32; 6],
    }
}
