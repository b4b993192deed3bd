//! The sections of the page.

use std::fmt::{self, Display, Formatter};

use super::markup::{Badges, Escaped, open_if};
use super::tree;
use crate::cli::view::summary::{NetEffect, SessionSummary, Step, count_by_effect};
use crate::cli::view::{alert, words};
use crate::history::patch::LineKind;
use crate::records::{Alert, Body, Record, Verdict};
use crate::shell::quote;

const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
/// The most lines under one call. The tree has the rest.
const MAX_STEP_LINES: usize = 40;
/// Calls and alerts beyond this many start closed.
const MAX_OPEN_CALLS: usize = 12;
const MAX_OPEN_ALERTS: usize = 3;

/// Displays a summary as a whole HTML document.
pub(crate) struct HtmlPage<'a>(pub &'a SessionSummary);

impl Display for HtmlPage<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.0;
        let files = summary.files();
        write!(
            f,
            "<!doctype html>\n<html lang=en><meta charset=utf-8>\
             <meta http-equiv=Content-Security-Policy content=\"{CONTENT_SECURITY_POLICY}\">\
             <meta name=viewport content='width=device-width, initial-scale=1'>\
             <title>agentwatch: session {}</title>\n<style>\n{}</style>\n",
            Escaped(words::text(&summary.id)),
            include_str!("page.css"),
        )?;
        self.header(f, count_by_effect(files.iter().copied()))?;
        f.write_str("<main><section id=timeline><h2>Timeline</h2>")?;
        self.chart(f)?;
        f.write_str("</section><section id=alerts><h2>Alerts</h2>")?;
        self.alerts(f)?;
        f.write_str("</section><div class=columns><section id=calls><h2>Tool calls</h2>")?;
        self.calls(f)?;
        f.write_str("</section><section id=files><h2>Files</h2>")?;
        tree::write(f, summary, &files)?;
        f.write_str("</section></div></main></html>\n")
    }
}

