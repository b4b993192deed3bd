//! Serves the store to readers. Each reads by cursor at its own pace, so none can slow the rest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use tokio::time;

use super::wire::{STALL_TIMEOUT, Wire};
use crate::daemon::recorder::StoreWriter;
use crate::daemon::services::Services;
use crate::protocol::{Reply, encode};
use crate::storage::{Cursor, Query, Reader};
use crate::sys::budget::Budget;
use crate::sys::lock;

/// A follower that has caught up waits this long, so that a busy store is read in batches.
const FOLLOW_BATCH_DELAY: Duration = Duration::from_millis(10);
/// How long a reader that does not follow may leave a page unread: a person may be paging.
const PAGER_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a query waits for the records that came before it to be stored.
const COMMIT_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_IDLE_READERS: usize = 2;

/// A page of the store, ready for the socket.
struct EncodedPage {
    line: Bytes,
    empty: bool,
    next: Cursor,
    done: bool,
}

/// The connections through which peers' queries reach the store.
pub(crate) struct Readers {
    services: Arc<Services>,
    idle: Mutex<Vec<Reader>>,
}

impl Readers {
    pub(crate) fn new(services: Arc<Services>) -> Self {
        Self { services, idle: Mutex::default() }
    }

    pub(crate) fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    /// Sends the user `viewer` the answer to `query`. The outer error is the connection's, the inner
    /// the store's.
    pub(crate) async fn serve(
        self: &Arc<Self>,
        wire: &mut Wire,
        viewer: u32,
        mut query: Query,
        follow: bool,
    ) -> Result<Result<()>> {
        let quota = self.services.quotas.of(viewer);
        if let Some(share) = quota.commit() {
            let stored = self.services.recorder.after(&quota.budget, |_| drop(share));
            let _ = time::timeout(COMMIT_TIMEOUT, stored).await;
        }
        let mut commits = self.services.feed.commits.clone();
        let mut caught_up = false;
        loop {
            let share = quota.page().await?;
            if wire.is_closed() {
                return Ok(Ok(()));
            }
            commits.mark_unchanged();
            let (readers, asked) = (self.clone(), query.clone());
            let page = match quota.read(move || readers.read(viewer, &asked)).await {
                Ok(page) => page,
                Err(error) => return Ok(Err(error)),
            };
            query.after = Some(page.next);
            // An empty page would tell a follower when other users' sessions write.
            if !(page.empty && caught_up) {
                wire.send_within(&page.line, if follow { STALL_TIMEOUT } else { PAGER_TIMEOUT })
                    .await?;
                caught_up = page.done;
            }
            match (page.done, follow) {
                (false, _) => continue,
                (true, false) => return Ok(Ok(())),
                (true, true) => drop((page, share)),
            }
            time::sleep(FOLLOW_BATCH_DELAY).await;
            tokio::select! {
                changed = commits.changed() => changed?,
                () = wire.interrupted() => return Ok(Ok(())),
            }
        }
    }

    fn read(&self, viewer: u32, query: &Query) -> Result<EncodedPage> {
        let Services { feed, recorder, .. } = &*self.services;
        let spare = lock(&self.idle).pop();
        let mut reader = spare.map_or_else(|| Reader::open(&feed.instance.state_dir()), Ok)?;
        // If the reader has met damage, it is for the writer to set the store aside.
        let page = reader
            .read(viewer, query)
            .inspect_err(|_| drop(recorder.after(&Budget::of(viewer), StoreWriter::maintain)))?;
        let mut idle = lock(&self.idle);
        if idle.len() < MAX_IDLE_READERS {
            idle.push(reader);
        }
        drop(idle);
        let (empty, next, done) = (page.records.is_empty(), page.next, page.done);
        let line = encode(&Reply::Records { records: page.records, next, done })?;
        Ok(EncodedPage { line, empty, next, done })
    }
}
