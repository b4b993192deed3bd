//! `agentwatch tail`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::output::Printer;
use super::view::feed::LiveView;
use super::view::filter::Filter;
use super::view::source::RecordSource;
use super::view::{RecordWithCursor, lookup};
use crate::records::{Body, SessionState};
use crate::storage::{Cursor, Kind, Page};

/// How many records are shown from the past when no flag says where to start.
const DEFAULT_LAST: usize = 500;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    filter: Filter,
    /// Only changes to this file, or beneath this directory
    #[arg(long)]
    path: Option<PathBuf>,
    /// Start this many records back [default: 500, or all with --session or --since]
    #[arg(long, short = 'n', value_name = "N", conflicts_with = "after")]
    last: Option<usize>,
    /// Start after the record with this cursor
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// Wait for new records (the default)
    #[arg(long, short, overrides_with = "no_follow")]
    follow: bool,
    /// Stop at the last record instead of waiting for more
    #[arg(long)]
    no_follow: bool,
    /// Give every write its own line, failed ones included
    #[arg(long)]
    all: bool,
    /// Print every record as a line of JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: Args) -> Result<ExitCode> {
    let mut kinds = Kind::ALL.to_vec();
    kinds.retain(|kind| args.json || !matches!(kind, Kind::Process | Kind::Hook));
    let mut query = args.filter.query(&kinds, args.path.as_deref())?;
    let whole = query.session.is_some() || query.since.is_some();
    (query.after, query.last) = (args.after, args.last.or((!whole).then_some(DEFAULT_LAST)));

    let one_session = query.session.is_some();
    let ended =
        one_session && lookup::session(query.session.as_deref())?.1.state == SessionState::Ended;
    let mut source = RecordSource::new(query, !args.no_follow && !ended);
    let mut finished = false;
    let pages = std::iter::from_fn(move || {
        let page = if finished { None } else { source.next_page().transpose() };
        finished = page
            .as_ref()
            .is_none_or(|page| page.as_ref().is_ok_and(|page| one_session && ends(page)));
        page
    });
    if args.json {
        print_json(pages)
    } else {
        print_live_view(pages, LiveView::new(!one_session, args.all))
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Whether a session ends in `page`.
fn ends(page: &Page) -> bool {
    let end =
        |body: &Body| matches!(body, Body::Session(state) if state.state == SessionState::Ended);
    page.records.iter().any(|(_, record)| end(&record.body))
}

fn print_json(pages: impl Iterator<Item = Result<Page>>) -> Result<()> {
    let mut out = Printer::new();
    for page in pages {
        for (cursor, record) in &page?.records {
            out.json(&RecordWithCursor { record, cursor: *cursor })?;
        }
        out.flush()?;
    }
    Ok(())
}

fn print_live_view(
    mut pages: impl Iterator<Item = Result<Page>> + Send + 'static,
    mut view: LiveView,
) -> Result<()> {
    // Pages are read on another thread, so that waiting for one does not hold back a line that is
    // due.
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::spawn(move || pages.try_for_each(|page| sender.send(page).ok()));
    // The present time is that of the newest record, plus the time since it was received.
    let (mut newest, mut received, mut caught_up) = (Timestamp::UNIX_EPOCH, Instant::now(), false);
    loop {
        let deadline = view.deadline().filter(|_| caught_up);
        let wait = deadline.map_or(Duration::MAX, |deadline| {
            let wait = Duration::try_from(deadline.duration_since(newest)).unwrap_or_default();
            wait.saturating_sub(received.elapsed())
        });
        match receiver.recv_timeout(wait) {
            Ok(page) => {
                let page = page?;
                caught_up = page.done;
                if let Some((_, last)) = page.records.last() {
                    (newest, received) = (last.time, Instant::now());
                }
                page.records.into_iter().try_for_each(|(_, record)| view.push(record))?;
            }
            Err(RecvTimeoutError::Timeout) => view.release(deadline.unwrap_or(Timestamp::MAX))?,
            Err(RecvTimeoutError::Disconnected) => break,
        }
        view.flush()?;
    }
    view.release(Timestamp::MAX)?;
    view.flush()
}
