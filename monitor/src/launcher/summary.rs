//! What `run` and `watch` tell the user at a session's start and end.

use std::fmt::Display;
use std::io::{self, Write as _};

use crate::protocol::{Changed, Finished};
use crate::records::{Body, Call, Layer, Mode, Session};
use crate::sys::{BytePath, printable};

/// Writes one line to standard error, which may be closed.
pub(crate) fn say(line: impl Display) {
    let _ = io::stderr().write_all(format!("agentwatch: {line}\n").as_bytes());
}

/// The line that names a session's layers.
pub(crate) fn opening(id: &str, session: &Session) -> String {
    let Session { root, mode, layers, .. } = session;
    let names = names(layers);
    let (doing, caveat) = match mode {
        Mode::Audit => ("only auditing", "; nothing is refused"),
        Mode::Enforce if session.refuses_all() || session.skippable.is_some() => ("enforcing", ""),
        Mode::Enforce if layers.contains(&Layer::Landlock) => {
            ("enforcing", "; protected files are put back after a change")
        }
        Mode::Enforce => ("enforcing", "; offenders are stopped only after their first change"),
    };
    let warning = session.skip_warning().map(|it| format!("; {it}")).unwrap_or_default();
    format!("session {id} is {doing} in {root} (layers: {names}{caveat}){warning}")
}

/// The same for a session whose client runs its tools outside it.
pub(crate) fn opening_without_tools(session: &str, root: &BytePath, layers: &[Layer]) -> String {
    let names = names(layers);
    format!("session {session} watches only the client, not its tools, in {root} (layers: {names})")
}

fn names(layers: &[Layer]) -> String {
    layers.iter().map(|layer| layer.title()).collect::<Vec<_>>().join(", ")
}

/// The closing record's session.
pub(crate) fn outcome(finished: &Finished) -> Option<&Session> {
    match &finished.closing.body {
        Body::Session(session) => Some(session),
        _ => None,
    }
}

/// What changed, the alerts, and how to see more.
pub(crate) fn closing(finished: &Finished) -> Vec<String> {
    let Some(session) = outcome(finished) else { return Vec::new() };
    let id = &finished.closing.session;
    let mut facts = vec![changes(&finished.changed), counted(session.writes, "write")];
    facts.extend((session.denied > 0).then(|| format!("{} refused", session.denied)));
    facts.extend((session.lost > 0).then(|| format!("{} more not recorded", session.lost)));
    facts.extend(
        (session.refused_calls > 0)
            .then(|| format!("{} refused by the hook", counted(session.refused_calls, "call"))),
    );
    facts.push(counted(session.alerts, "alert"));
    facts.extend(session.hook_unheard.then(|| "but no hook was heard".to_owned()));
    let mut lines = vec![facts.join(", ")];
    lines.extend(finished.alerts.iter().map(|alert| {
        let repeats = match alert.count {
            ..2 => String::new(),
            count if alert.more_paths.is_empty() => format!(" ({count} times)"),
            count => format!(" ({count} changes, to other paths too)"),
        };
        format!("  {}: {}{repeats}", alert.rule.name(), printable(alert.message.as_bytes()))
    }));
    lines.extend(finished.refusals.iter().map(refusal));
    lines.extend(session.unheard_warning());
    if let count @ 1.. = session.survivors.len() {
        let first: Vec<_> = session.survivors.iter().take(5).map(u32::to_string).collect();
        let more = if count > first.len() { ", …" } else { "" };
        lines.push(format!("still running, and still watched: pid {}{more}", first.join(", ")));
    }
    if let count @ 1.. = session.unguarded {
        lines.push(format!("the cgroup is no longer guarded, and has processes running: {count}"));
    }
    if !finished.unstored.is_empty() {
        lines.push("the daemon cannot write its store (is the disk full?): see its log".to_owned());
    }
    lines.extend(history_notes(finished));
    if session.alerts + session.refused_calls > 0 {
        lines.push(format!("see `agentwatch alerts --session {id}` and `agentwatch report {id}`"));
    } else if session.writes > 0 {
        lines[0] += &format!("; see `agentwatch report {id}`");
    }
    if finished.history.as_ref().is_some_and(|history| history.has_changes) {
        lines.push(format!(
            "`agentwatch diff {id}` shows the changes, and `agentwatch undo {id}` takes them back"
        ));
    }
    lines
}

/// The limits that the session's history has met.
pub(crate) fn history_notes(finished: &Finished) -> impl Iterator<Item = String> {
    finished.history.iter().flat_map(|history| &history.notes).map(|it| printable(it.as_bytes()))
}

fn refusal(call: &Call) -> String {
    let paths = Vec::from_iter(call.refused.iter().map(BytePath::to_string)).join(", ");
    let command = call.command.as_deref().and_then(|it| it.lines().next()).unwrap_or_default();
    let command = printable(&command.as_bytes()[..command.floor_char_boundary(80)]);
    let what = [printable(call.tool.as_bytes()), command].join(" ");
    let paths = if paths.is_empty() { paths } else { format!(", for {paths}") };
    format!("  refused: {}{paths}", what.trim_end())
}

fn changes(changed: &Changed) -> String {
    let at_least = if changed.more { "at least " } else { "" };
    let files = format!("{at_least}{} changed", counted(changed.count as u64, "project file"));
    let mut names: Vec<_> = changed.first.iter().map(BytePath::to_string).collect();
    names.extend((changed.count > names.len()).then(|| "…".to_owned()));
    if names.is_empty() { files } else { format!("{files} ({})", names.join(", ")) }
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
