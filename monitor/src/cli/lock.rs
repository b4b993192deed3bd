//! `agentwatch lock`.

use std::process::ExitCode;

use super::grants;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only in this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> anyhow::Result<ExitCode> {
    let closed = grants::of_current_project()?.lock(grants::session(args.session.as_deref())?)?;
    grants::print(&closed, false, "you had nothing unlocked", args.json)
}
