//! `agentwatch undo` and `agentwatch redo`.

mod listing;

use std::io::{self, Write as _};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;

use self::listing::Form;
use super::output::Printer;
use super::part::{Part, PartArgs};
use super::view::words;
use crate::history::Selection;
use crate::history::undo::{Direction, Disk, Obstacle, Options, Plan};

#[derive(clap::Args)]
pub(crate) struct UndoArgs {
    #[command(flatten)]
    part: PartArgs,
    #[command(flatten)]
    how: How,
    /// Also take back changes that may be partly someone else's; never a later edit
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct RedoArgs {
    /// The session; the start of its id is enough [default: this project's newest]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    #[command(flatten)]
    how: How,
}

#[derive(clap::Args)]
struct How {
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Leave the paths that have a conflict or no copy, and do the rest
    #[arg(long)]
    partial: bool,
    /// Print each path as a line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn undo(UndoArgs { part, how, force }: UndoArgs) -> Result<ExitCode> {
    carry_out(&part.read(true, how.dry_run)?, Direction::Undo, &how, force)
}

pub(crate) fn redo(RedoArgs { session, how }: RedoArgs) -> Result<ExitCode> {
    carry_out(
        &Part::read(session.as_deref(), &Selection::LastUndo, !how.dry_run)?,
        Direction::Redo,
        &how,
        false,
    )
}

fn carry_out(part: &Part, direction: Direction, how: &How, force: bool) -> Result<ExitCode> {
    let Part { session, source, overview, changes } = part;
    let disk = Disk::open(overview)?;
    let options =
        Options { direction, force, is_resumed: disk.has_unfinished(), started: overview.started };
    let plan = Plan::new(changes, &disk, options);
    let mut out = Printer::new();
    let form = match how {
        How { json: true, .. } => Form::Json,
        How { dry_run: true, .. } => Form::Full,
        _ => Form::Short,
    };
    listing::print(&mut out, part, &plan, direction, form)?;
    out.flush()?;
    if !how.partial {
        refuse_obstacles(&plan, direction, overview.is_whole)?;
    }
    if how.dry_run {
        return Ok(ExitCode::SUCCESS);
    }
    let count = words::count(plan.steps.len() as u64, "path");
    if !plan.steps.is_empty() && !how.yes {
        confirm(&format!("Change {count}?"))?;
    }
    if direction == Direction::Undo {
        let undone: Vec<_> =
            plan.steps.values().flat_map(|step| step.changes.iter().copied()).collect();
        disk.apply(&plan, source, || source.mark(session, &undone, true))?;
    } else {
        disk.apply(&plan, source, || Ok(()))?;
        let redone = changes.iter().filter(|change| !plan.obstacles.contains_key(&*change.path));
        source.mark(session, &redone.map(|change| change.id).collect::<Vec<_>>(), false)?;
    }
    match direction {
        _ if how.json || plan.steps.is_empty() => {}
        Direction::Undo => out.line(format_args!(
            "Undid the changes to {count}. `agentwatch redo {session}` makes them again."
        ))?,
        Direction::Redo => out.line(format_args!("Made the changes to {count} again."))?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn refuse_obstacles(plan: &Plan, direction: Direction, is_whole: bool) -> Result<()> {
    ensure!(
        is_whole || direction == Direction::Redo,
        "nothing was changed, since the history may lack some changes: `--partial` takes back those that it has"
    );
    if plan.obstacles.is_empty() {
        return Ok(());
    }
    let is_forceable = |it: &Obstacle| matches!(it, Obstacle::Doubt(_) | Obstacle::OnlyCopy);
    let force = match direction == Direction::Undo && plan.obstacles.values().any(is_forceable) {
        true => ", and `--force` goes on despite a doubt",
        false => "",
    };
    let count = words::count(plan.obstacles.len() as u64, "path");
    bail!(
        "nothing was changed, because of a conflict or a missing copy at {count}. `--partial` does the rest{force}"
    )
}

fn confirm(question: &str) -> Result<()> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        bail!("nothing was changed, since there was no answer: `--yes` goes on without one");
    }
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}
