//! The filters that the reading commands share.

use std::path::{self, Path};

use anyhow::{Context as _, Result};
use jiff::civil::{DateTime, Time};
use jiff::{Span, Timestamp, ZonedDateTime};

use super::lookup;
use crate::storage::{Kind, Query};
use crate::sys::BytePath;
use crate::sys::path::resolve;

#[derive(clap::Args)]
pub(crate) struct Filter {
    /// Only this session; the start of its id is enough
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only from this long ago (10m, 2h, 3d) or this time (14:30, 2026-12-25, RFC 3339)
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Timestamp>,
}

impl Filter {
    /// The query for these types under the filters, and under `path`.
    pub(crate) fn query(&self, kinds: &[Kind], path: Option<&Path>) -> Result<Query> {
        let session = self.session.as_deref().map(|id| lookup::session(Some(id))).transpose()?;
        Ok(Query {
            session: session.map(|(id, _)| id),
            path: path.map(canonical_path).transpose()?,
            since: self.since,
            ..Query::of(kinds)
        })
    }
}

/// `path` as records hold it: absolute, with symlinks resolved.
pub(crate) fn canonical_path(path: &Path) -> Result<BytePath> {
    Ok(resolve(&path::absolute(path).context("cannot make the path absolute")?).into())
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    since_at(text, &ZonedDateTime::now())
        .ok_or("write a duration such as 10m, 2h or 3d, or a time such as 14:30 or 2026-12-25")
}

fn since_at(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if let Ok(time) = text.parse::<Timestamp>() {
        return Some(time);
    }
    let zoned = if let Ok(time) = text.parse::<DateTime>() {
        time.to_zoned_datetime(now.time_zone().clone())
    } else if let Ok(span) = text.parse::<Span>() {
        now.checked_sub(span.abs())
    } else {
        // A bare number would pass for an hour of the day.
        let time = text.parse::<Time>().ok().filter(|_| text.contains(':'))?;
        let today = now.with().time(time).build().ok()?;
        if today > *now { today.yesterday() } else { Ok(today) }
    };
    Some(zoned.ok()?.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_takes_durations_and_local_times() {
        let now = "2026-12-25T10:00:00+02:00[+02:00]".parse().unwrap();
        for (text, expected) in [
            ("90s", "2026-12-25T07:58:30Z"),
            ("1h30m", "2026-12-25T06:30:00Z"),
            ("2 days ago", "2026-12-23T08:00:00Z"),
            ("09:30", "2026-12-25T07:30:00Z"),
            ("23:00", "2026-12-24T21:00:00Z"),
            ("2026-12-01", "2026-11-30T22:00:00Z"),
            ("2026-12-01 12:00", "2026-12-01T10:00:00Z"),
            ("2026-12-01T12:00:00Z", "2026-12-01T12:00:00Z"),
        ] {
            assert_eq!(since_at(text, &now), expected.parse().ok(), "{text}");
        }
        assert!(["", "10", "soon"].iter().all(|text| since_at(text, &now).is_none()));
    }
}
