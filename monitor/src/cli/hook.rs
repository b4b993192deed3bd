//! `agentwatch hook`.

use std::env;
use std::io::{self, Write as _};
use std::process::ExitCode;

use crate::hook;
use crate::sys::Instance;

/// Whether this process is the hook. It runs twice for every tool call, so it is told apart before
/// the parser for all other commands is built. A stray argument must not make it fail, either.
pub(crate) fn is_called() -> bool {
    let mut arguments = env::args_os().skip(1);
    arguments.next().is_some_and(|command| command == "hook" || command == "guard-check")
        && !arguments.any(|argument| argument == "--help" || argument == "-h")
}

/// Always succeeds: the clients run the tool if the hook fails.
pub(crate) fn main() -> ExitCode {
    if let Some(output) = hook::answer(&Instance::from_env(), io::stdin().lock()) {
        let _ = io::stdout().write_all(format!("{output}\n").as_bytes());
    }
    ExitCode::SUCCESS
}
