//! `agentwatch hook`.

use std::env;
use std::io::{self, Write as _};
use std::process::ExitCode;

use crate::hook;
use crate::policies::ATTACH_FLAG;
use crate::sys::Instance;

/// For `--help` only: [`main`] reads the arguments itself.
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Outside a session, have the daemon make one of the client
    #[arg(long)]
    attach: bool,
}

/// Whether this process is the hook. It runs twice for every tool call, so it is told apart before
/// the parser for all other commands is built. A stray argument must not make it fail, either.
pub(crate) fn is_called() -> bool {
    let mut arguments = env::args_os().skip(1);
    arguments.next().is_some_and(|command| command == "hook" || command == "guard-check")
        && !arguments.any(|argument| argument == "--help" || argument == "-h")
}

/// Always succeeds: the clients run the tool if the hook fails.
pub(crate) fn main() -> ExitCode {
    let attach = env::args_os().skip(2).any(|argument| argument == ATTACH_FLAG);
    if let Some(output) = hook::answer_attaching(&Instance::from_env(), io::stdin().lock(), attach)
    {
        let _ = io::stdout().write_all(format!("{output}\n").as_bytes());
    }
    ExitCode::SUCCESS
}
