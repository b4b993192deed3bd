//! `agentwatch sentinel`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use super::grants;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Print JSON Lines
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Open some protected paths for a while
    Activate {
        /// The files to open, from the working directory
        #[arg(long = "path", value_name = "GLOB", required = true, num_args = 1..)]
        paths: Vec<OsString>,
        /// How long they stay open, up to the manifest's max_ttl
        #[arg(long, value_name = "TIME", default_value = "30m", value_parser = grants::lifetime)]
        ttl: Duration,
    },
    /// Close them again
    Deactivate,
    /// List what sentinels and unlocks have open
    Status,
}

pub(crate) fn main(Args { action, json }: Args) -> anyhow::Result<ExitCode> {
    let project = grants::here()?;
    let (held, open) = match action {
        Action::Activate { paths, ttl } => {
            (project.activate(&grants::absolute(&paths)?, ttl)?, true)
        }
        Action::Deactivate => (project.deactivate()?, false),
        Action::Status => {
            let (held, fault) = project.list()?;
            if let Some(fault) = fault {
                eprintln!("agentwatch: {fault:#}. `agentwatch sentinel deactivate` removes it.");
            }
            (held, true)
        }
    };
    grants::print(&held, open, "no sentinel is open", json)
}
