//! Boots a guest with files and a script.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fmt, fs};

use anyhow::{Context as _, Result};
use tempfile::TempDir;

use super::disk::Disk;
use super::{console, image};
use crate::cargo;
use crate::process::{Checked as _, search_path, step};
use crate::processor::Processor;

/// Mounts the second disk and hands over to the `init` on it, so that the image holds no logic.
const FIRST_COMMANDS: &str = "export PATH=/usr/sbin:/usr/bin; mount -t devtmpfs dev /dev; \
    modprobe -a virtio_pci virtio_blk; mount /dev/vda /payload; exec bash /payload/init";

/// Claude Code needs SSE 4.2, which qemu's default CPU lacks.
const CPU_FOR_CLIENTS: &str = "Nehalem";

/// It also runs 32-bit programs, and has no pointer authentication, which is slow to emulate.
const CPU_FOR_ARM64: &str = "cortex-a72";

/// One of Debian's kernels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Kernel {
    /// The oldest that agentwatch supports.
    #[value(name = "6.1")]
    V6_1,
    /// A recent long-term release.
    #[value(name = "6.12")]
    V6_12,
    /// The newest that Debian has. It always preempts its own code.
    #[value(name = "7.x")]
    V7,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7 => "7.x",
        })
    }
}

/// What runs as process 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Init {
    /// A shell, which is up in seconds.
    Shell,
    Systemd,
}

/// Which layer a guest is set up for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    /// BPF LSM is active, as on Debian.
    Lsm,
    /// It is not, and the kernel is locked down, as on Ubuntu with Secure Boot.
    Override,
    /// The same, and the kernel preempts its own code.
    PreemptedOverride,
    /// BPF LSM is not active, and the tests' host policy turns `bpf-override` off.
    Landlock,
}

impl Layer {
    fn kernel_options(self) -> String {
        let ubuntu = "lsm=landlock,lockdown,yama,apparmor";
        match self {
            Self::Lsm => String::new(),
            Self::Override => format!("{ubuntu} lockdown=integrity"),
            Self::PreemptedOverride => format!("{ubuntu} lockdown=integrity preempt=full"),
            Self::Landlock => format!("{ubuntu} agentwatch.tests=landlock"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Boot {
    pub kernel: Kernel,
    pub init: Init,
    pub layer: Layer,
    pub disk: Option<Disk>,
    /// Never the default: on a nested virtual machine, /dev/kvm can exist and yet hang.
    pub kvm: bool,
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let init = if self.init == Init::Systemd { ", systemd" } else { "" };
        let lsm = match self.layer {
            Layer::Lsm => "",
            Layer::Override => ", bpf-override",
            Layer::PreemptedOverride => ", bpf-override, preempted",
            Layer::Landlock => ", Landlock",
        };
        let disk = self.disk.map(|disk| format!(", {}", disk.name())).unwrap_or_default();
        write!(f, "{}{init}{lsm}{disk}", self.kernel)
    }
}

/// The files for one boot. The image itself never changes.
pub struct Guest {
    processor: Processor,
    image: PathBuf,
    work: TempDir,
    /// A restart boots it again, with its disks as they are. Otherwise it ends the guest.
    pub may_reboot: bool,
}

impl Guest {
    /// A guest with nothing added to the image.
    pub fn new(processor: Processor) -> Result<Self> {
        let image = image::ensure(processor)?;
        let work = tempfile::Builder::new().prefix("guest-").tempdir_in(cargo::target_dir()?)?;
        let guest = Self { processor, image, work, may_reboot: false };
        fs::create_dir_all(guest.payload().join("files"))?;
        fs::write(guest.payload().join("init"), include_str!("../../guest/init.sh"))?;
        Ok(guest)
    }

    /// Makes a file of the host's appear at the absolute path `place`.
    pub fn add(&self, file: &Path, place: &Path) -> Result<()> {
        let copy = self.payload().join("files").join(place.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().context("a file needs a name")?)?;
        fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
        Ok(())
    }

    /// Runs a bash script as root, with its output shown. Returns how many tests passed.
    pub fn run(self, boot: Boot, script: &str) -> Result<u32> {
        fs::write(self.payload().join("script"), script)?;
        self.make_disk()?;
        step(&format!("Booting Linux {boot}"));
        let mut qemu = self.qemu(boot)?.spawn().context("cannot start qemu")?;
        let output = qemu.stdout.take().context("qemu has no output")?;
        let passed = console::watch(&boot.to_string(), output);
        qemu.kill()?;
        qemu.wait()?;
        step(&format!("Finished Linux {boot}"));
        passed.with_context(|| format!("Linux {boot}"))
    }

    fn payload(&self) -> PathBuf {
        self.work.path().join("payload")
    }

    fn make_disk(&self) -> Result<()> {
        fs::File::create(self.work.path().join("payload.img"))?.set_len(4 << 30)?;
        let mut mkfs = Command::new("mkfs.ext4");
        mkfs.args(["-q", "-O", "^has_journal", "-N", "4096", "-d", "payload", "payload.img"]);
        mkfs.current_dir(&self.work).env("PATH", search_path()).run()
    }

    fn qemu(&self, Boot { kernel, init, layer, disk, kvm }: Boot) -> Result<Command> {
        let lsm = layer.kernel_options();
        let is_arm64 = self.processor == Processor::Arm64;
        let console = if is_arm64 { "ttyAMA0" } else { "ttyS0" };
        let init = if init == Init::Systemd { "systemd" } else { "shell" };
        // Mitigations and the scrubbing of memory only slow an emulated guest down. So do random
        // addresses: qemu keeps translated code by address, and would translate libc for each exec.
        let options = format!(
            "root=/dev/nvme0n1 rootwait rw console={console} quiet panic=-1 oops=panic \
             mitigations=off init_on_alloc=0 norandmaps no_timer_check cryptomgr.notests {lsm} \
             init=/bin/sh -- -c \"{FIRST_COMMANDS} {init}\""
        );
        let escaped = |file: PathBuf| file.display().to_string().replace(',', ",,");
        let root = escaped(self.image.join("root.img"));
        let mut qemu = Command::new(format!("qemu-system-{}", self.processor.name()));
        if kvm {
            qemu.args(["-accel", "kvm", "-cpu", "host", "-smp", "2"]);
        } else {
            // One CPU: with two, qemu can run stale code after the kernel has patched itself to
            // attach a program, and the guest crashes.
            qemu.args(["-accel", "tcg", "-smp", "1"]);
            if is_arm64 {
                qemu.args(["-machine", "virt", "-cpu", CPU_FOR_ARM64]);
            } else if disk.is_some() {
                qemu.args(["-cpu", CPU_FOR_CLIENTS]);
            }
        }
        qemu.args(["-m", "2G", "-nic", "none"]).args((!self.may_reboot).then_some("-no-reboot"));
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-snapshot"]);
        qemu.args(["-drive", &format!("file={root},format=raw,if=none,id=root")]);
        qemu.args(["-device", "nvme,drive=root,serial=root"]);
        qemu.args(["-drive", "file=payload.img,format=raw,if=virtio", "-append", &options]);
        if let Some(disk) = disk {
            let disk = escaped(disk.ensure()?);
            qemu.args(["-drive", &format!("file={disk},format=raw,if=virtio")]);
        }
        qemu.arg("-kernel").arg(self.image.join(format!("vmlinuz-{kernel}")));
        qemu.current_dir(&self.work).stdin(Stdio::null()).stdout(Stdio::piped());
        Ok(qemu)
    }
}
