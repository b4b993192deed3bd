//! `agentwatch diff`.

use std::io::{self, IsTerminal as _};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use serde::Serialize;

use super::output::{Printer, Style};
use super::part::{Part, PartArgs};
use super::view::excerpt::line_text;
use super::view::words;
use crate::history::patch::{FilePatch, LineKind, NetChange, net_changes};
use crate::launcher::summary::say;
use crate::records::VERSION;
use crate::sys::{BytePath, escape};

/// The most paths that are named as not shown in full.
const MAX_REMARKS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    part: PartArgs,
    /// List the paths with their counts of lines, and print no patch
    #[arg(long)]
    stat: bool,
    /// Print each path as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct DiffLine<'a> {
    v: u32,
    r#type: &'static str,
    session: &'a str,
    path: &'a BytePath,
    change: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<&'a BytePath>,
    added: usize,
    removed: usize,
    binary: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

pub(crate) fn main(Args { part, stat, json }: Args) -> Result<ExitCode> {
    let part = part.read(false, false)?;
    let changes = net_changes(&part.changes);
    let mut out = if json || changes.is_empty() { Printer::new() } else { Printer::paged() };
    // Anywhere but at a terminal, standard output has nothing but what git can apply.
    let is_for_person = io::stdout().is_terminal() && !json;
    let mut notes: Vec<_> = part.notes().map(words::text).collect();
    notes.extend(
        changes
            .is_empty()
            .then(|| format!("nothing changed in that part of session {}", part.session)),
    );
    if !stat && !json {
        notes.extend(remarks(&changes));
    }
    for note in notes {
        if is_for_person { out.line(out.paint(Style::YELLOW, note))? } else { say(note) }
    }
    let mut totals = [0, 0];
    for change in &changes {
        let patch = FilePatch::new(change, &part.source, !is_for_person && !stat);
        let patch = patch.with_context(|| format!("cannot show {}", change.path))?;
        let counts = [LineKind::Added, LineKind::Removed].map(|kind| patch.count(kind));
        totals = [totals[0] + counts[0], totals[1] + counts[1]];
        if json {
            out.json(&json_line(&part, change, &patch, stat))?;
        } else if stat {
            out.line(stat_line(&out, change, &patch))?;
        } else if is_for_person {
            patch.lines.iter().try_for_each(|(kind, line)| {
                out.line(out.paint((*kind).into(), line_text(line)))
            })?;
        } else {
            patch.lines.iter().try_for_each(|(_, line)| out.bytes_line(line))?;
        }
    }
    if stat && !json && !changes.is_empty() {
        let ([added, removed], paths) = (totals, words::count(changes.len() as u64, "path"));
        out.line(format_args!("{paths}, +{added} -{removed}"))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// What the patch does not show of `change`.
fn remark(change: &NetChange) -> Option<String> {
    let between = change.follows_edit.then(|| "someone else edited it in between".into());
    let doubt = change.doubt.map(|doubt| doubt.reason().into());
    let all: Vec<_> = [change.beyond_git(), between, doubt].into_iter().flatten().collect();
    (!all.is_empty()).then(|| all.join("; "))
}

fn remarks(changes: &[NetChange]) -> Vec<String> {
    let followers = changes.iter().skip(1).map(Some).chain([None]);
    // A directory shows through its files.
    let shown_apart = changes.iter().zip(followers).filter(|(change, next)| {
        !(change.is_plain_directory()
            && next.is_some_and(|next| next.path.starts_with(&change.path)))
    });
    let line = |(change, _): (&NetChange, _)| {
        Some(format!("{} {}: {}", change.verb(), change.name(), remark(change)?))
    };
    let mut lines: Vec<_> = shown_apart.filter_map(line).collect();
    if lines.len() > MAX_REMARKS {
        let more = lines.split_off(MAX_REMARKS).len();
        lines.push(format!(
            "and {more} more that the patch does not show in full: `--stat` lists them"
        ));
    }
    lines
}

fn stat_line(out: &Printer, change: &NetChange, patch: &FilePatch) -> String {
    let count = |kind, sign, style| {
        (patch.count(kind) > 0)
            .then(|| out.paint(style, format_args!("{sign}{}", patch.count(kind))))
    };
    let facts = [
        count(LineKind::Added, '+', Style::GREEN),
        count(LineKind::Removed, '-', Style::RED),
        patch.is_binary.then(|| "binary".into()),
        remark(change).map(|it| out.paint(Style::YELLOW, format_args!("({it})"))),
    ];
    let facts: String = facts.into_iter().flatten().map(|fact| format!("  {fact}")).collect();
    format!("{:<8}{}{facts}", change.verb(), change.name())
}

fn json_line<'a>(
    part: &'a Part,
    change: &'a NetChange,
    patch: &FilePatch,
    stat: bool,
) -> DiffLine<'a> {
    let text = || patch.lines.iter().map(|(_, line)| escape::encode(line) + "\n").collect();
    DiffLine {
        v: VERSION,
        r#type: "diff",
        session: &part.session,
        path: &change.path,
        change: change.verb(),
        from: change.renamed_from.as_ref(),
        added: patch.count(LineKind::Added),
        removed: patch.count(LineKind::Removed),
        binary: patch.is_binary,
        note: remark(change),
        patch: (!stat).then(text),
    }
}
