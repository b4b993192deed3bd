//! The guests' root file system and kernels, made once from Debian's packages.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::process::{Checked as _, as_root, step};
use crate::processor::Processor;
use crate::{cache, system, workspace};

/// Returns the directory of `root.img` and the `vmlinuz-*` files.
pub fn ensure(processor: Processor) -> Result<PathBuf> {
    let (name, qemu) = match processor {
        Processor::X86_64 => ("guest", ("qemu-system-x86", "qemu-system-x86_64")),
        Processor::Arm64 => ("guest-arm64", ("qemu-system-arm", "qemu-system-aarch64")),
    };
    system::install(&[
        ("debian-archive-keyring", "/usr/share/keyrings/debian-archive-keyring.gpg"),
        ("e2fsprogs", "mkfs.ext4"),
        ("kmod", "depmod"),
        ("mmdebstrap", "mmdebstrap"),
        qemu,
    ])?;
    let script = workspace().join("xtask/guest/make-image.sh");
    // The guest runs programs that were linked here, so its C library must be no older.
    let suite = if system::glibc_minor()? > 36 { "trixie" } else { "bookworm" };
    cache::ensure(name, &format!("{suite}\n{}", fs::read_to_string(&script)?), |dir| {
        step("Making the guests' image, which takes a minute or two, once");
        as_root("making the guests' image", "sh")?
            .arg(&script)
            .args([suite, processor.debian_name()])
            .arg(dir)
            .run()
    })
}
