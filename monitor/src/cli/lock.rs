//! `agentwatch lock`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {}

pub fn main(_: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`lock` is not built yet")
}
