//! Shows what an undo or a redo will do.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use crate::cli::output::{Printer, Style};
use crate::cli::part::Part;
use crate::cli::view::words;
use crate::history::undo::{Direction, Obstacle, Plan, Step};
use crate::launcher::summary::say;
use crate::records::VERSION;
use crate::sys::BytePath;

/// The most paths of one kind that are listed, unless it is a dry run.
const MAX_LISTED: usize = 30;

#[derive(Clone, Copy)]
pub(super) enum Form {
    Short,
    Full,
    Json,
}

#[derive(Serialize)]
struct Line<'a> {
    v: u32,
    r#type: &'static str,
    session: &'a str,
    action: &'static str,
    path: BytePath,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    #[serde(skip)]
    is_dir: bool,
}

pub(super) fn print(
    out: &mut Printer,
    part: &Part,
    plan: &Plan,
    direction: Direction,
    form: Form,
) -> Result<()> {
    let (command, title) =
        if direction == Direction::Undo { ("undo", "Undo") } else { ("redo", "Redo") };
    let session = &*part.session;
    let line = |path: &Path, (action, note), is_dir| Line {
        v: VERSION,
        r#type: command,
        session,
        action,
        path: path.into(),
        note,
        is_dir,
    };
    let is_dir = |step: &Step| {
        step.to.version.is_dir() || step.to.version.is_absent() && step.from.version.is_dir()
    };
    let steps = plan.steps.iter().map(|(path, step)| line(path, describe(step), is_dir(step)));
    let left =
        plan.left.iter().map(|(path, why)| line(path, ("leave", Some((*why).into())), false));
    let obstacles = plan.obstacles.iter().map(|(path, it)| line(path, explain(it), false));
    // What a person must not miss comes last, and is not crowded out by the rest.
    let (plain, noted) = steps.partition(|line| line.note.is_none());
    let groups: [(Vec<_>, _); 4] = [
        (plain, Style::GREEN),
        (noted, Style::YELLOW),
        (left.collect(), Style::YELLOW),
        (obstacles.collect(), Style::RED),
    ];

    if let Form::Json = form {
        part.notes().for_each(|note| say(words::text(note)));
        return groups.iter().flat_map(|(lines, _)| lines).try_for_each(|line| out.json(line));
    }
    let root = words::home_relative(&part.overview.root);
    match plan.steps.is_empty() && plan.obstacles.is_empty() {
        true => out.line(format_args!("Nothing to {command} of session {session}, in {root}."))?,
        false => out.line(format_args!("{title} of session {session}, in {root}:"))?,
    }
    for (lines, style) in groups {
        let most = if let Form::Full = form { usize::MAX } else { MAX_LISTED };
        for Line { action, path, note, is_dir, .. } in lines.iter().take(most) {
            let (action, dot) = (
                out.paint(style, format_args!("{action:<8}")),
                if path.as_bytes().is_empty() { "." } else { "" },
            );
            let note = note.as_ref().map(|it| format!(": {}", words::text(it))).unwrap_or_default();
            out.line(format_args!(
                "  {action} {dot}{path}{}{note}",
                if *is_dir { "/" } else { "" }
            ))?;
        }
        if let Some(more @ 1..) = lines.len().checked_sub(most) {
            out.line(format_args!(
                "  … and {} more, which `--dry-run` lists",
                words::number(more as u64)
            ))?;
        }
    }
    part.notes().try_for_each(|note| {
        out.line(out.paint(Style::YELLOW, format_args!("Note: {}.", words::text(note))))
    })
}

fn describe(step: &Step) -> (&'static str, Option<String>) {
    let action = match (&step.from.version, &step.to.version) {
        (_, to) if to.is_absent() => "remove",
        (from, _) if from.is_absent() => "create",
        _ => "change",
    };
    let moved =
        step.source.as_ref().map(|source| format!("moved here from {}", BytePath::from(&**source)));
    let lost = step
        .destroys_uncopied()
        .then(|| "what is there now has no copy, and is lost for good".into());
    (action, moved.or(lost))
}

fn explain(obstacle: &Obstacle) -> (&'static str, Option<String>) {
    let (action, why) = match obstacle {
        Obstacle::ChangedSince => ("conflict", "a later call or someone else has changed it too"),
        Obstacle::NoCopy => ("no-copy", "there is no copy of what was there"),
        Obstacle::Doubt(doubt) => ("conflict", doubt.reason()),
        Obstacle::OnlyCopy => ("no-copy", "what is there now has no copy, and would be lost"),
        Obstacle::NoParent => ("conflict", "its directory is no longer there"),
        Obstacle::NotEmpty => ("conflict", "the directory in its place holds other files"),
        Obstacle::Unreadable(error) => ("conflict", &**error),
    };
    (action, Some(why.into()))
}
