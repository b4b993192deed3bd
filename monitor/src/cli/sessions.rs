//! `agentwatch sessions`.

use std::process::ExitCode;

use anyhow::Result;

use super::output::{Printer, Style};
use super::view::filter::Filter;
use super::view::{source, words};
use crate::records::{Body, Record, Session, SessionState};
use crate::storage::{Kind, Query};

const COLUMNS: [&str; 9] =
    ["SESSION", "STARTED", "UID", "STATE", "MODE", "WRITES", "ALERTS", "ROOT", "COMMAND"];
const COMMAND_WIDTH: usize = 60;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only sessions that still have processes
    #[arg(long)]
    running: bool,
    /// Print each session as a line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let mut query = Query { latest: true, ..args.filter.query(&[Kind::Session], None)? };
    // A running session is listed however old its last record is, so `--since` is applied below.
    let since = query.since.take();
    let (mut out, mut rows) = (Printer::new(), Vec::new());
    source::each(query, |_, record| {
        let Body::Session(session) = &record.body else { return Ok(()) };
        if session.state == SessionState::Ended && (args.running || Some(record.time) < since) {
            return Ok(());
        }
        if args.json {
            return out.json(&record);
        }
        rows.push((
            if session.alerts > 0 { Style::RED } else { Style::PLAIN },
            row(&record, session),
        ));
        Ok(())
    })?;
    if !rows.is_empty() {
        rows.insert(0, (Style::BOLD, COLUMNS.map(String::from)));
        print_table(&mut out, &rows)?;
    } else if !args.json {
        eprintln!("No sessions. Start one with `agentwatch run -- COMMAND`.");
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn row(record: &Record, session: &Session) -> [String; COLUMNS.len()] {
    [
        words::text(&record.session),
        words::date_time(session.started.unwrap_or(record.time)).to_string(),
        session.uid.to_string(),
        words::state(session),
        words::label(&session.mode),
        words::number(session.writes),
        words::number(session.alerts),
        words::home_relative(&session.root),
        words::clip(&words::subject(session), COMMAND_WIDTH),
    ]
}

fn print_table(out: &mut Printer, rows: &[(Style, [String; COLUMNS.len()])]) -> Result<()> {
    let widest = |column: usize| rows.iter().map(|(_, row)| row[column].chars().count()).max();
    let widths: Vec<_> = (0..COLUMNS.len()).filter_map(widest).collect();
    for (style, row) in rows {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}  "));
        out.line(out.paint(*style, cells.collect::<String>().trim_end()))?;
    }
    Ok(())
}
