//! Booting a guest, and judging what it prints.

use std::io::{BufRead as _, BufReader};
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use anyhow::{Context as _, Result, bail};
use tempfile::TempDir;

use super::image;
use crate::cargo;
use crate::process::{Checked as _, search_path, step};

/// How long one boot may last.
const TIME_LIMIT: Duration = Duration::from_secs(40 * 60);

/// Mounts the second disk and hands over to the `init` on it, so that the image holds no logic.
const FIRST_COMMANDS: &str = "export PATH=/usr/sbin:/usr/bin; mount -t devtmpfs dev /dev; \
    modprobe -a virtio_pci virtio_blk; mount /dev/vda /payload; exec bash /payload/init";

/// One of Debian's kernels.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kernel {
    /// The oldest that agentwatch supports.
    #[value(name = "6.1")]
    V6_1,
    /// A recent long-term release.
    #[value(name = "6.12")]
    V6_12,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        })
    }
}

/// What runs as process 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Init {
    /// A shell, which is up in seconds.
    Shell,
    /// systemd.
    Systemd,
}

/// One way to start a guest.
#[derive(Clone, Copy)]
pub struct Boot {
    /// Its kernel.
    pub kernel: Kernel,
    /// Its first process.
    pub init: Init,
    /// Whether BPF LSM is active, as on Debian, or not, as on Ubuntu.
    pub bpf_lsm: bool,
}

impl fmt::Display for Boot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let init = if self.init == Init::Systemd { ", systemd" } else { "" };
        let lsm = if self.bpf_lsm { "" } else { ", no BPF LSM" };
        write!(f, "Linux {}{init}{lsm}", self.kernel)
    }
}

/// The files for a guest. Every boot starts from the same state.
pub struct Guest {
    image: PathBuf,
    work: TempDir,
}

impl Guest {
    /// A guest with nothing added to the image.
    pub fn new() -> Result<Self> {
        let image = image::ensure()?;
        let work = tempfile::Builder::new().prefix("guest-").tempdir_in(cargo::target_dir()?)?;
        let guest = Self { image, work };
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

    /// Runs a bash script as root in each of `boots` at once, with its output shown. Returns how
    /// many tests passed in each.
    pub fn run(&self, boots: &[Boot], script: &str) -> Result<Vec<Result<u32>>> {
        fs::write(self.payload().join("script"), script)?;
        self.make_disk()?;
        Ok(thread::scope(|scope| {
            let running: Vec<_> =
                boots.iter().map(|&it| scope.spawn(move || self.boot(it))).collect();
            running.into_iter().map(|it| it.join().unwrap_or_else(|p| resume_unwind(p))).collect()
        }))
    }

    fn boot(&self, boot: Boot) -> Result<u32> {
        step(&format!("Booting {boot}"));
        let mut qemu = self.qemu(boot).spawn().context("cannot start qemu")?;
        let console = watch(boot.kernel, qemu.stdout.take().context("qemu has no output")?);
        qemu.kill()?;
        qemu.wait()?;
        console.and_then(Console::verdict).context(boot)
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

    fn qemu(&self, Boot { kernel, init, bpf_lsm }: Boot) -> Command {
        let lsm = if bpf_lsm { "" } else { "lsm=landlock,lockdown,yama,apparmor" };
        let init = if init == Init::Systemd { "systemd" } else { "shell" };
        // Mitigations and the scrubbing of memory only slow an emulated guest down.
        let options = format!(
            "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 oops=panic \
             mitigations=off init_on_alloc=0 no_timer_check cryptomgr.notests {lsm} \
             init=/bin/sh -- -c \"{FIRST_COMMANDS} {init}\""
        );
        let root = self.image.join("root.img").display().to_string().replace(',', ",,");
        let mut qemu = Command::new("qemu-system-x86_64");
        // Always emulated: on nested virtual machines /dev/kvm can exist and yet hang.
        // One CPU: with two, qemu can run stale code after the kernel has patched itself to attach a
        // program, and the guest crashes.
        qemu.args(["-accel", "tcg", "-smp", "1", "-m", "2G", "-nic", "none", "-no-reboot"]);
        qemu.args(["-nodefaults", "-display", "none", "-serial", "stdio", "-snapshot"]);
        qemu.args(["-drive", &format!("file={root},format=raw,if=none,id=root")]);
        qemu.args(["-device", "nvme,drive=root,serial=root"]);
        qemu.args(["-drive", "file=payload.img,format=raw,if=virtio", "-append", &options]);
        qemu.arg("-kernel").arg(self.image.join(format!("vmlinuz-{kernel}")));
        qemu.current_dir(&self.work).stdin(Stdio::null()).stdout(Stdio::piped());
        qemu
    }
}

/// Shows the console until the guest has finished.
fn watch(kernel: Kernel, output: impl io::Read + Send + 'static) -> Result<Console> {
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        BufReader::new(output).split(b'\n').map_while(Result::ok).try_for_each(|l| sender.send(l))
    });
    let deadline = Instant::now() + TIME_LIMIT;
    let mut console = Console::default();
    while console.status.is_none() {
        let line = match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => line,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => bail!("not finished after {TIME_LIMIT:?}"),
        };
        let line = String::from_utf8_lossy(&line);
        console.read(line.trim_end());
        println!("[{kernel}] {}", line.trim_end());
    }
    Ok(console)
}

/// What a guest has said so far.
#[derive(Default)]
struct Console {
    passed: u32,
    status: Option<String>,
}

impl Console {
    fn read(&mut self, line: &str) {
        if let Some((_, counts)) = line.split_once("test result: ok. ") {
            self.passed += counts.split(' ').next().and_then(|n| n.parse().ok()).unwrap_or(0);
        } else if let Some(status) = line.strip_prefix("guest finished: ") {
            self.status = Some(status.into());
        }
    }

    fn verdict(self) -> Result<u32> {
        match self.status.as_deref() {
            Some("ok") => Ok(self.passed),
            Some(failure) => bail!("{failure}"),
            None => bail!("the guest died before it finished"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(output: &'static str) -> Result<u32> {
        watch(Kernel::V6_1, output.as_bytes())?.verdict()
    }

    #[test]
    fn only_a_guest_that_finishes_well_passes() {
        let good =
            "test result: ok. 2 passed;\r\ntest result: ok. 3 passed;\r\nguest finished: ok\r\n";
        assert_eq!(judge(good).unwrap(), 5);
        assert!(judge("guest finished: the script failed\n").is_err());
        assert!(judge("Kernel panic - not syncing\n").is_err());
    }
}
