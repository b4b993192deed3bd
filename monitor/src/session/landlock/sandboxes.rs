//! Clients that sandbox themselves with bubblewrap. It mounts, and Landlock forbids that.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use serde_json::Value;

const CAUSE: &str = "cannot start behind Landlock, which forbids mounts";
const OR_ELSE: &str =
    "or use `agentwatch run --mode audit`, or turn on BPF LSM (see `agentwatch doctor`)";

/// What to do about each sandbox that `command` is going to need.
pub fn notes(root: &Path, home: Option<&Path>, command: &[OsString]) -> Vec<String> {
    let mut notes = Vec::new();
    if starts(command, "bwrap") {
        notes.push(format!("bubblewrap {CAUSE}: run the command without it, {OR_ELSE}"));
    }
    if starts(command, "codex") && !codex_is_unsandboxed(home, command) {
        notes.push(format!(
            "Codex's sandbox {CAUSE}: start Codex with `--sandbox danger-full-access` and leave \
             the fencing to agentwatch, {OR_ELSE}"
        ));
    }
    if starts(command, "claude") && claude_is_sandboxed(root, home, command) {
        notes.push(format!(
            "Claude Code's sandbox {CAUSE}: start it with `--settings \
             '{{\"sandbox\":{{\"enabled\":false}}}}'` and leave the fencing to agentwatch, {OR_ELSE}"
        ));
    }
    notes
}

/// Whether `command` names `program`, also behind wrappers such as `env`, `npx` and `sh -c`.
pub fn starts(command: &[OsString], program: &str) -> bool {
    let mut words = command.iter().filter_map(|it| it.to_str()).flat_map(str::split_whitespace);
    words.any(|word| {
        let name = word.rsplit('/').next().unwrap_or(word);
        name.strip_prefix(program).is_some_and(|rest| matches!(rest, "" | ".js" | "-code"))
    })
}

fn codex_is_unsandboxed(home: Option<&Path>, command: &[OsString]) -> bool {
    const OFF: &str = "danger-full-access";
    let flags = [OFF, "--dangerously-bypass-approvals-and-sandbox", "--yolo"];
    let config = home.and_then(|home| read(&home.join(".codex/config.toml")));
    let config = config.and_then(|text| toml::from_str::<Value>(&text).ok());
    command.iter().filter_map(|it| it.to_str()).any(|it| flags.iter().any(|flag| it.contains(flag)))
        || config.is_some_and(|config| config["sandbox_mode"] == OFF)
}

/// The most specific settings that have a say decide, starting with the value of `--settings`.
fn claude_is_sandboxed(root: &Path, home: Option<&Path>, command: &[OsString]) -> bool {
    let project = [".claude/settings.local.json", ".claude/settings.json"].map(|it| root.join(it));
    let files = project.into_iter().chain(home.map(|home| home.join(".claude/settings.json")));
    let inline = command.iter().filter_map(|it| it.to_str().map(String::from));
    let texts = inline.chain(files.filter_map(|file| read(&file)));
    let mut settings = texts.filter_map(|text| serde_json::from_str::<Value>(&text).ok());
    settings.find_map(|it| it["sandbox"]["enabled"].as_bool()).unwrap_or(false)
}

fn read(file: &Path) -> Option<String> {
    file.is_file().then(|| fs::read_to_string(file).ok())?
}

#[cfg(test)]
mod tests {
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
