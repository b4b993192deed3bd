//! The live view of `tail`: writes under their tool calls, with noise folded and alerts
//! highlighted.

mod fold;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::Result;
use fold::{FeedLine, Fold, LineKind};
use jiff::Timestamp;

use super::lookup::Lookup;
use super::words::{self, text};
use crate::cli::output::{Printer, Style};
use crate::records::ResponseKind;
use crate::records::{
    Alert, Body, CallId, Decision, Op, Outcome, Record, Session, SessionId, SessionState, Verdict,
    Write,
};

/// The column at which a write's program is named, if the path leaves room.
const PATH_WIDTH: usize = 36;
/// How much of a command is printed when the output is not a terminal.
const COMMAND_WIDTH: usize = 400;

/// Prints records as they come.
pub(crate) struct LiveView {
    out: Printer,
    lookup: Lookup,
    /// Whether lines name their session.
    names_sessions: bool,
    /// Whether every write gets its line.
    unfolded: bool,
    /// Only for sessions that have written lately.
    folds: BTreeMap<SessionId, Fold>,
    /// The call that the lines of each session now stand under.
    headings: BTreeMap<SessionId, Option<CallId>>,
}

impl LiveView {
    pub(crate) fn new(names_sessions: bool, unfolded: bool) -> Self {
        Self {
            out: Printer::new(),
            lookup: Lookup::default(),
            names_sessions,
            unfolded,
            folds: BTreeMap::new(),
            headings: BTreeMap::new(),
        }
    }

    pub(crate) fn push(&mut self, record: Record) -> Result<()> {
        self.lookup.learn(&record);
        let Record { time, session, body, .. } = record;
        self.release(time)?;
        match body {
            Body::Write(write) if self.unfolded => {
                self.line(&session, FeedLine::plain(time, write))
            }
            Body::Write(write) => {
                let fold = self.folds.entry(session.clone());
                fold.or_insert_with(|| Fold::new(self.lookup.root(&session))).push(time, write);
                Ok(())
            }
            Body::Process(_) | Body::Hook(_) => Ok(()),
            body => {
                // Held lines are printed first, to keep the order and to end a call's aggregates
                // with it.
                self.release_one(&session, Timestamp::MAX)?;
                self.notice(time, &session, &body)
            }
        }
    }

    /// When a line that is held back is due.
    pub(crate) fn deadline(&self) -> Option<Timestamp> {
        self.folds.values().filter_map(Fold::deadline).min()
    }

    /// Prints the lines that are due at `now`.
    pub(crate) fn release(&mut self, now: Timestamp) -> Result<()> {
        let due = |(_, fold): &(_, &Fold)| fold.deadline().is_some_and(|due| due <= now);
        let sessions: Vec<SessionId> =
            self.folds.iter().filter(due).map(|(id, _)| id).cloned().collect();
        sessions.iter().try_for_each(|session| self.release_one(session, now))
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }

    fn release_one(&mut self, session: &SessionId, now: Timestamp) -> Result<()> {
        let lines = self.folds.get_mut(session).map(|fold| fold.release(now));
        lines.into_iter().flatten().try_for_each(|line| self.line(session, line))
    }

    fn print(&mut self, time: Timestamp, session: &SessionId, line: impl Display) -> Result<()> {
        let session =
            if self.names_sessions { format!(" {}", text(session)) } else { String::new() };
        let margin =
            self.out.paint(Style::DIM, format_args!("{}{session}", words::time_of_day(time)));
        self.out.line(format_args!("{margin} {line}"))
    }

    /// `command`, cut so that its line fits the terminal with `taken` other characters.
    fn fit(&self, session: &SessionId, command: &str, taken: usize) -> String {
        let margin = 10 + if self.names_sessions { session.len() + 1 } else { 0 };
        let room = self.out.width().map(|width| width.saturating_sub(margin + taken).max(40));
        words::clip(command, room.unwrap_or(COMMAND_WIDTH))
    }

    fn heading(&mut self, time: Timestamp, session: &SessionId, write: &Write) -> Result<()> {
        let before = self.headings.insert(session.clone(), write.call.clone());
        if before.as_ref() == Some(&write.call)
            || write.call.is_none() && write.verdict == Verdict::Unchecked && before.is_none()
        {
            return Ok(());
        }
        let Some(id) = &write.call else {
            return self.print(
                time,
                session,
                self.out.paint(Style::DIM, "· outside any tool call"),
            );
        };
        let (call, root) = (self.lookup.call(session, id), self.lookup.root(session));
        let tool = call.as_ref().map_or_else(|| "call".into(), |call| text(&call.tool));
        let id = words::call_id(id, write.agent.as_deref());
        let input = call.map(|call| words::call_input(&call, &root)).unwrap_or_default();
        let input = self.fit(session, &input, tool.len() + id.len() + 5);
        let tool = self.out.paint(Style::CALL, format_args!("▸ {tool}"));
        self.print(
            time,
            session,
            format_args!("{tool} {input}  {}", self.out.paint(Style::DIM, id)),
        )
    }

