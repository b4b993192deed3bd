//! Short, safe phrases for the parts of records.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, io};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::records::{
    Call, GrantChange, GrantEvent, GrantKind, Harmless, Loss, LossCause, Op, Outcome, Session,
    SessionState, Verdict, Write,
};
use crate::sys::{BytePath, printable};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
static HOME: LazyLock<Option<PathBuf>> =
    LazyLock::new(|| env::home_dir().filter(|home| home.parent().is_some()));

/// Someone else's text, made safe for a terminal.
pub(crate) fn text(text: &str) -> String {
    printable(text.as_bytes())
}

/// `text` in at most `width` characters.
pub(crate) fn clip(text: &str, width: usize) -> String {
    if text.chars().nth(width).is_none() {
        return text.into();
    }
    text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
}

/// The name that records give to a mode, layer, verdict or the like.
pub(crate) fn label(value: &impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(Into::into))
        .unwrap_or_default()
}

/// The local time of day.
pub(crate) fn time_of_day(time: Timestamp) -> impl Display {
    ZONE.to_datetime(time).strftime("%H:%M:%S")
}

/// The local date and time.
pub(crate) fn date_time(time: Timestamp) -> impl Display {
    ZONE.to_datetime(time).strftime("%Y-%m-%d %H:%M:%S")
}

/// How long it was from `start` to `end`.
pub(crate) fn elapsed(start: Timestamp, end: Timestamp) -> String {
    match end.duration_since(start).as_millis().max(0) {
        millis @ ..1000 => format!("{millis} ms"),
        millis @ ..60_000 => format!("{}.{} s", millis / 1000, millis % 1000 / 100),
        millis @ ..3_600_000 => format!("{} min {} s", millis / 60_000, millis / 1000 % 60),
        millis => format!("{} h {} min", millis / 3_600_000, millis / 60_000 % 60),
    }
}

/// `1,204`.
pub(crate) fn number(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1000), number % 1000),
    }
}

/// `1 file`, `1,204 files`.
pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `path` beneath `root`, if it is there. No path is beneath an empty root.
pub(crate) fn beneath<'a>(path: &'a Path, root: &Path) -> Option<&'a Path> {
    path.strip_prefix(root).ok().filter(|_| root.is_absolute())
}

/// A path from the root if it is there, else from `~`, else whole.
pub(crate) fn path(path: &Path, root: &Path) -> String {
    let shown = |path: &Path| BytePath::from(path).to_string();
    match (beneath(path, root), HOME.as_ref().and_then(|home| beneath(path, home))) {
        (Some(rest), _) if rest == "" => ".".into(),
        // A directory named `~` must not pass for the home directory.
        (Some(rest), _) if rest.starts_with("~") => format!("./{}", shown(rest)),
        (Some(rest), _) => shown(rest),
        (None, Some(rest)) if rest == "" => "~".into(),
        (None, Some(rest)) => format!("~/{}", shown(rest)),
        (None, None) => shown(path),
    }
}

/// A path from `~`, or whole.
pub(crate) fn home_relative(whole: &Path) -> String {
    path(whole, Path::new(""))
}

/// The last part of an executable's path.
pub(crate) fn program(exe: &BytePath) -> String {
    exe.file_name().map(BytePath::from).unwrap_or_default().to_string()
}

/// What a write did, in a word.
pub(crate) fn verb(write: &Write) -> &'static str {
    match write.op {
        Op::Open if write.created => "create",
        Op::Open => "write",
        Op::Unlink => "delete",
        Op::Rename if write.exchange => "swap",
        op => op.name(),
    }
}

/// The path of a write, with the destination of a rename or the target of a link.
pub(crate) fn object(write: &Write, root: &Path) -> String {
    let second = match (&write.to, &write.target) {
        (Some(to), _) => path(to, root),
        (None, Some(target)) => path(target, root),
        (None, None) => return path(&write.path, root),
    };
    format!("{} → {second}", path(&write.path, root))
}

