//! `agentwatch status`.

mod clients;
mod facts;
mod text;

use std::process::ExitCode;

use anyhow::Result;

use self::facts::Status;
use super::launch::working_directory;
use super::output::Printer;
use crate::sys::Instance;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(Args { json }: Args) -> Result<ExitCode> {
    let status = Status::gather(&Instance::from_env(), &working_directory()?)?;
    let mut out = Printer::new();
    if json {
        out.json(&status)?;
    } else {
        text::print(&status, &mut out)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
