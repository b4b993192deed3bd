//! `agentwatch history`.

use std::process::ExitCode;

use anyhow::Result;
use jiff::SignedDuration;
use rustix::process::geteuid;
use serde::Serialize;

use super::output::Printer;
use super::view::history::HistorySource;
use super::view::words;
use crate::history::{Answer, Ask, Usage, in_units};
use crate::launcher::daemon_client::unexpected_reply;
use crate::launcher::sudo::Invoker;
use crate::records::VERSION;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Remove the history of all your sessions that have ended, with their copies
    #[arg(long)]
    purge: bool,
    /// Print the sizes and bounds as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct UsageLine<'a> {
    v: u32,
    r#type: &'static str,
    #[serde(flatten)]
    usage: &'a Usage,
}

pub(crate) fn main(Args { purge, json }: Args) -> Result<ExitCode> {
    let uid = Invoker::find()?.map_or(geteuid().as_raw(), |invoker| invoker.owner.uid);
    let Answer::Usage(usage) =
        HistorySource::open(uid)?.ask(if purge { Ask::Purge } else { Ask::Usage })?
    else {
        return Err(unexpected_reply());
    };
    let mut out = Printer::new();
    if json {
        out.json(&UsageLine { v: VERSION, r#type: "history", usage: &usage })?;
    } else {
        print(&mut out, &usage, purge)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut Printer, usage: &Usage, has_purged: bool) -> Result<()> {
    let size = |bytes: i64| in_units(bytes.max(0).cast_unsigned());
    if has_purged {
        out.line(
            "Removed the history of the sessions that have ended. Running sessions keep theirs.",
        )?;
    }
    if !usage.enabled {
        out.line("The host policy turns history off.")?;
    }
    out.line(format_args!(
        "Your history takes {} of {}.",
        size(usage.bytes),
        in_units(usage.max_user)
    ))?;
    for project in &usage.projects {
        let running = if project.running > 0 {
            format!(", {} running", project.running)
        } else {
            String::new()
        };
        let sessions = words::count(project.sessions.cast_unsigned(), "session");
        out.line(format_args!(
            "  {:>10}  {}  ({sessions}{running})",
            size(project.bytes),
            words::home_relative(&project.root)
        ))?;
    }
    let age = match usage.max_age_seconds {
        seconds if seconds % 86_400 == 0 => format!("{}d", seconds / 86_400),
        seconds => format!("{:#}", SignedDuration::from_secs(seconds)),
    };
    let [file, project, user] = [usage.max_file, usage.max_project, usage.max_user].map(in_units);
    out.line(format_args!(
        "Bounds: max_file {file}, max_project {project}, max_user {user}, max_age {age}."
    ))?;
    out.line("Root sets them under [history] in the host policy.")
}