impl HtmlPage<'_> {
    fn header(&self, f: &mut Formatter<'_>, net: [u64; NetEffect::ALL.len()]) -> fmt::Result {
        let SessionSummary { id, session, start, end, .. } = self.0;
        write!(
            f,
            "<header><p class=quiet>agentwatch session {}<h1>{}</h1>\
             <p class=quiet><code>{}</code> · {} · {} · {} · {}<div class=totals>",
            Escaped(words::text(id)),
            Escaped(words::subject(session)),
            Escaped(words::home_relative(&session.root)),
            words::date_time(*start),
            words::elapsed(*start, *end),
            words::state(session),
            words::mode_and_layers(session),
        )?;
        let effects = NetEffect::ALL.into_iter().map(NetEffect::name).zip(net);
        for (name, count) in [("writes", session.writes)]
            .into_iter()
            .chain(effects)
            .chain([("alerts", session.alerts)])
        {
            let class = if count > 0 { name } else { "quiet" };
            write!(f, "<div><b class={class}>{}</b>{name}</div>", words::number(count))?;
        }
        f.write_str("</div>")?;
        for caveat in self.0.caveats() {
            write!(f, "<p class=caveat><b>Incomplete:</b> {}", Escaped(caveat))?;
        }
        f.write_str("</header>\n")
    }

    fn each_alert(&self) -> impl Iterator<Item = (usize, &Record, &Alert)> {
        self.0.alerts.iter().enumerate().filter_map(|(index, record)| match &record.body {
            Body::Alert(alert) => Some((index, record, &**alert)),
            _ => None,
        })
    }

    fn each_step(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.0.steps.iter().enumerate().filter(|(_, step)| self.is_shown(step))
    }

    /// A call has a diff even if later ones left nothing of it.
    fn is_shown(&self, step: &Step) -> bool {
        step.is_reported() || step.by.as_ref().is_ok_and(|call| self.0.diffs.contains_key(call))
    }

    /// Writes over time, with a mark that links to the first alert and the first call of each bin.
    fn chart(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let SessionSummary { activity, start, end, .. } = self.0;
        let mut marks = vec![[None, None]; activity.bins.len()];
        for (index, record, alert) in self.each_alert() {
            marks[activity.bin(record.time)][0].get_or_insert_with(|| {
                format!("<a class=alert href=#alert{index} title={}></a>", alert.rule.name())
            });
        }
        for (index, step) in self.each_step().filter(|(_, step)| step.by.is_ok()) {
            marks[activity.bin(step.time)][1].get_or_insert_with(|| {
                let (tool, input) = self.0.title(step);
                let title = Escaped(format!("{tool} {}", words::clip(&input, 80)));
                format!("<a class=call href=#call{index} title=\"{title}\"></a>")
            });
        }
        let most = activity.bins.iter().copied().max().unwrap_or(0).max(1);
        f.write_str("<div class=chart>")?;
        for (&writes, marks) in activity.bins.iter().zip(marks) {
            write!(f, "<div title='{}'>", words::count(writes, "write"))?;
            if writes > 0 {
                // By the square root, so that an edit still shows beside a build.
                let height = (writes as f64 / most as f64).sqrt() * 100.0;
                write!(f, "<i style='height:{height:.1}%'></i>")?;
            }
            write!(f, "{}</div>", marks.into_iter().flatten().collect::<String>())?;
        }
        write!(
            f,
            "</div><div class='axis quiet'><span>{}</span><span><i class=bar></i> writes \
             <i class=call></i> tool call <i class=alert></i> alert</span><span>{}</span></div>",
            words::time_of_day(*start),
            words::time_of_day(*end),
        )
    }

    fn alerts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.alerts.is_empty() {
            f.write_str("<p class=quiet>None.</p>")?;
        }
        for (index, record, alert) in self.each_alert() {
            write!(
                f,
                "<details class=card{}><summary><time>{}</time><b class=rule>{}{}</b>\
                 <span class=message>{}</span></summary><dl id=alert{index}>",
                open_if(index < MAX_OPEN_ALERTS),
                words::time_of_day(record.time),
                alert.rule.name(),
                alert::qualifiers(alert),
                Escaped(words::text(&alert.message)),
            )?;
            for (label, fact) in alert::alert_facts(alert, &self.0.session.root) {
                write!(f, "<dt>{label}<dd><code>{}</code>", Escaped(fact))?;
            }
            writeln!(f, "<dt>next<dd>{}</dl></details>", Escaped(words::text(&alert.advice)))?;
        }
        for (time, event) in self.0.other_events() {
            write!(
                f,
                "<p class=event><time>{}</time> {}",
                words::time_of_day(time),
                Escaped(event)
            )?;
        }
        Ok(())
    }

    fn diff(&self, f: &mut Formatter<'_>, step: &Step) -> fmt::Result {
        let found = step.by.as_ref().ok().and_then(|call| self.0.diffs.get_key_value(call));
        let Some((call, diff)) = found.filter(|(_, diff)| !diff.lines.is_empty()) else {
            return Ok(());
        };
        f.write_str("<pre class=diff>")?;
        for (kind, line) in &diff.lines {
            let tag = match kind {
                LineKind::Header => "b",
                LineKind::Added => "ins",
                LineKind::Removed => "del",
                LineKind::Hunk => "i",
                LineKind::Context | LineKind::Data => "span",
            };
            writeln!(f, "<{tag}>{}</{tag}>", Escaped(line))?;
        }
        let part = words::text(&format!("{} --call {}", self.0.id, quote(call)));
        if diff.is_cut {
            write!(f, "<i>… agentwatch diff {} shows the rest</i>", Escaped(&part))?;
        }
        write!(f, "</pre><p class=quiet><code>agentwatch undo {}</code>", Escaped(&part))
    }

    fn calls(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shown = self.each_step().count();
        for (index, step) in self.each_step() {
            let (tool, input) = self.0.title(step);
            let lines = self.0.folded(step);
            write!(
                f,
                "<details{}><summary><time>{}</time><b class={}>{}</b><code>{}</code>{}</summary>\
                 <div id=call{index}>",
                open_if(shown <= MAX_OPEN_CALLS && step.by != Err(Verdict::Bookkeeping)),
                words::time_of_day(step.time),
                if step.is_denied() { "rule" } else { "tool" },
                Escaped(tool),
                Escaped(words::clip(&input, 200)),
                Badges(count_by_effect(&step.changes)),
            )?;
            // What the one line of the heading has no room for.
            if input.len() > 50 {
                write!(f, "<pre>{}</pre>", Escaped(&input))?;
            }
            f.write_str("<ul>")?;
            for (effect, name) in lines.iter().take(MAX_STEP_LINES) {
                write!(f, "<li class={}>{}", effect.name(), Escaped(name))?;
            }
            let notes = [
                (lines.len() > MAX_STEP_LINES).then(|| "more under Files".into()),
                step.is_denied().then(|| "refused by the gate".into()),
                step.not_followed.then(|| "not followed".into()),
                (step.writes > 0).then(|| words::count(step.writes, "write")),
                step.uncertain.then(|| "partly uncertain".into()),
                step.id(),
            ];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            f.write_str("</ul>")?;
            self.diff(f, step)?;
            writeln!(f, "<p class=quiet>{}</div></details>", Escaped(notes.join(" · ")))?;
        }
        match (
            self.0.steps.iter().filter(|step| step.by.is_ok() && !self.is_shown(step)).count(),
            shown,
        ) {
            (0, 0) => f.write_str("<p class=quiet>None.</p>"),
            (0, _) => Ok(()),
            (idle, _) => write!(
                f,
                "<p class=quiet>{} left no change.</p>",
                words::count(idle as u64, "other call")
            ),
        }
    }
}