/// What is unusual about a write, other than being refused.
pub(crate) fn remarks(write: &Write) -> Vec<String> {
    let error = write.errno.filter(|_| write.outcome == Outcome::Failed);
    let candidates = || text(&write.candidates.join(" or "));
    [
        (write.count > 1).then(|| format!("×{}", number(write.count.into()))),
        error.map(|errno| format!("failed: {}", io::Error::from_raw_os_error(errno).kind())),
        write.harmless.map(|why| {
            format!(
                "no alert: {}",
                match why {
                    Harmless::Permissions => "its permissions refuse it too",
                    Harmless::Probe => "a harmless try",
                    Harmless::Canary => "a trial of `doctor`",
                }
            )
        }),
        write.killed.then(|| "killed for it".into()),
        (write.verdict == Verdict::Unexplained).then(|| "unexplained".into()),
        write.same_as.as_ref().map(|other| format!("the same file as {}", home_relative(other))),
        write.doubtful_path.then(|| "path uncertain".into()),
        (!write.certain && !write.doubtful_path && write.candidates.is_empty())
            .then(|| "call uncertain".into()),
        (!write.candidates.is_empty()).then(|| format!("by {}", candidates())),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// A write's verb, paths and remarks.
pub(crate) fn describe_write(write: &Write, root: &Path) -> String {
    let refused = (write.outcome == Outcome::Denied).then(|| "refused".into());
    let remarks: Vec<_> = refused.into_iter().chain(remarks(write)).collect();
    let description = format!("{} {}", verb(write), object(write, root));
    if remarks.is_empty() { description } else { format!("{description} ({})", remarks.join(", ")) }
}

/// The paths, separated by commas.
pub(crate) fn paths(paths: &[BytePath], root: &Path) -> String {
    paths.iter().map(|one| path(one, root)).collect::<Vec<_>>().join(", ")
}

/// A call's command, or else its paths.
pub(crate) fn call_input(call: &Call, root: &Path) -> String {
    call.command.as_deref().map_or_else(|| paths(&call.paths, root), text)
}

/// A call's id, with its subagent.
pub(crate) fn call_id(id: &str, agent: Option<&str>) -> String {
    text(&agent.map_or_else(|| id.into(), |agent| format!("{id}, subagent {agent}")))
}

/// Why writes with this verdict have no call.
pub(crate) fn no_call(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Bookkeeping => "the client's bookkeeping",
        Verdict::Unchecked => "no hook, so no tool calls",
        Verdict::Unexplained => "no tool call",
        Verdict::Declared | Verdict::Implied => "an uncertain tool call",
    }
}

/// What a session runs, or watches.
pub(crate) fn subject(session: &Session) -> String {
    let Some(command) = &session.command else { return format!("watch {}", session.cgroup) };
    // The program's directory would crowd its arguments out of the line.
    let program =
        command.split(' ').next().filter(|word| word.starts_with('/')).unwrap_or_default();
    text(&command[program.rfind('/').map_or(0, |slash| slash + 1)..])
}

/// A session's mode and layers.
pub(crate) fn mode_and_layers(session: &Session) -> String {
    let layers: Vec<_> = session.layers.iter().map(label).collect();
    let limit = if session.skippable.is_some() { ", which the kernel can skip" } else { "" };
    format!("{}: {}{limit}", label(&session.mode), layers.join(", "))
}

/// A session's state, or its exit status once it has ended.
pub(crate) fn state(session: &Session) -> String {
    match session.status {
        Some(status) if session.state == SessionState::Ended => format!("exit {status}"),
        _ => label(&session.state),
    }
}

/// A session's counts.
pub(crate) fn totals(session: &Session) -> String {
    let mut totals = vec![count(session.writes, "write"), count(session.alerts, "alert")];
    for (amount, word) in [
        (session.denied, "refused"),
        (session.lost, "lost"),
        (session.unguarded as u64, "left running unguarded"),
    ] {
        totals.extend((amount > 0).then(|| format!("{} {word}", number(amount))));
    }
    totals.extend(session.hook_unheard.then(|| "no hook heard".to_owned()));
    totals.join(", ")
}

/// Describes a grant that was opened or closed.
pub(crate) fn grant(GrantChange { event, grant, .. }: &GrantChange, root: &Path) -> String {
    let (kind, paths) = (label(&grant.kind), paths(&grant.paths, root));
    match event {
        _ if matches!(grant.kind, GrantKind::Allow | GrantKind::Disallow) => {
            let is_open = (grant.kind == GrantKind::Allow) == (*event == GrantEvent::Opened);
            format!(
                "the user policy {} {paths}",
                if is_open { "allows" } else { "no longer allows" }
            )
        }
        GrantEvent::Opened if grant.kind == GrantKind::Git => {
            format!("one call's git may write {paths}")
        }
        GrantEvent::Opened => format!("{kind} opens {paths} until {}", time_of_day(grant.until)),
        GrantEvent::Closed => format!("{kind} closed for {paths}"),
    }
}

/// Describes a gap in the record.
pub(crate) fn loss(loss: &Loss) -> String {
    let what = match (loss.count, loss.processes) {
        (0, 0) => "changes may be missing".into(),
        (0, processes) => format!("{} not recorded", count(processes, "process event")),
        (changes, _) => format!("{} not recorded", count(changes, "change")),
    };
    let why = match loss.cause {
        LossCause::Overflow => "the kernel's buffer was full",
        LossCause::DaemonDown => "no daemon was running",
        LossCause::Store => "the store could not be written",
        LossCause::Skipped => return format!("up to {what}: the kernel skipped its programs"),
    };
    format!("{what}: {why}")
}
