//! Carries the store's records to a sink, in order and at least once.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Error, Result};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time;

use super::Feed;
use super::cursor_file::CursorFile;
use super::origin::{Origins, Outgoing};
use super::worker::Control;
use crate::storage::{Cursor, Kind, Page, Query, Reader};

/// The least time between two reads of the store, so that a build's records go in batches.
const MIN_READ_INTERVAL: Duration = Duration::from_millis(250);
const ROOT_UID: u32 = 0;

/// A receiver of records.
pub(crate) trait Sink: Send + 'static {
    /// Its table in the host policy, and its name in logs and metrics.
    const NAME: &str;
    /// The most records that it takes at once.
    const MAX_BATCH: usize = 1;

    /// The types of record that it takes.
    fn kinds(&self) -> &[Kind] {
        &[Kind::Alert]
    }

    /// Sends a batch of records. It may block, but must time out.
    fn send(&mut self, records: &[Outgoing]) -> Result<(), SendError>;
}

/// Why records did not arrive.
pub(crate) enum SendError {
    /// They are to be sent again, but no sooner than `after`.
    Transient { error: Error, after: Duration },
    /// The receiver will never take `count` of them, and has the rest.
    Rejected { error: Error, count: u64 },
}

impl<E: Into<Error>> From<E> for SendError {
    fn from(error: E) -> Self {
        Self::Transient { error: error.into(), after: Duration::ZERO }
    }
}

/// One exporter's counts since the daemon started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub sent: u64,
    pub rejected: u64,
    pub failures: u64,
    /// The time of the oldest record that waits to be sent.
    pub waiting_since: Option<Timestamp>,
}

/// The progress of each configured exporter.
#[derive(Clone, Default)]
pub(crate) struct ProgressTable(watch::Sender<BTreeMap<&'static str, Progress>>);

impl ProgressTable {
    pub(crate) fn snapshot(&self) -> BTreeMap<&'static str, Progress> {
        self.0.borrow().clone()
    }

    pub(crate) fn remove(&self, name: &str) {
        self.0.send_modify(|all| all.retain(|other, _| *other != name));
    }
}

/// Feeds one sink. The cursor is saved only after a batch is delivered, so a crash repeats records
/// and never skips them.
pub(crate) struct Follower<S> {
    sink: S,
    reader: Reader,
    origins: Origins,
    commits: watch::Receiver<Cursor>,
    cursor_file: CursorFile,
    progress_table: ProgressTable,
    /// The end of the store when it started, if it has no cursor file.
    start: Option<Cursor>,
    /// How many tries in a row have failed.
    failures: u32,
}

impl<S: Sink> Follower<S> {
    pub(crate) fn new(sink: S, feed: &Feed, progress_table: &ProgressTable) -> Result<Self> {
        let state = feed.instance.state_dir();
        let (mut reader, cursor_file) = (Reader::open(&state)?, CursorFile::new(&state, S::NAME));
        let end = Query { last: Some(0), ..Query::default() };
        let start = (!cursor_file.exists()).then(|| reader.read(ROOT_UID, &end)).transpose()?;
        progress_table.0.send_modify(|all| all.entry(S::NAME).or_default().waiting_since = None);
        tracing::info!("exporting to {}", S::NAME);
        Ok(Self {
            sink,
            reader,
            origins: Origins::default(),
            commits: feed.commits.clone(),
            cursor_file,
            progress_table: progress_table.clone(),
            start: start.map(|page| page.next),
            failures: 0,
        })
    }

    pub(crate) async fn run(mut self, mut control: Control) {
        // The follower before this one may have made the cursor file meanwhile.
        let start = self.start.filter(|_| !self.cursor_file.exists());
        let mut cursor = start.unwrap_or_else(|| self.cursor_file.load());
        self.save(cursor);
        // When told to finish, it reads to the end of the store once more before it returns.
        let mut ending = false;
        while let Some((page, records)) = self.read(cursor, &mut control).await {
            if page.next < cursor {
                tracing::warn!("the store is a new one, so the {} export starts over", S::NAME);
                cursor = 0;
                self.save(cursor);
                continue;
            }
            for batch in records.chunks(S::MAX_BATCH) {
                if self.deliver(batch, &mut control).await.is_none() {
                    return;
                }
                self.save(batch[batch.len() - 1].cursor);
            }
            cursor = page.next;
            if page.done {
                self.report(|progress| progress.waiting_since = None);
                if ending {
                    return;
                }
                control.wait(time::sleep(MIN_READ_INTERVAL)).await;
                ending = !matches!(control.wait(self.commits.changed()).await, Some(Ok(())));
            }
        }
    }

    /// The page after `cursor`, or `None` if the exporter is to end.
    async fn read(
        &mut self,
        cursor: Cursor,
        control: &mut Control,
    ) -> Option<(Page, Vec<Outgoing>)> {
        let query = Query { after: Some(cursor), ..Query::of(self.sink.kinds()) };
        while !control.is_stopped() {
            self.commits.mark_unchanged();
            let read = self.reader.read(ROOT_UID, &query).and_then(|mut page| {
                let records =
                    self.origins.complete(&mut self.reader, std::mem::take(&mut page.records))?;
                Ok((page, records))
            });
            match read {
                Ok(read) => return Some(read),
                Err(error) => self.fail(&error, Duration::ZERO, control).await?,
            }
        }
        None
    }

    /// Tries until the receiver has answered for `batch`, or the exporter is to end.
    async fn deliver(&mut self, batch: &[Outgoing], control: &mut Control) -> Option<()> {
        self.report(|progress| progress.waiting_since = Some(batch[0].record.time));
        let rejected = loop {
            if control.is_stopped() {
                return None;
            }
            match self.sink.send(batch) {
                Ok(()) => break 0,
                Err(SendError::Transient { error, after }) => {
                    self.fail(&error, after, control).await?
                }
                Err(SendError::Rejected { error, count }) => {
                    tracing::error!("the {} receiver rejected {count} records: {error:#}", S::NAME);
                    break count.min(batch.len() as u64);
                }
            }
        };
        if std::mem::take(&mut self.failures) > 0 {
            tracing::info!("the {} export works again", S::NAME);
        }
        self.report(|progress| {
            progress.sent += batch.len() as u64 - rejected;
            progress.rejected += rejected;
        });
        Some(())
    }

    /// Counts a failure, logs the first of a series, and backs off. `None` if the exporter is to
    /// end.
    async fn fail(&mut self, error: &Error, after: Duration, control: &mut Control) -> Option<()> {
        let before = self.failures;
        self.failures = before.saturating_add(1);
        if before == 0 {
            tracing::warn!("the {} export failed, and will keep trying: {error:#}", S::NAME);
        }
        self.report(|progress| progress.failures += 1);
        control.back_off(before, after).await
    }

    fn save(&self, cursor: Cursor) {
        if let Err(error) = self.cursor_file.save(cursor) {
            tracing::warn!("cannot save the {} cursor, so a restart may repeat: {error}", S::NAME);
        }
    }

    fn report(&self, change: impl FnOnce(&mut Progress)) {
        self.progress_table
            .0
            .send_modify(|all| all.get_mut(S::NAME).map(change).unwrap_or_default());
    }
}
