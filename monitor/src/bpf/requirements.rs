//! What loading the programs needs, checked so that a failure is one plain sentence.

use anyhow::{Result, anyhow, ensure};
use procfs::KernelVersion;
use rustix::thread::{CapabilitySet, capabilities};

const OLDEST_SUPPORTED: (u8, u8) = (6, 1);
/// A distribution's 5.14 may have all that is needed, backported. Nothing older has `cgroup.kill`.
const OLDEST_TRIED: (u8, u8) = (5, 14);

/// Runs `load`, if this process has the rights and the kernel has a chance.
pub(crate) fn checked<T>(load: impl FnOnce() -> Result<T>) -> Result<T> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    with_release(&release, || {
        let rights = capabilities(None)?.effective;
        ensure!(
            rights.contains(CapabilitySet::SYS_ADMIN)
                || rights.contains(CapabilitySet::BPF | CapabilitySet::PERFMON),
            "loading eBPF programs needs root: run this with sudo, or start the agentwatch service"
        );
        load()
    })
}

fn with_release<T>(release: &str, load: impl FnOnce() -> Result<T>) -> Result<T> {
    let version: Option<KernelVersion> = release.parse().ok();
    let is_below = |oldest| version.is_some_and(|it| (it.major, it.minor) < oldest);
    let too_old = || {
        anyhow!(
            "this kernel is Linux {release}, and agentwatch needs 6.1 or later: boot a newer one"
        )
    };
    ensure!(!is_below(OLDEST_TRIED), too_old());
    load().map_err(|error| if is_below(OLDEST_SUPPORTED) { too_old() } else { error })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_kernel_gets_one_sentence_in_place_of_the_verifiers_log() {
        let error = |release| {
            format!("{:#}", with_release::<()>(release, || Err(anyhow!("R1 invalid"))).unwrap_err())
        };
        for old in ["5.15.167.4-microsoft-standard-WSL2", "5.15.0-130-generic", "6.0.12", "4.19.0"]
        {
            assert!(
                error(old).contains("needs 6.1 or later") && !error(old).contains("R1"),
                "{old}"
            );
        }
        assert_eq!(error("6.1.0-59-cloud-amd64"), "R1 invalid");
        assert!(with_release("5.14.0-570.el9.x86_64", || Ok(())).is_ok());
    }
}
