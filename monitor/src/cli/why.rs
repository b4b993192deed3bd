//! `agentwatch why`.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use super::output::Printer;
use super::view::excerpt::Excerpt;
use super::view::history::HistorySource;
use super::view::words::{self, text};
use super::view::{RecordWithCursor, alert, lookup, source};
use crate::history::{Change, Selection};
use crate::records::{Alert, AlertRule, Body, Response, ResponseKind, SessionId};
use crate::shell::quote;
use crate::storage::{Kind, Query};
use crate::sys::BytePath;

const MAX_DIFF_LINES: usize = 40;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The id of the alert or refused call [default: the newest; with --json, the newest alert]
    alert: Option<String>,
    /// Print the alert, with its session's root and the responses to it, as a line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    alert: RecordWithCursor<'a>,
    root: &'a BytePath,
    responses: &'a [Response],
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let (cursor, record) = match args.alert.as_deref() {
        None if args.json => {
            lookup::one(Kind::Alert, None).or_else(|_| lookup::alert_or_refusal(None))
        }
        id => lookup::alert_or_refusal(id),
    }?;
    let alert = if let Body::Alert(alert) = &record.body { Some(&**alert) } else { None };
    // An alert is worth explaining even when its session's record is gone.
    let session = lookup::session(Some(&record.session)).ok().map(|(_, session)| session);
    let root = session.as_ref().map(|session| session.root.clone()).unwrap_or_default();
    let query = Query { session: Some(record.session.clone()), ..Query::of(&[Kind::Response]) };
    let responses = source::all(query)?.into_iter().filter_map(|(_, record)| match record.body {
        Body::Response(response) if alert.is_some_and(|it| responds_to(&response, it)) => {
            Some(*response)
        }
        _ => None,
    });
    let responses: &[_] = &responses.collect::<Vec<_>>();

    let mut out = Printer::new();
    if args.json {
        out.json(&Explained {
            alert: RecordWithCursor { record: &record, cursor },
            root: &root,
            responses,
        })?;
    } else {
        let mut facts = Vec::from_iter(alert.map(|alert| ("means", meaning(alert.rule).into())));
        facts.extend(session.iter().flat_map(|session| {
            let (id, subject) = (text(&record.session), words::subject(session));
            let root = format!("{root} ({})", words::mode_and_layers(session));
            [("session", format!("{id}: {subject}")), ("root", root)]
        }));
        facts.extend(alert::facts(&record, &root));
        if let Some(alert) = alert.filter(|alert| !alert.chain.is_empty()) {
            let programs: Vec<_> = alert.chain.iter().map(BytePath::to_string).collect();
            facts.push(("programs", programs.join(" → ")));
        }
        let refused = match &record.body {
            Body::Call(call) => Some(&**call),
            _ => alert.and_then(|alert| alert.denied.as_ref()),
        };
        facts.extend(
            refused.and_then(|call| call.reason.as_deref()).map(|it| ("gate said", text(it))),
        );
        facts.extend(responses.iter().map(|response| ("response", text(&response.message))));
        alert::print(&mut out, &record, &facts)?;
        if let Some((session, alert)) = session.as_ref().zip(alert) {
            print_diff(&mut out, &record.session, session.uid, alert)?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// What the alert's call changed in the project, or with no call, what became of its path.
fn print_diff(out: &mut Printer, session: &SessionId, uid: u32, alert: &Alert) -> Result<()> {
    let selection =
        alert.call.as_deref().map_or(Selection::All, |call| Selection::Call(call.into()));
    let Some((source, overview, mut changes)) =
        HistorySource::read_if_any(uid, session, &selection)
    else {
        return Ok(());
    };
    let is_named = |change: &Change| {
        alert.path.as_ref().is_some_and(|it| overview.root.join(&change.path).starts_with(it))
    };
    changes.retain(|change| alert.call.is_some() || is_named(change));
    let Excerpt { lines, is_cut } = Excerpt::new(&changes, &source, MAX_DIFF_LINES);
    if !lines.is_empty() {
        out.line("")?;
    }
    lines.iter().try_for_each(|(kind, line)| {
        out.line(format_args!("  {}", out.paint((*kind).into(), line)))
    })?;
    if is_cut {
        let call = alert
            .call
            .as_deref()
            .map(|call| format!(" --call {}", text(&quote(call))))
            .unwrap_or_default();
        out.line(format_args!("  … `agentwatch diff {session}{call}` shows the rest"))?;
    }
    Ok(())
}

fn responds_to(response: &Response, alert: &Alert) -> bool {
    let named = |path: &BytePath| {
        let to = alert.write.as_ref().and_then(|write| write.to.as_ref());
        alert.path.iter().chain(&alert.more_paths).chain(to).any(|own| path.starts_with(own))
    };
    alert.write.is_some()
        && !matches!(response.action, ResponseKind::Harmless | ResponseKind::NotFollowed)
        && response.call == alert.call
        && response.path.as_ref().is_none_or(named)
}

fn meaning(rule: AlertRule) -> &'static str {
    match rule {
        AlertRule::OutsideRoot => "a write, done or refused, outside where the session may write",
        AlertRule::ProtectedWrite => "a write, done or refused, to a protected path with no grant",
        AlertRule::AfterDeny => "another try at a path for which the gate had refused a call",
        AlertRule::UnexplainedWrite => "a change in the root that no allowed call accounts for",
        AlertRule::UnconfirmedCall => "a tool reported a change that the kernel did not see",
        AlertRule::HookSilent => "tool shells run, and the hook reports no calls",
        AlertRule::LeftSession => "a process moved out of the session's cgroup",
        AlertRule::EventsLost => "the record has a hole",
        AlertRule::ToolsElsewhere => "a tool call ran outside the session, where nothing sees it",
        AlertRule::MountRefused => "a layer refused a mount",
        AlertRule::ChangedOutside => {
            "a protected file changed from outside, after the session handed work to a service"
        }
        AlertRule::NotGuarded => "a session or a watched cgroup has less of a guard than it should",
        AlertRule::SharedServer => "a server for clients of any project started in the session",
    }
}
