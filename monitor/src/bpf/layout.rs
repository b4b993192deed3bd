//! Describes the running kernel and the daemon to the programs.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use anyhow::{Context as _, Result, ensure};
use monitor_common::event::process_key;
use monitor_common::facts::Facts;
use monitor_common::layout::{Field, Layout, NEIGHBOURS};

use super::btf::BtfTypes;
use super::hooks::{HookTargets, Mechanism};

const BTF: &str = "/sys/kernel/btf/vmlinux";
/// `DCACHE_MOUNTED` until Linux 6.15 made the flags an enum, which BTF then describes.
const OLD_MOUNTED_FLAG: u32 = 0x1_0000;
/// `PROC_PID_INIT_INO`.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

/// What the kernel's BTF says.
pub(crate) struct Description {
    pub layout: Layout,
    pub facts: Facts,
    /// The BTF id of `bpf_rdonly_cast`, if that lets a program read any kernel memory with no helper call.
    pub cast: Option<u32>,
    /// The hooks of each mechanism, or why it has none.
    pub lsm_hooks: Result<HookTargets>,
    pub override_hooks: Result<HookTargets>,
}

pub(crate) fn describe() -> Result<Description> {
    let file = fs::read(BTF).with_context(|| {
        format!(
            "this kernel has no BTF: boot one of Linux 6.1 or later built with \
             CONFIG_DEBUG_INFO_BTF=y, as the usual distributions' are. Cannot read {BTF}"
        )
    })?;
    let types = BtfTypes::parse(&file).with_context(|| {
        format!("cannot use this kernel's BTF: boot a distribution's kernel. Cannot parse {BTF}")
    })?;
    let myself = procfs::process::Process::myself()?.stat()?;
    let namespace = fs::metadata("/proc/self/ns/pid").map_or(INITIAL_PID_NAMESPACE, |ns| ns.ino());
    let mut layout = Layout {
        daemon: process_key(std::process::id(), myself.starttime),
        pid_namespace: if namespace == INITIAL_PID_NAMESPACE { 0 } else { namespace as u32 },
        mounted_flag: types.constant("dentry_flags", "DCACHE_MOUNTED").unwrap_or(OLD_MOUNTED_FLAG),
        setattr_has_idmap: 0,
        offsets: [0; _],
    };
    for (offset, field) in layout.offsets.iter_mut().zip(Field::ALL) {
        // Only x86-64 has it, and only its programs read it.
        if cfg!(target_arch = "aarch64") && matches!(field, Field::TaskStatus) {
            continue;
        }
        *offset =
            field.spellings().iter().find_map(|path| types.offset(path)).with_context(|| {
                format!("this kernel has no {}: {UNSUPPORTED}", field.spellings()[0])
            })?;
    }
    for &(first, field, distance) in NEIGHBOURS {
        ensure!(
            layout.offsets[first as usize] + distance == layout.offsets[field as usize],
            "this kernel has moved {}: {UNSUPPORTED}",
            field.spellings()[0]
        );
    }
    Ok(Description {
        layout,
        facts: facts(&types)?,
        cast: types
            .constant("bpf_features", "BPF_FEAT_RDONLY_CAST_TO_VOID")
            .and_then(|_| Some(types.function("bpf_rdonly_cast")?.0)),
        lsm_hooks: HookTargets::find(&types, Mechanism::Lsm),
        override_hooks: HookTargets::find(&types, Mechanism::Override),
    })
}

fn facts(types: &BtfTypes<'_>) -> Result<Facts> {
    let of_io_uring = || {
        Some(Facts {
            task_worker: types.offset("task_struct.worker_private")?,
            worker_work: types.offset("io_worker.cur_work")?,
            request_work: types.offset("io_kiocb.work")?,
            request_credentials: types.offset("io_kiocb.creds")?,
            ..Facts::default()
        })
    };
    let offset = |path| {
        types.offset(path).with_context(|| format!("this kernel has no {path}: {UNSUPPORTED}"))
    };
    Ok(Facts {
        inode_flags: offset("inode.i_flags")?,
        inode_owner: offset("inode.i_uid")?,
        cgroup_root: offset("cgroup.root")?,
        ..of_io_uring().unwrap_or_default()
    })
}

const UNSUPPORTED: &str = "agentwatch needs Linux 6.1 or later; if this is one, update agentwatch";
