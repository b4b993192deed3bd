//! What `sentinel`, `unlock` and `lock` share: their arguments and their output.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jiff::{Timestamp, Unit};
use serde::Serialize;

use super::output::Output;
use super::view::lookup;
use crate::grants::{ActiveGrant, Grants};
use crate::policies::{UserDirs, absolute_glob};
use crate::records::{GrantKind, SessionId, VERSION, parse_duration};
use crate::sys::{BytePath, Instance};

/// The grants of the project in the working directory.
pub(crate) fn here() -> Result<Grants> {
    Ok(Grants::new(Instance::from_env(), env::current_dir().context("no working directory")?))
}

/// `globs`, from the working directory.
pub(crate) fn absolute(globs: &[OsString]) -> Result<Vec<BytePath>> {
    let (cwd, places) = (env::current_dir()?, UserDirs::from_env());
    globs.iter().map(|glob| absolute_glob(glob, &cwd, &places)).collect()
}

/// Reads a time such as `90s` or `1h30m`.
pub(crate) fn lifetime(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text)
        .filter(|lifetime| !lifetime.is_zero())
        .ok_or("give a time such as 90s, 15m or 1h30m")
}

/// The whole id of the session that `--session` names by its start.
pub(crate) fn session(id: Option<&str>) -> Result<Option<SessionId>> {
    id.map(|id| Ok(lookup::session(Some(id))?.0)).transpose()
}

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    r#type: &'static str,
    #[serde(flatten)]
    held: &'a ActiveGrant,
}

/// Prints grants that are open, or else that have just been closed. `none` stands in for no grants.
pub(crate) fn print(held: &[ActiveGrant], open: bool, none: &str, json: bool) -> Result<ExitCode> {
    let mut out = Output::new();
    for one @ ActiveGrant { session, grant } in held {
        if json {
            out.json(&Line { v: VERSION, r#type: "grant", held: one })?;
            continue;
        }
        let kind = match grant.kind {
            GrantKind::Sentinel => "sentinel",
            GrantKind::Unlock => "unlock",
        };
        let left = grant.until.duration_since(Timestamp::now()).round(Unit::Second)?;
        let state = if open { format!("active for {left:#}") } else { "closed".to_owned() };
        let place = match (session, grant.kind) {
            (Some(id), _) => format!("in session {id}"),
            (None, GrantKind::Unlock) => "in new sessions and outside sessions".to_owned(),
            (None, GrantKind::Sentinel) => "outside sessions".to_owned(),
        };
        let paths: Vec<_> = grant.paths.iter().map(BytePath::to_string).collect();
        out.line(format_args!("{kind} {state} {place}: {}", paths.join(" ")))?;
    }
    if held.is_empty() && !json {
        out.line(none)?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
