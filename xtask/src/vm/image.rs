//! The guests' root file system and kernels, made once from Debian's packages.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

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
    let suite = suite(&Command::new("getconf").arg("GNU_LIBC_VERSION").text()?);
    cache::ensure("guest", &format!("{suite}\n{}", fs::read_to_string(&script)?), |dir| {
        step("Making the guests' image, which takes a minute or two, once");
        as_root("making the guests' image", "sh")?.arg(&script).arg(suite).arg(dir).run()
    })
}

/// The oldest Debian release whose C library can run programs that were linked against `libc`.
fn suite(libc: &str) -> &'static str {
    let minor = libc.trim().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if minor > Some(36) { "trixie" } else { "bookworm" }
}
