//! `agentwatch daemon`.

use std::process::ExitCode;

use crate::daemon;
use crate::sys::Instance;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Exit when no session is left; this is how `run` starts a daemon for itself
    #[arg(long)]
    until_idle: bool,
    /// Let go of the kernel programs and cgroups that a stopped daemon left, and exit
    #[arg(long, conflicts_with = "until_idle")]
    release: bool,
    /// Do one task for the daemon, as one of its users
    #[arg(long, hide = true)]
    helper: Option<String>,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let instance = Instance::from_env();
    if let Some(task) = &args.helper {
        daemon::help(task)?;
    } else if !args.release {
        daemon::use_processes();
        daemon::serve(&instance, args.until_idle)?;
    } else if let count @ 1.. = daemon::release(&instance)? {
        eprintln!("agentwatch: released {count} session(s); their processes are no longer guarded");
    }
    Ok(ExitCode::SUCCESS)
}
