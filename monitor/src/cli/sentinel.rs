//! `agentwatch sentinel`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use super::grants;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: SentinelAction,
    /// Print JSON Lines
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum SentinelAction {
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
    let project = grants::of_current_project()?;
    let (active, open) = match action {
        SentinelAction::Activate { paths, ttl } => {
            (project.activate(&grants::absolute_globs(&paths)?, ttl)?, true)
        }
        SentinelAction::Deactivate => (project.deactivate()?, false),
        SentinelAction::Status => {
            let (active, error) = project.list()?;
            if let Some(error) = error {
                eprintln!("agentwatch: {error:#}. `agentwatch sentinel deactivate` removes it.");
            }
            (active, true)
        }
    };
    grants::print(&active, open, "no sentinel is open", json)
}
