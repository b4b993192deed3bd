//! `agentwatch policy`.

use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use serde_json::json;

use super::output::Printer;
use crate::config::{HostConfig, PolicyFiles};
use crate::policies::TomlFile;
use crate::protocol::{Connection, NO_DAEMON, Request};
use crate::records::VERSION;
use crate::sys::{BytePath, Instance};

const RELOAD_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the host policy and the files in policy.d
    Validate {
        /// Check only this file, before it is installed
        file: Option<PathBuf>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Have the daemon read the host policy again, and fail if it cannot
    Reload,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (instance, mut out) = (Instance::from_env(), Printer::new());
    match args.command {
        Command::Validate { file, json: true } => {
            let checked = validate(&instance, file);
            let error = checked.as_ref().err().map(|error| format!("{error:#}"));
            out.json(&json!({"v": VERSION, "type": "policy", "valid": error.is_none(), "error": error, "files": checked.as_ref().ok()}))?;
            checked?;
        }
        Command::Validate { file, json: false } => {
            let files = validate(&instance, file)?;
            files.iter().try_for_each(|file| out.line(format_args!("{file} is valid")))?;
            if files.is_empty() {
                out.line(format_args!(
                    "There is no {}, so the defaults apply.",
                    BytePath::from(instance.host_policy())
                ))?;
            }
        }
        Command::Reload => {
            let daemon = Connection::open_within(&instance, Some(RELOAD_TIMEOUT))?;
            daemon.context(NO_DAEMON)?.ask(&Request::Reload)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the files that were checked.
fn validate(instance: &Instance, file: Option<PathBuf>) -> Result<Vec<BytePath>> {
    let sources = match &file {
        Some(path) => {
            let missing = || format!("there is no file {}", BytePath::from(&**path));
            PolicyFiles::of(vec![TomlFile::open(path)?.with_context(missing)?])
        }
        None => PolicyFiles::read(instance)?,
    };
    let config = HostConfig::parse(&sources)?;
    let paths = Vec::from_iter(sources.files.into_iter().map(|it| it.path));
    if file.is_none() {
        for path in paths.iter().chain([&instance.host_policy_dir().into()]) {
            ensure!(
                path.metadata().ok().is_none_or(|it| it.mode() & 0o004 != 0),
                "users cannot read {path}, so their hooks would refuse every write outside a session: run `chmod go+rX {path}`"
            );
        }
        if rustix::process::geteuid().is_root() {
            config.export.check_files()?;
        }
    }
    Ok(paths)
}
