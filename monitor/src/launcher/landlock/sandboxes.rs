//! Clients that sandbox themselves with bubblewrap. It mounts, and Landlock forbids that.

use std::ffi::OsString;
use std::path::Path;

use crate::clients::{self, Start};

const CAUSE: &str = "cannot start behind Landlock, which forbids mounts";
const OR_ELSE: &str =
    "or use `agentwatch run --mode audit`, or turn on BPF LSM (see `agentwatch doctor`)";

/// What to do about each sandbox that `command` is going to need.
pub(crate) fn notes(root: &Path, home: Option<&Path>, command: &[OsString]) -> Vec<String> {
    let mut notes = Vec::new();
    if starts(command, &["bwrap"]) {
        notes.push(format!("bubblewrap {CAUSE}: run the command without it, {OR_ELSE}"));
    }
    let start = Start { command, root, home };
    for adapter in clients::all().filter(|adapter| starts(command, adapter.landlock.names)) {
        notes.extend((adapter.landlock.sandbox_off)(&start).map(|how| {
            let client = adapter.title;
            format!(
                "{client}'s sandbox {CAUSE}: {how} and leave the fencing to agentwatch, {OR_ELSE}"
            )
        }));
    }
    notes
}

/// Whether `command` names one of `programs`, also behind wrappers such as `env`, `npx` and `sh -c`.
pub(crate) fn starts(command: &[OsString], programs: &[&str]) -> bool {
    let mut words = command.iter().filter_map(|it| it.to_str()).flat_map(str::split_whitespace);
    words.any(|word| programs.contains(&word.rsplit('/').next().unwrap_or(word)))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_sandbox_that_will_start_gets_a_note() {
        let root = tempfile::tempdir().unwrap();
        let count = |command: &str| {
            let command: Vec<_> = command.split(' ').map(OsString::from).collect();
            notes(root.path(), None, &command).len()
        };
        assert_eq!(count("npx @openai/codex exec"), 1);
        assert_eq!(count("codex --sandbox danger-full-access"), 0);
        assert_eq!(count("/usr/bin/bwrap --bind / / true"), 1);
        assert_eq!(count("claude"), 0);
        fs::create_dir(root.path().join(".claude")).unwrap();
        let settings = root.path().join(".claude/settings.json");
        fs::write(settings, r#"{"sandbox":{"enabled":true}}"#).unwrap();
        assert_eq!(count("env A=1 claude"), 1);
        assert_eq!(count(r#"claude --settings {"sandbox":{"enabled":false}}"#), 0);
        assert_eq!(count("make"), 0);
    }
}
