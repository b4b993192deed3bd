//! The command of a companion: a second registration, for a client that does not read the root's
//! settings when it starts in a subdirectory. It runs the hook only where no other one does.

use std::path::{Path, PathBuf};

use super::settings_file;
use crate::shell::quote;

/// Ends the command with success. A client takes input that is left unread for a failure.
const SKIP: &str = "exec cat >/dev/null;";
const SEARCH: &str =
    r#"grep -qsE '"command" *: *"([^"]|\\")*(agentwatch.? hook|block-harness-edit)'"#;
/// What `SEARCH` finds in a command.
const SEARCHED: [&str; 3] = ["agentwatch hook", "agentwatch' hook", "block-harness-edit"];

/// A companion's command, taken apart.
pub(crate) struct Companion<'a> {
    /// It runs only for a client that started strictly beneath this directory.
    pub beneath: Option<PathBuf>,
    /// What it runs then.
    pub command: &'a str,
}

impl<'a> Companion<'a> {
    /// The whole command. `start_dir` is a shell word, and `settings` a path from there.
    pub(crate) fn text(&self, start_dir: &str, settings: &str) -> String {
        let elsewhere = self.beneath.as_ref().map(|root| {
            let root = quote(&root.to_string_lossy());
            format!("case {start_dir} in {root}/*) ;; *) {SKIP}; esac; ")
        });
        let (elsewhere, command) = (elsewhere.unwrap_or_default(), self.command);
        format!("{elsewhere}{SEARCH} {start_dir}/{settings} && {SKIP} {command}")
    }

    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (before, after) = text.split_once(SEARCH)?;
        let command = after.split_once(SKIP)?.1.trim_start();
        if before.is_empty() {
            return Some(Self { beneath: None, command });
        }
        let root = before.strip_prefix("case ")?.split_once(" in ")?.1.rsplit_once("/*) ;; *) ")?.0;
        let unquoted = root.strip_prefix('\'').and_then(|it| it.strip_suffix('\''));
        let root = unquoted.map_or_else(|| root.into(), |it| it.replace(r"'\''", "'"));
        Some(Self { beneath: Some(root.into()), command })
    }

    /// Whether it is meant for a client that starts in `dir`.
    pub(crate) fn covers(&self, dir: &Path) -> bool {
        self.beneath.as_ref().is_none_or(|root| dir != root && dir.starts_with(root))
    }
}

/// Whether a companion leaves the hook to these settings.
pub(crate) fn gives_way_to(settings: &Path) -> bool {
    let settings = settings_file::read(settings);
    let events = settings["hooks"].as_object().into_iter().flat_map(|events| events.keys());
    let hooks = events.flat_map(|event| settings_file::entries(&settings, event));
    let mut commands = hooks.filter_map(|entry| entry.hook["command"].as_str());
    commands.any(|command| SEARCHED.iter().any(|it| command.contains(it)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_gives_its_parts_back() {
        for root in [None, Some("/p"), Some("/it's in /*) $a")] {
            let companion = Companion { beneath: root.map(Into::into), command: "aw hook" };
            let text = companion.text("\"$DIR\"", "settings.json");
            let parsed = Companion::parse(&text).unwrap();
            assert_eq!((parsed.beneath, parsed.command), (companion.beneath, "aw hook"));
        }
        assert!(Companion::parse("agentwatch hook").is_none());
    }
}
