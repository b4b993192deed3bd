//! `agentwatch run`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`run` is not built yet")
}
