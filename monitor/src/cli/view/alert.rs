//! An alert as a card: what was allowed beside what happened, and what to do next.

use std::path::Path;

use anyhow::Result;

use super::words::{self, text};
use crate::cli::output::{Printer, Style};
use crate::records::{Alert, Call, Record};

/// A line of a card: its label, and its text.
pub(crate) type Fact = (&'static str, String);

/// The facts of an alert: the call, the write, the process and the rule.
pub(crate) fn facts(alert: &Alert, root: &Path) -> Vec<Fact> {
    let mut facts = Vec::new();
    if let Some(call) = &alert.denied {
        facts.push(("refused", call_line(call, root)));
    }
    match (&alert.allowed, &alert.call) {
        (Some(call), _) => {
            facts.push(("allowed", call_line(call, root)));
            let declared = match &call.paths[..] {
                [] if call.opaque => "no path; the gate could not see into the command".into(),
                [] => "no path".into(),
                paths => words::paths(paths, root),
            };
            facts.push(("declared", declared));
        }
        (None, Some(id)) => facts.push(("call", words::call_id(id, alert.agent.as_deref()))),
        (None, None) => {}
    }
    if let Some(write) = &alert.write {
        // Whole paths, so that there is no doubt of what was touched.
        let whole = match &write.to {
            Some(to) => format!("{} → {to}", write.path),
            None => write.path.to_string(),
        };
        facts.push((
            "did",
            words::describe_write(write, root).replacen(&words::object(write, root), &whole, 1),
        ));
        let chain =
            if alert.chain.is_empty() { std::slice::from_ref(&write.exe) } else { &alert.chain };
        let chain: Vec<_> = chain.iter().map(words::program).collect();
        facts.push(("process", format!("{} (pid {})", chain.join(" → "), write.pid)));
    } else if let Some(path) = &alert.path {
        facts.push(("path", path.to_string()));
    }
    facts.extend(alert.policy.iter().map(|rule| ("rule", text(rule))));
    facts
}

fn call_line(call: &Call, root: &Path) -> String {
    let id = words::call_id(&call.call, call.agent.as_deref());
    format!("{}: {}  [{id}]", text(&call.tool), words::call_input(call, root))
}

/// The alert's count if it is above 1, and a mark if it is uncertain.
pub(crate) fn qualifiers(alert: &Alert) -> String {
    let count =
        if alert.count > 1 { format!(" ×{}", words::number(alert.count)) } else { String::new() };
    format!("{count}{}", if alert.certain { "" } else { " (uncertain)" })
}

/// Prints the card of `alert`, the body of `record`, with these facts.
pub(crate) fn print(
    out: &mut Printer,
    record: &Record,
    alert: &Alert,
    facts: &[Fact],
) -> Result<()> {
    let rule = out.paint(Style::ALARM, format_args!(" {} ", alert.rule.name()));
    let id = out.paint(Style::BOLD, text(&alert.id));
    out.line(format_args!("{} {rule} {id}{}", words::date_time(record.time), qualifiers(alert)))?;
    out.line(format_args!("  {}", text(&alert.message)))?;
    let advice = (!alert.advice.is_empty()).then(|| ("next", text(&alert.advice)));
    for (label, fact) in facts.iter().chain(&advice) {
        out.line(format_args!("  {} {fact}", out.paint(Style::DIM, format_args!("{label:<9}"))))?;
    }
    Ok(())
}
