//! `agentwatch alerts`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`alerts` is not built yet")
}
