//! `agentwatch stop`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;

use super::output::Printer;
use super::view::{lookup, words};
use crate::hook::caller;
use crate::launcher::daemon_client::unexpected_reply;
use crate::protocol::{ConnectionError, ErrorCode, Reply, Request, Stopped};
use crate::records::VERSION;
use crate::sys::Instance;

/// How long the daemon may take. Its own limits, on killing and on restores, add up to less.
const REPLY_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The session; the start of its id is enough
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: String,
    /// Print what was done as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct StoppedLine<'a> {
    v: u32,
    r#type: &'static str,
    #[serde(flatten)]
    stopped: &'a Stopped,
}

pub(crate) fn main(Args { session, json }: Args) -> Result<ExitCode> {
    let stopped = stop(&session)?;
    let mut out = Printer::new();
    if json {
        out.json(&StoppedLine { v: VERSION, r#type: "stopped", stopped: &stopped })?;
    } else {
        out.line(describe(&stopped))?;
    }
    out.flush()?;
    if !stopped.stored {
        eprintln!(
            "agentwatch: its last records are not stored (is the disk full?): see the daemon's log"
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn stop(given: &str) -> Result<Stopped> {
    let mut daemon = caller::require_user(&Instance::from_env(), "stop")?.context(
        "no daemon is running, and only the daemon can stop a session: root can start one with \
         `sudo systemctl start agentwatch`",
    )?;
    // The daemon is asked even if the store lacks the session, as it does when the disk is full.
    let (session, if_not_running) = match lookup::session(Some(given)) {
        Ok((id, _)) => (id.clone(), anyhow!("session {id} has already ended")),
        Err(error) => (given.into(), error),
    };
    daemon.set_timeout(Some(REPLY_TIMEOUT))?;
    match daemon.ask(&Request::Stop { session }) {
        Ok(Reply::Stopped(stopped)) => Ok(stopped),
        Ok(_) => Err(unexpected_reply()),
        Err(ConnectionError::Refused(refusal)) if refusal.code == ErrorCode::NoSession => {
            Err(if_not_running)
        }
        // The oldest daemons send no code, so only the message tells.
        Err(ConnectionError::Refused(refusal)) if refusal.message.contains("unknown variant") => {
            bail!(
                "the running daemon is too old to stop a session: restart it with `sudo systemctl \
                 restart agentwatch`, which keeps the sessions"
            )
        }
        Err(error @ ConnectionError::Refused(_)) => Err(error.into()),
        Err(error) => Err(error).context("the session may still be running"),
    }
}

fn describe(Stopped { session, watch, signalled, killed, nested, .. }: &Stopped) -> String {
    if *watch {
        return format!("Ended the watch {session}. Its processes got no signal, and run on.");
    }
    let processes = |count: usize| format!("{count} process{}", if count == 1 { "" } else { "es" });
    let mut text = format!("Stopped session {session}: sent SIGTERM to {}", processes(*signalled));
    if *killed > 0 {
        text += &format!(", then killed {} that had not exited", processes(*killed));
    }
    if !nested.is_empty() {
        let count = words::count(nested.len() as u64, "nested session");
        text += &format!(". {count} ended with it: {}", nested.join(", "));
    }
    text + "."
}
