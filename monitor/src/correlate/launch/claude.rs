//! Claude Code runs `bash -c "PREAMBLE && eval 'CMD' < /dev/null && pwd -P >| FILE"`.

use super::base_name;
use crate::record::Name;

pub fn is_program(program: &Name) -> bool {
    matches!(base_name(program), "claude" | "claude.exe")
        || program.ends_with("claude-code/cli.js")
        || program.parent().is_some_and(|directory| directory.ends_with("claude/versions"))
}

/// The tool's command, or as much of it as a cut script holds.
pub fn command(script: &str) -> Option<String> {
    let (preamble, word) = match script.strip_prefix("eval ") {
        Some(word) => ("", word),
        None => script.split_once("&& eval ")?,
    };
    let (command, rest) = first_word(word);
    // A hook may use `eval` too, but it neither loads the snapshot nor saves the directory.
    let cut = rest.is_empty() && command.len() > super::DIGESTED;
    (cut || rest.contains("pwd -P") || preamble.contains("shell-snapshots")).then_some(command)
}

/// Unquotes the shell word that `text` starts with, even one that never closes.
fn first_word(text: &str) -> (String, &str) {
    let (mut word, mut quote) = (String::new(), None);
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (None, ' ') => break,
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if c == open => quote = None,
            (None, '\\') => word.extend(chars.next()),
            (Some('"'), '\\') if chars.as_str().starts_with(['"', '\\', '$', '`', '!']) => {
                word.extend(chars.next());
            }
            _ => word.push(c),
        }
    }
    (word, chars.as_str())
}
