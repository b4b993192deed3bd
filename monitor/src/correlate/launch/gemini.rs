//! Gemini CLI runs the command in a subshell, with lines before and after that collect its jobs.

use super::base_name;
use crate::record::Name;

pub fn is_program(program: &Name) -> bool {
    matches!(base_name(program), "gemini" | "gemini.js")
        || program.ends_with("gemini-cli/dist/index.js")
}

/// The tool's command, or as much of it as a cut script holds.
pub fn command(script: &str) -> Option<String> {
    let (preamble, rest) = script.split_once("\"$_bgpids_file\"' EXIT\n")?;
    let command = rest.rsplit_once("\n)\n__code=$?").map_or(rest, |(command, _)| command);
    preamble.contains("_bgpids_file=").then(|| command.to_owned())
}