    fn line(
        &mut self,
        session: &SessionId,
        FeedLine { time, write, kind, .. }: FeedLine,
    ) -> Result<()> {
        self.heading(time, session, &write)?;
        let root = self.lookup.root(session);
        let mut programs = words::program(&write.exe);
        let mut remarks = words::remarks(&write);
        let (verb, style, object) = match kind {
            LineKind::Aggregate { directory, count, programs: all, .. } => {
                programs = all.iter().map(words::program).collect::<Vec<_>>().join(", ");
                remarks = words::remarks(&Write { count: 1, same_as: None, ..write.clone() });
                let directory = words::path(&directory, &root);
                let count = words::count(count, "change");
                ("…", Style::DIM, format!("{count} in {}/", directory.trim_end_matches('/')))
            }
            LineKind::Save => ("save", Style::YELLOW, words::object(&write, &root)),
            _ => (words::verb(&write), style_of(&write), words::object(&write, &root)),
        };
        let out = &self.out;
        let object = format!("{object:<PATH_WIDTH$}");
        let mut line = match write.outcome {
            Outcome::Denied => format!("{} {verb} {object}", out.paint(Style::ALARM, "REFUSED")),
            _ if style == Style::DIM => out.paint(style, format_args!("{verb:<8} {object}")),
            _ => format!("{} {object}", out.paint(style, format_args!("{verb:<8}"))),
        };
        line = format!("  {line}  {}", out.paint(Style::DIM, programs));
        if !remarks.is_empty() {
            line = format!(
                "{line}  {}",
                out.paint(Style::BOLD, format_args!("({})", remarks.join(", ")))
            );
        }
        self.print(time, session, line)
    }

    /// Prints a record that is not a write.
    fn notice(&mut self, time: Timestamp, session: &SessionId, body: &Body) -> Result<()> {
        let root = self.lookup.root(session);
        let (style, title, rest) = match body {
            Body::Alert(alert) => return self.alert(time, session, alert),
            Body::Session(state) => (Style::BOLD, "●".into(), self.session(session, state)),
            Body::Call(call) if call.decision == Decision::Deny => {
                self.headings.insert(session.clone(), Some(call.call.clone()));
                let input = self.fit(session, &words::call_input(call, &root), 30);
                let mut rest = format!("{} {input}", text(&call.tool));
                if call.command.is_some() && !call.refused.is_empty() {
                    rest = format!("{rest}  (would change {})", words::paths(&call.refused, &root));
                }
                let id =
                    self.out.paint(Style::DIM, words::call_id(&call.call, call.agent.as_deref()));
                (Style::ALARM, "REFUSED".into(), format!("{rest}  {id}"))
            }
            Body::Grant(change) => (Style::YELLOW, "●".into(), words::grant(change, &root)),
            Body::Loss(loss) => (Style::ALARM, "LOST".into(), words::loss(loss)),
            Body::Response(response) if response.action == ResponseKind::NotFollowed => {
                (Style::YELLOW, "NOT FOLLOWED".into(), text(&response.message))
            }
            Body::Response(response) => (
                Style::ALARM,
                words::label(&response.action).to_uppercase(),
                text(&response.message),
            ),
            _ => return Ok(()),
        };
        self.print(time, session, format_args!("{} {rest}", self.out.paint(style, title)))
    }

    fn session(&mut self, id: &SessionId, state: &Session) -> String {
        if state.state == SessionState::Ended {
            self.folds.remove(id);
            self.headings.remove(id);
        }
        if state.state != SessionState::Running {
            return format!("{}: {}", words::state(state), words::totals(state));
        }
        let setting =
            format!("in {} ({})", words::home_relative(&state.root), words::mode_and_layers(state));
        let subject = self.fit(id, &words::subject(state), setting.len() + 4);
        format!("{}  {}", self.out.paint(Style::BOLD, subject), self.out.paint(Style::DIM, setting))
    }

    fn alert(&mut self, time: Timestamp, session: &SessionId, alert: &Alert) -> Result<()> {
        let title = format!("ALERT {}{}", alert.rule.name(), super::alert::qualifiers(alert));
        let why = self.out.paint(Style::DIM, format_args!("agentwatch why {}", text(&alert.id)));
        let line =
            format!("{} {}  {why}", self.out.paint(Style::ALARM, title), text(&alert.message));
        self.print(time, session, line)
    }
}

fn style_of(write: &Write) -> Style {
    match write.op {
        _ if write.outcome == Outcome::Failed => Style::PLAIN,
        Op::Open if write.created => Style::GREEN,
        Op::Mkdir | Op::Link | Op::Symlink | Op::Mknod => Style::GREEN,
        Op::Unlink | Op::Rmdir => Style::RED,
        _ => Style::YELLOW,
    }
}
