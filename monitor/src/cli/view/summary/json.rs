//! A summary as JSON Lines.

use anyhow::Result;
use serde_json::{Value, json};

use super::{NetEffect, SessionSummary, Step};
use crate::cli::output::Printer;
use crate::records::{Body, Record, VERSION};

/// Prints the session, a `changes` line for each step, and then the alerts and other events.
pub(crate) fn print(summary: &SessionSummary, out: &mut Printer) -> Result<()> {
    let session = Body::Session(summary.session.clone().into());
    out.json(&Record::new(summary.end, summary.id.clone(), session))?;
    for step in summary.steps.iter().filter(|step| step.is_reported()) {
        out.json(&changes(summary, step))?;
    }
    summary.alerts.iter().chain(&summary.events).try_for_each(|record| out.json(record))
}

fn changes(summary: &SessionSummary, step: &Step) -> Value {
    let call = step.call.as_deref();
    let mut line = json!({
        "v": VERSION,
        "type": "changes",
        "time": format!("{:.6}", step.time),
        "session": summary.id,
        "call": step.by.as_ref().ok(),
        "agent": call.map(|call| &call.agent),
        "tool": call.map(|call| &call.tool),
        "command": call.map(|call| &call.command),
        "decision": call.map(|call| call.decision),
        "verdict": step.by.as_ref().err(),
        "writes": step.writes,
        "certain": !step.uncertain,
    });
    if step.not_followed {
        line["not_followed"] = true.into();
    }
    for effect in NetEffect::ALL {
        let changes = step.changes.iter().filter(|change| change.effect == effect);
        line[effect.name()] = changes.map(|change| change.path.encode()).collect();
    }
    let moved = step.changes.iter().filter(|change| change.from.is_some());
    line["moved"] = moved.map(|change| json!({"from": change.from, "to": change.path})).collect();
    line
}
