//! Whether the kernel preempts its own code, and so can skip a `fmod_ret` program.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader};

/// Names the model in force, as in `none (voluntary) full`. Lockdown hides it.
const DEBUGFS_FILE: &str = "/sys/kernel/debug/sched/preempt";
/// The kernel's variable that holds the model, as an index of [`MODELS`].
const VARIABLE: &str = " preempt_dynamic_mode";
const MODELS: [&str; 4] = ["none", "voluntary", "full", "lazy"];

/// Where the kernel's preemption model is found.
pub(crate) enum Preemption {
    /// It was chosen when the kernel was built.
    Fixed {
        preempts: bool,
    },
    /// It can be switched while the kernel runs, and is in debugfs.
    InDebugfs,
    /// The same, and it is in the variable at this address.
    InVariable(u64),
    Hidden,
}

impl Preemption {
    pub(crate) fn find() -> Self {
        match is_fixed_to_preempt(&rustix::system::uname().version().to_string_lossy()) {
            Some(preempts) => Self::Fixed { preempts },
            None if model_in_debugfs().is_some() => Self::InDebugfs,
            None => address_of_variable().map_or(Self::Hidden, Self::InVariable),
        }
    }

    /// Why a check can be skipped now, if it can. `read` gives the integer at a kernel address.
    pub(crate) fn why_skippable(
        &mut self,
        read: impl FnOnce(u64) -> Option<u32>,
    ) -> Option<String> {
        if matches!(self, Self::InDebugfs) && model_in_debugfs().is_none() {
            *self = Self::find();
        }
        let model = match *self {
            Self::Fixed { preempts } => {
                return preempts.then(|| "this kernel is built to preempt its own code".into());
            }
            Self::InDebugfs => model_in_debugfs(),
            Self::InVariable(address) => {
                read(address).and_then(|index| MODELS.get(index as usize)).map(|&it| it.into())
            }
            Self::Hidden => None,
        };
        match model.as_deref() {
            Some("none" | "voluntary") => None,
            Some(model) => Some(format!("this kernel preempts its own code (preempt={model})")),
            None => Some("this kernel does not show whether it preempts its own code".into()),
        }
    }
}

/// What `uname -v` says, or `None` for a kernel that can switch.
fn is_fixed_to_preempt(version: &str) -> Option<bool> {
    match version.split(' ').find(|word| word.starts_with("PREEMPT")) {
        Some("PREEMPT_DYNAMIC") => None,
        word => Some(word.is_some()),
    }
}

fn model_in_debugfs() -> Option<String> {
    let text = fs::read_to_string(DEBUGFS_FILE).ok()?;
    Some(text.split_once('(')?.1.split_once(')')?.0.into())
}

/// Needs `CONFIG_KALLSYMS_ALL` and `CAP_SYSLOG`, without which every address is shown as 0.
fn address_of_variable() -> Option<u64> {
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
    let line = lines.map_while(Result::ok).find(|line| line.ends_with(VARIABLE))?;
    u64::from_str_radix(line.split_once(' ')?.0, 16).ok().filter(|&address| address != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_names_a_model_that_is_fixed() {
        let versions = [
            ("#1 SMP PREEMPT_DYNAMIC Debian 6.1.170-1 (2026-04-30)", None),
            ("#1 SMP PREEMPT_RT Debian 6.12.9-1", Some(true)),
            ("#1 SMP PREEMPT Tue Jan 2", Some(true)),
            ("#21-Ubuntu SMP Fri Oct 4", Some(false)),
        ];
        for (version, preempts) in versions {
            assert_eq!(is_fixed_to_preempt(version), preempts, "{version}");
        }
    }

    #[test]
    fn only_a_model_that_is_known_not_to_preempt_is_trusted() {
        let why = |value| Preemption::InVariable(1).why_skippable(|_| value);
        assert_eq!([why(Some(0)), why(Some(1))], [None, None]);
        assert!(why(Some(3)).unwrap().contains("preempt=lazy"));
        assert!(why(Some(4)).is_some() && why(None).is_some());
    }
}
