//! `agentwatch health`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::output::Printer;
use super::view::words;
use crate::launcher::daemon_client::unexpected_reply;
use crate::protocol::{Connection, Health, NO_DAEMON, Reply, Request};
use crate::records::VERSION;
use crate::sys::Instance;

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct HealthLine {
    v: u32,
    r#type: &'static str,
    healthy: bool,
    /// Why the daemon gave no answer.
    error: Option<String>,
    #[serde(flatten)]
    health: Health,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (health, error) = match ask() {
        Ok(health) => (health, None),
        Err(error) => (Health::default(), Some(format!("{error:#}"))),
    };
    let healthy = error.is_none() && health.problems.is_empty();
    let mut out = Printer::new();
    if args.json {
        out.json(&HealthLine { v: VERSION, r#type: "health", healthy, error, health })?;
    } else if healthy {
        let layer = health.refuses_with.map_or("no layer that refuses", |layer| layer.title());
        let watches = health.watches;
        out.line(format_args!(
            "healthy: the daemon has {layer}, and {watches} [[watch]] table(s)"
        ))?;
    } else {
        for problem in error.iter().chain(health.problems.iter().map(|it| &it.message)) {
            out.line(format_args!("not healthy: {}", words::text(problem)))?;
        }
    }
    // Dropping it flushes. An explicit flush would exit with success on a closed pipe.
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn ask() -> Result<Health> {
    let daemon = Connection::open_within(&Instance::from_env(), Some(TIMEOUT))?;
    let mut daemon = daemon.context(NO_DAEMON)?;
    match daemon.ask(&Request::Health)? {
        Reply::Health(health) => Ok(health),
        _ => Err(unexpected_reply()),
    }
}
