//! `agentwatch alerts`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::Printer;
use super::view::filter::Filter;
use super::view::lookup::Lookup;
use super::view::source::RecordSource;
use super::view::{RecordWithCursor, alert};
use crate::records::Body;
use crate::storage::{Cursor, Kind, Query};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only alerts about this file, or anything beneath this directory
    #[arg(long)]
    path: Option<PathBuf>,
    /// Wait for new alerts
    #[arg(long, short)]
    follow: bool,
    /// Resume after the alert with this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// Only the newest N
    #[arg(long, short = 'n', value_name = "N", conflicts_with = "after")]
    last: Option<usize>,
    /// Print an alert again, with a new cursor, each time that its count grows
    #[arg(long)]
    updates: bool,
    /// Print each alert as a line of JSON, with its cursor
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let query = args.filter.query(&[Kind::Alert], args.path.as_deref())?;
    let query = Query { after: args.after, last: args.last, latest: !args.updates, ..query };
    let mut source = RecordSource::new(query, args.follow);
    let (mut out, mut lookup, mut any) = (Printer::new(), Lookup::default(), false);
    while let Some(page) = source.next_page()? {
        for (cursor, record) in &page.records {
            match &record.body {
                Body::Alert(alert) if !args.json => {
                    if any {
                        out.line("")?;
                    }
                    let facts = alert::facts(alert, &lookup.root(&record.session));
                    alert::print(&mut out, record, alert, &facts)?;
                }
                _ => out.json(&RecordWithCursor { record, cursor: *cursor })?,
            }
            any = true;
        }
        out.flush()?;
    }
    if !any && !args.json {
        eprintln!("No alerts.");
    }
    Ok(ExitCode::SUCCESS)
}
