//! `agentwatch who`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::output::{Printer, Style};
use super::view::filter::{Filter, canonical_path};
use super::view::lookup::Lookup;
use super::view::words::{self, text};
use super::view::{RecordWithCursor, source};
use crate::records::{Body, Outcome, Record, SessionId, Write};
use crate::storage::{Cursor, Kind, Query};
use crate::sys::BytePath;

/// How many writes of one call are listed.
const MAX_WRITES_SHOWN: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or directory, which need not exist any more
    path: PathBuf,
    #[command(flatten)]
    filter: Filter,
    /// Look at no more than the newest N changes
    #[arg(long, short = 'n', value_name = "N", default_value_t = 20_000)]
    last: usize,
    /// Print each change as a line of JSON, with the tool and command of its call
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Attributed<'a> {
    #[serde(flatten)]
    write: RecordWithCursor<'a>,
    tool: Option<&'a str>,
    command: Option<&'a str>,
}

/// The writes of one call, or of one session outside its calls.
struct CallWrites<'a> {
    time: Timestamp,
    session: &'a SessionId,
    writes: Vec<&'a Write>,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let query =
        Query { last: Some(args.last), ..args.filter.query(&[Kind::Write], Some(&args.path))? };
    let path = query.path.clone().unwrap_or_default();
    let mut records = source::all(query.clone())?;
    let truncated = records.len() >= args.last;
    if let Some(link) = link_itself(&args.path) {
        records.extend(source::all(Query { path: Some(link), ..query })?);
        records.sort_by_key(|(cursor, _)| *cursor);
        records.dedup_by_key(|(cursor, _)| *cursor);
    }
    records.retain(|(_, record)| {
        write_of(record).is_some_and(|write| write.outcome != Outcome::Failed)
    });

    let mut out = Printer::new();
    if args.json { print_json(&mut out, &records) } else { print_groups(&mut out, &records) }?;
    out.flush()?;
    if truncated {
        let count = words::count(args.last as u64, "change");
        eprintln!("These are from the newest {count}; --last looks further back.");
    } else if records.is_empty() && !args.json {
        eprintln!("No session on record changed {path}.");
    }
    Ok(ExitCode::SUCCESS)
}

/// A symlink has a history of its own, beside that of its target.
fn link_itself(path: &Path) -> Option<BytePath> {
    let path = std::path::absolute(path).ok().filter(|path| path.is_symlink())?;
    Some(canonical_path(path.parent()?).ok()?.join(path.file_name()?).into())
}

fn write_of(record: &Record) -> Option<&Write> {
    if let Body::Write(write) = &record.body { Some(write) } else { None }
}

fn print_json(out: &mut Printer, records: &[(Cursor, Record)]) -> Result<()> {
    let mut lookup = Lookup::default();
    records.iter().try_for_each(|(cursor, record)| {
        let call =
            write_of(record).and_then(|write| lookup.call(&record.session, write.call.as_ref()?));
        out.json(&Attributed {
            write: RecordWithCursor { record, cursor: *cursor },
            tool: call.as_ref().map(|call| &*call.tool),
            command: call.as_ref().and_then(|call| call.command.as_deref()),
        })
    })
}

fn print_groups(out: &mut Printer, records: &[(Cursor, Record)]) -> Result<()> {
    let (mut groups, mut indexes) = (Vec::new(), FxHashMap::default());
    for (_, record @ Record { time, session, .. }) in records {
        let Some(write) = write_of(record) else { continue };
        let key = (session, write.call.as_ref().ok_or(write.verdict));
        let index = *indexes.entry(key).or_insert_with(|| {
            groups.push(CallWrites { time: *time, session, writes: Vec::new() });
            groups.len() - 1
        });
        groups[index].writes.push(write);
    }
    let mut lookup = Lookup::default();
    for CallWrites { time, session, writes } in groups {
        let (root, first) = (lookup.root(session), writes[0]);
        let by = match &first.call {
            Some(id) => {
                let call = lookup.call(session, id).map(|call| {
                    format!(
                        "{} {}  ",
                        out.paint(Style::CALL, text(&call.tool)),
                        words::call_input(&call, &root)
                    )
                });
                let id = words::call_id(id, first.agent.as_deref());
                call.unwrap_or_default() + &out.paint(Style::DIM, id)
            }
            None => words::no_call(first.verdict).into(),
        };
        out.line(format_args!(
            "{}  {}  {by}",
            words::date_time(time),
            out.paint(Style::BOLD, text(session))
        ))?;
        for write in writes.iter().take(MAX_WRITES_SHOWN) {
            let style = if write.outcome == Outcome::Denied { Style::RED } else { Style::PLAIN };
            let process = format!("{} (pid {})", words::program(&write.exe), write.pid);
            let description = out.paint(style, words::describe_write(write, &root));
            out.line(format_args!("    {description}  {}", out.paint(Style::DIM, process)))?;
        }
        if writes.len() > MAX_WRITES_SHOWN {
            out.line(format_args!(
                "    and {} more",
                words::number((writes.len() - MAX_WRITES_SHOWN) as u64)
            ))?;
        }
    }
    Ok(())
}
