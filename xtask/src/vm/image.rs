//! The guests' root file system and kernels, made once from Debian's packages.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Checked as _, as_root, step};
use crate::{cache, system, workspace};

/// Returns the directory of `root.img` and the `vmlinuz-*` files.
pub fn ensure() -> Result<PathBuf> {
    system::install(&[
        ("debian-archive-keyring", "/usr/share/keyrings/debian-archive-keyring.gpg"),
        ("e2fsprogs", "mkfs.ext4"),
        ("mmdebstrap", "mmdebstrap"),
        ("qemu-system-x86", "qemu-system-x86_64"),
    ])?;
    let script = workspace().join("xtask/guest/make-image.sh");
    // The guest runs programs that were linked here, so its C library must be no older.
    let suite = if system::glibc_minor()? > 36 { "trixie" } else { "bookworm" };
    cache::ensure("guest", &format!("{suite}\n{}", fs::read_to_string(&script)?), |dir| {
        step("Making the guests' image, which takes a minute or two, once");
        as_root("making the guests' image", "sh")?.arg(&script).arg(suite).arg(dir).run()
    })
}
