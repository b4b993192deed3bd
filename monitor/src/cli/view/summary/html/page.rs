//! A summary as one page. It has no script and loads nothing; closed `<details>` keep it light.

mod tree;

use std::fmt::{self, Display, Formatter, Write as _};

use super::{Fate, Step, Summary, tally};
use crate::cli::view::{alert, words};
use crate::records::{Alert, Body, Record, Verdict};

const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
/// The most lines under one call. The tree has the rest.
const LINES: usize = 40;
/// Calls and alerts beyond this many start closed.
const OPEN_CALLS: usize = 12;
const OPEN_ALERTS: usize = 3;
const SIGNS: [char; Fate::ALL.len()] = ['+', '~', '−', '✕'];

/// The page of a summary.
pub(crate) struct Page<'a>(pub &'a Summary);

/// Text for an element or a quoted attribute. Everything from a record goes through it.
struct Escaped<T>(T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c => f.write_char(c),
        })
    }
}

/// How many paths had each fate, as small badges.
struct Badges([u64; Fate::ALL.len()]);

impl Display for Badges {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("<span class=badges>")?;
        for (fate, count) in Fate::ALL.into_iter().zip(self.0).filter(|&(_, count)| count > 0) {
            let (name, sign) = (fate.name(), SIGNS[fate as usize]);
            write!(f, "<b class={name} title={name}>{sign}{}</b>", words::number(count))?;
        }
        f.write_str("</span>")
    }
}

fn open_if(open: bool) -> &'static str {
    if open { " open" } else { "" }
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let summary = self.0;
        let files = summary.files();
        write!(
            f,
            "<!doctype html>\n<html lang=en><meta charset=utf-8>\
             <meta http-equiv=Content-Security-Policy content=\"{POLICY}\">\
             <meta name=viewport content='width=device-width, initial-scale=1'>\
             <title>agentwatch: session {}</title>\n<style>\n{}</style>\n",
            Escaped(words::text(&summary.id)),
            include_str!("page.css"),
        )?;
        self.header(f, tally(files.iter().copied()))?;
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

impl Page<'_> {
    fn header(&self, f: &mut Formatter<'_>, net: [u64; Fate::ALL.len()]) -> fmt::Result {
        let Summary { id, session, start, end, .. } = self.0;
        write!(
            f,
            "<header><p class=quiet>agentwatch session {}<h1>{}</h1>\
             <p class=quiet><code>{}</code> · {} · {} · {} · {}<div class=totals>",
            Escaped(words::text(id)),
            Escaped(words::subject(session)),
            Escaped(words::place(&session.root)),
            words::moment(*start),
            words::elapsed(*start, *end),
            words::state(session),
            words::guard(session),
        )?;
        let fates = Fate::ALL.into_iter().map(Fate::name).zip(net);
        for (name, count) in [("writes", session.writes)]
            .into_iter()
            .chain(fates)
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
        self.0.alerts.iter().enumerate().filter_map(|(place, record)| match &record.body {
            Body::Alert(alert) => Some((place, record, &**alert)),
            _ => None,
        })
    }

    fn each_step(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.0.steps.iter().enumerate().filter(|(_, step)| step.matters())
    }

    /// Writes over time, with a mark that links to the first alert and the first call of each bin.
    fn chart(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Summary { activity, start, end, .. } = self.0;
        let mut marks = vec![[None, None]; activity.bins.len()];
        for (place, record, alert) in self.each_alert() {
            marks[activity.bin(record.time)][0].get_or_insert_with(|| {
                format!("<a class=alert href=#alert{place} title={}></a>", alert.rule.name())
            });
        }
        for (place, step) in self.each_step().filter(|(_, step)| step.by.is_ok()) {
            marks[activity.bin(step.time)][1].get_or_insert_with(|| {
                let (tool, said) = self.0.title(step);
                let title = Escaped(format!("{tool} {}", words::clip(&said, 80)));
                format!("<a class=call href=#call{place} title=\"{title}\"></a>")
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
            words::clock(*start),
            words::clock(*end),
        )
    }

    fn alerts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0.alerts.is_empty() {
            f.write_str("<p class=quiet>None.</p>")?;
        }
        for (place, record, alert) in self.each_alert() {
            write!(
                f,
                "<details class=card{}><summary><time>{}</time><b class=rule>{}{}</b>\
                 <span class=message>{}</span></summary><dl id=alert{place}>",
                open_if(place < OPEN_ALERTS),
                words::clock(record.time),
                alert.rule.name(),
                alert::qualifiers(alert),
                Escaped(words::text(&alert.message)),
            )?;
            for (label, fact) in alert::facts(alert, &self.0.session.root) {
                write!(f, "<dt>{label}<dd><code>{}</code>", Escaped(fact))?;
            }
            writeln!(f, "<dt>next<dd>{}</dl></details>", Escaped(words::text(&alert.advice)))?;
        }
        for (time, event) in self.0.other_events() {
            write!(f, "<p class=event><time>{}</time> {}", words::clock(time), Escaped(event))?;
        }
        Ok(())
    }

    fn calls(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shown = self.each_step().count();
        for (place, step) in self.each_step() {
            let (tool, said) = self.0.title(step);
            let lines = self.0.folded(step);
            write!(
                f,
                "<details{}><summary><time>{}</time><b class={}>{}</b><code>{}</code>{}</summary>\
                 <div id=call{place}>",
                open_if(shown <= OPEN_CALLS && step.by != Err(Verdict::Bookkeeping)),
                words::clock(step.time),
                if step.is_denied() { "rule" } else { "tool" },
                Escaped(tool),
                Escaped(words::clip(&said, 200)),
                Badges(tally(&step.changes)),
            )?;
            // What the one line of the heading has no room for.
            if said.len() > 50 {
                write!(f, "<pre>{}</pre>", Escaped(&said))?;
            }
            f.write_str("<ul>")?;
            for (fate, name) in lines.iter().take(LINES) {
                write!(f, "<li class={}>{}", fate.name(), Escaped(name))?;
            }
            let notes = [
                (lines.len() > LINES).then(|| "more under Files".into()),
                step.is_denied().then(|| "refused by the gate".into()),
                (step.writes > 0).then(|| words::count(step.writes, "write")),
                step.uncertain.then(|| "partly uncertain".into()),
                step.id(),
            ];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            writeln!(f, "</ul><p class=quiet>{}</div></details>", Escaped(notes.join(" · ")))?;
        }
        match (self.0.steps.iter().filter(|step| step.by.is_ok() && !step.matters()).count(), shown)
        {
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
