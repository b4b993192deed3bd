//! `agentwatch unlock`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use super::grants;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The files to open, from the working directory
    #[arg(value_name = "GLOB", required = true)]
    paths: Vec<OsString>,
    /// How long they stay open
    #[arg(long = "for", value_name = "TIME", default_value = "15m", value_parser = grants::lifetime)]
    lifetime: Duration,
    /// Only in this session, instead of all in this project
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let paths = grants::absolute_globs(&args.paths)?;
    let active = grants::of_current_project()?.unlock(
        &paths,
        args.lifetime,
        grants::session(args.session.as_deref())?,
    )?;
    grants::print(&active, true, "nothing was unlocked", args.json)
}
