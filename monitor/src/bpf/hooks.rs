//! The places at which the checks run, and finding them in the running kernel.

use anyhow::{Result, bail, ensure};
use monitor_common::facts::DentryHook;

use super::btf::BtfTypes;

/// A way to have the kernel run the checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mechanism {
    /// BPF LSM programs on the hooks.
    Lsm,
    /// `fmod_ret` programs on the `security_*` functions that call the hooks.
    Override,
}

/// The hook that the canary tries.
pub(crate) const CANARY_HOOK: &str = "file_open";

/// Each program has the name of its hook. With it stand the types of the first arguments, as far as
/// the program reads pointers, and whether the daemon must say where they start.
const HOOKS: &[(&str, &[&str], Option<DentryHook>)] = &[
    (CANARY_HOOK, &["file"], None),
    ("path_mknod", &["path", "dentry"], None),
    ("path_mkdir", &["path", "dentry"], None),
    ("path_rmdir", &["path", "dentry"], None),
    ("path_unlink", &["path", "dentry"], None),
    ("path_symlink", &["path", "dentry"], None),
    ("path_link", &["dentry", "path", "dentry"], None),
    ("path_rename", &["path", "dentry", "path", "dentry"], None),
    ("path_truncate", &["path"], None),
    ("file_truncate", &["file"], None),
    ("path_chmod", &["path"], None),
    ("path_chown", &["path"], None),
    ("inode_setattr", &["dentry", "iattr"], Some(DentryHook::SetAttr)),
    ("inode_setxattr", &["dentry"], Some(DentryHook::SetXattr)),
    ("inode_removexattr", &["dentry"], Some(DentryHook::RemoveXattr)),
    ("inode_set_acl", &["dentry"], Some(DentryHook::SetAcl)),
    ("inode_remove_acl", &["dentry"], Some(DentryHook::RemoveAcl)),
    ("inode_file_setattr", &["dentry"], Some(DentryHook::FileSetAttr)),
    ("task_kill", &["task_struct"], None),
    ("task_alloc", &["task_struct"], None),
    ("ptrace_access_check", &["task_struct"], None),
    ("sb_mount", &["char", "path", "char"], None),
    ("fs_context_parse_param", &["fs_context"], None),
];

/// The hooks that Linux 6.1 lacks.
const NEWER_HOOKS: &[&str] =
    &["file_truncate", "inode_set_acl", "inode_remove_acl", "inode_file_setattr"];

/// Where one mechanism's programs attach in this kernel.
#[derive(Default)]
pub(crate) struct HookTargets {
    /// Each hook with the BTF id of its function. [`CANARY_HOOK`] is first.
    pub functions: Vec<(&'static str, u32)>,
    /// For each [`DentryHook`], which argument is the dentry.
    pub dentry_argument: [u32; 6],
}

impl HookTargets {
    /// Fails if a hook is missing, or has arguments that its program would misread.
    pub(crate) fn find(types: &BtfTypes<'_>, mechanism: Mechanism) -> Result<Self> {
        let (prefix, option) = match mechanism {
            Mechanism::Lsm => ("bpf_lsm_", "CONFIG_BPF_LSM"),
            Mechanism::Override => ("security_", "CONFIG_SECURITY"),
        };
        let mut targets = Self::default();
        for &(hook, expected, movable) in HOOKS {
            let (id, arguments) = match types.function(&format!("{prefix}{hook}")) {
                Some(function) => function,
                None if NEWER_HOOKS.contains(&hook) => continue,
                None if hook == CANARY_HOOK => bail!("this kernel was built without {option}"),
                None => bail!("this kernel has no {hook} hook; it needs CONFIG_SECURITY_PATH"),
            };
            let mut first = 0;
            if let Some(movable) = movable {
                first = arguments.iter().take_while(|&name| name != b"dentry").count();
                targets.dentry_argument[movable as usize] = first as u32;
            }
            let found = arguments[first..].iter().take(expected.len()).copied();
            ensure!(
                found.eq(expected.iter().map(|name| name.as_bytes())),
                "this kernel has changed the arguments of its {hook} hook: update agentwatch"
            );
            targets.functions.push((hook, id));
        }
        Ok(targets)
    }
}
