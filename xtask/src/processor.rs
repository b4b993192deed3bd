//! The processors that agentwatch is built for.

use std::process::Command;

use crate::process::is_installed;

pub const CROSS_COMPILER: &str = "aarch64-linux-gnu-gcc";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Arm64,
}

impl Processor {
    /// This machine's.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// As the kernel, rpm, qemu and Rust call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The program of binutils with this name, for this processor's files.
    pub fn tool(self, name: &str) -> Command {
        let prefix = format!("{}-linux-gnu-", self.name());
        Command::new(if self == Self::NATIVE { name.into() } else { prefix + name })
    }
}

/// Whether this machine has the cross compiler for arm64, or a way to get it.
pub fn can_build_arm64() -> bool {
    is_installed(CROSS_COMPILER) || is_installed("apt-get")
}
