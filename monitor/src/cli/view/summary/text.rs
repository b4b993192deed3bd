//! A summary for a terminal.

use anyhow::Result;

use super::{NetEffect, SessionSummary, Step, count_by_effect};
use crate::cli::output::{Printer, Style};
use crate::cli::view::alert;
use crate::cli::view::words::{self, text};
use crate::records::Body;

/// The most lines for one step and effect, unless every path is asked for.
const MAX_STEP_LINES: usize = 200;
const COMMAND_WIDTH: usize = 400;

/// With `all`, by-products are listed and not counted.
pub(crate) fn print(summary: &SessionSummary, all: bool, out: &mut Printer) -> Result<()> {
    let SessionSummary { id, session, start, end, .. } = summary;
    let title = out.paint(Style::BOLD, format_args!("Session {}", text(id)));
    out.line(format_args!("{title}  {}", words::subject(session)))?;
    out.line(format_args!("  in {} ({})", session.root, words::mode_and_layers(session)))?;
    let (began, took) = (words::date_time(*start), words::elapsed(*start, *end));
    out.line(format_args!(
        "  {began}, {took}, {}: {}",
        words::state(session),
        words::totals(session)
    ))?;
    let net = NetEffect::ALL.iter().zip(count_by_effect(summary.files()));
    let net: Vec<_> =
        net.map(|(effect, n)| format!("{} {}", words::number(n), effect.name())).collect();
    out.line(format_args!("  net: {}", net.join(", ")))?;
    for caveat in summary.caveats() {
        out.line(format_args!("  {} {caveat}", out.paint(Style::ALARM, "incomplete:")))?;
    }
    for step in summary.steps.iter().filter(|step| step.is_reported()) {
        out.line("")?;
        print_step(summary, step, all, out)?;
    }
    for record in &summary.alerts {
        if let Body::Alert(alert) = &record.body {
            out.line("")?;
            alert::print(out, record, &alert::alert_facts(alert, &session.root))?;
        }
    }
    let events = summary.other_events();
    for (index, (time, event)) in events.iter().enumerate() {
        out.line(format_args!(
            "{}{} {event}",
            if index == 0 { "\n" } else { "" },
            words::time_of_day(*time)
        ))?;
    }
    Ok(())
}

fn print_step(summary: &SessionSummary, step: &Step, all: bool, out: &mut Printer) -> Result<()> {
    let (tool, input) = summary.title(step);
    let parts = [
        Some(out.paint(Style::DIM, words::time_of_day(step.time))),
        step.is_denied().then(|| out.paint(Style::ALARM, "REFUSED")),
        step.not_followed.then(|| out.paint(Style::YELLOW, "NOT FOLLOWED")),
        Some(out.paint(Style::CALL, tool)),
        (!input.is_empty()).then(|| if all { input } else { words::clip(&input, COMMAND_WIDTH) }),
        step.id().map(|id| out.paint(Style::DIM, format_args!(" {id}"))),
        step.uncertain.then(|| "(partly uncertain)".into()),
    ];
    out.line(parts.into_iter().flatten().collect::<Vec<_>>().join(" "))?;
    let (lines, limit) = if all {
        (
            step.changes
                .iter()
                .map(|change| (change.effect, summary.display_path(change)))
                .collect(),
            usize::MAX,
        )
    } else {
        (summary.folded(step), MAX_STEP_LINES)
    };
    for run in lines.chunk_by(|a, b| a.0 == b.0) {
        let effect = run[0].0;
        let style = [Style::GREEN, Style::YELLOW, Style::RED, Style::ALARM][effect as usize];
        let label = out.paint(style, effect.name());
        run.iter()
            .take(limit)
            .try_for_each(|(_, name)| out.line(format_args!("  {label} {name}")))?;
        if run.len() > limit {
            let more = words::number((run.len() - limit) as u64);
            out.line(format_args!("  {label} {more} more, which --all lists"))?;
        }
    }
    Ok(())
}
