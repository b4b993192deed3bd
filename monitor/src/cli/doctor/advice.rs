//! How to turn a security module on, on this distribution.

use std::env::consts::ARCH;
use std::fs;

const GRUB_DIR: &str = "/etc/default/grub.d";
/// `CONFIG_LSM` of Microsoft's 6.6 and 6.18 kernels, and `bpf`.
const WSL_MODULES: &str =
    "landlock,lockdown,yama,loadpin,safesetid,integrity,selinux,apparmor,tomoyo,bpf";

/// The facts about this machine that the advice depends on.
pub(crate) struct Machine {
    /// `ID` and the words of `ID_LIKE`, from os-release.
    family: Vec<String>,
    wsl: bool,
    /// It is arm64 with Linux before 6.4, which cannot attach a program to a kernel function.
    lacks_trampolines: bool,
    /// The active security modules, where securityfs shows them.
    active: Option<String>,
}

impl Machine {
    pub(crate) fn this() -> Self {
        let read = |path| fs::read_to_string(path).ok();
        let release = read("/etc/os-release").or_else(|| read("/usr/lib/os-release"));
        let kernel = read("/proc/sys/kernel/osrelease").unwrap_or_default();
        Self::new(&release.unwrap_or_default(), &kernel, ARCH, read("/sys/kernel/security/lsm"))
    }

    fn new(os_release: &str, kernel: &str, arch: &str, active: Option<String>) -> Self {
        let values = os_release
            .lines()
            .filter_map(|line| line.strip_prefix("ID=").or_else(|| line.strip_prefix("ID_LIKE=")));
        let words = values.flat_map(|value| value.trim_matches(['"', '\'']).split_whitespace());
        let version = kernel.split('.').take(2).map_while(|number| number.parse::<u32>().ok());
        Self {
            lacks_trampolines: arch == "aarch64" && version.lt([6, 4]),
            family: words.map(String::from).collect(),
            wsl: kernel.to_lowercase().contains("microsoft"),
            active: active.map(|list| list.trim().to_owned()).filter(|list| !list.is_empty()),
        }
    }

    /// What to do to get `module`, which a canary has shown not to work.
    pub(crate) fn how_to_enable(&self, module: &str) -> String {
        if module == "bpf" && self.lacks_trampolines {
            return "On arm64 it needs Linux 6.4 or later: install a newer kernel.".into();
        }
        let option = if module == "bpf" { "CONFIG_BPF_LSM" } else { "CONFIG_SECURITY_LANDLOCK" };
        let is = |names: &[&str]| self.family.iter().any(|id| names.contains(&id.as_str()));
        let (list, check) = match &self.active {
            Some(active) if active.split(',').any(|name| name == module) => {
                return format!(
                    "`{module}` is an active security module, yet cannot be used here: a container, \
                     a seccomp filter or the kernel's own policy forbids it. Run agents on the host, \
                     or in a virtual machine with a stock kernel."
                );
            }
            Some(active) => (format!("lsm={active},{module}"), ""),
            // WSL2 does not mount securityfs.
            None if self.wsl => (format!("lsm={WSL_MODULES}"), ""),
            None => (
                format!("lsm=LIST,{module}"),
                " LIST is what /sys/kernel/security/lsm shows once securityfs is mounted; if it has the \
                 module already, a container or the kernel's own policy forbids its use.",
            ),
        };
        let how = if self.wsl {
            format!(
                "In Windows, run `wsl --update`, put `kernelCommandLine = {list}` under `[wsl2]` in \
                 %UserProfile%\\.wslconfig, run `wsl --shutdown`, and start WSL again."
            )
        } else if is(&["debian", "ubuntu"]) {
            // A file of its own, since cloud images override /etc/default/grub from this directory.
            format!(
                "Run `sudo mkdir -p {GRUB_DIR} && echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX \
                 {list}\"' | sudo tee {GRUB_DIR}/99-lsm.cfg && sudo update-grub`, and reboot."
            )
        } else if is(&["fedora", "rhel", "centos", "amzn"]) {
            format!("Run `sudo grubby --update-kernel=ALL --args={list}`, and reboot.")
        } else {
            format!("Add `{list}` to the kernel's command line in your boot loader, and reboot.")
        };
        format!(
            "{how}{check} Then run `agentwatch doctor` again. The kernel must be built with {option}=y."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advice_fits_the_machine() {
        let cases = [
            (
                "ID=pop\nID_LIKE=\"ubuntu debian\"",
                "6.8.0",
                Some("yama\n"),
                "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX lsm=yama,bpf\"' | sudo tee",
            ),
            ("ID=\"rocky\"\nID_LIKE=\"rhel fedora\"", "6.12.0", Some("selinux"), "grubby"),
            ("ID=ubuntu", "6.6.87.2-microsoft-standard-WSL2", None, "tomoyo,bpf` under `[wsl2]`"),
            ("ID=debian", "6.1.0", Some("landlock,bpf"), "yet cannot be used"),
            ("", "6.1.0", None, "boot loader"),
        ];
        for (release, kernel, active, words) in cases {
            let advice = Machine::new(release, kernel, "x86_64", active.map(String::from))
                .how_to_enable("bpf");
            assert!(advice.contains(words), "{advice}");
        }
    }

    #[test]
    fn an_old_arm64_kernel_must_be_replaced() {
        for (kernel, is_old) in [("6.1.0-30-arm64", true), ("6.4.0", false), ("6.12.9", false)] {
            let advice = Machine::new("", kernel, "aarch64", None).how_to_enable("bpf");
            assert_eq!(advice.contains("newer kernel"), is_old, "{advice}");
        }
    }
}
