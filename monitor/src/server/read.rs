//! Serves the store to readers. Each reads by cursor at its own pace, so none can slow the rest.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time;

use super::daemon::Daemon;
use super::lock;
use super::protocol::Reply;
use super::quota::Quota;
use super::recorder::Writer;
use super::wire::{STALL, Wire, encode};
use crate::store::{Cursor, Query, Reader};

/// A follower that has caught up waits this long, so that a busy store is read in batches.
const BREATH: Duration = Duration::from_millis(10);
/// How long a reader that does not follow may leave a page unread: a person may be paging.
const PAGER: Duration = Duration::from_secs(600);
/// How many idle connections to the store are kept.
const SPARE_READERS: usize = 2;

/// A page of the store, ready for the socket.
struct Encoded {
    line: Vec<u8>,
    empty: bool,
    next: Cursor,
    done: bool,
}

/// Sends `viewer` the answer to `query`. The outer error is the connection's, the inner the store's.
pub async fn serve(
    daemon: &Arc<Daemon>,
    (wire, quota): (&mut Wire, &Arc<Quota>),
    viewer: u32,
    mut query: Query,
    follow: bool,
) -> Result<Result<()>> {
    let mut commits = daemon.feed.commits.clone();
    let mut caught_up = false;
    loop {
        let share = quota.page().await?;
        commits.mark_unchanged();
        let (daemon, asked) = (daemon.clone(), query.clone());
        let page = match quota.read(move || read(&daemon, viewer, &asked)).await {
            Ok(page) => page,
            Err(error) => return Ok(Err(error)),
        };
        query.after = Some(page.next);
        // An empty page would tell a follower when other users' sessions write.
        if !(page.empty && caught_up) {
            wire.send_within(&page.line, if follow { STALL } else { PAGER }).await?;
            caught_up = page.done;
        }
        match (page.done, follow) {
            (false, _) => continue,
            (true, false) => return Ok(Ok(())),
            (true, true) => drop((page, share)),
        }
        time::sleep(BREATH).await;
        tokio::select! {
            changed = commits.changed() => changed?,
            () = wire.interrupted() => return Ok(Ok(())),
        }
    }
}

fn read(daemon: &Daemon, viewer: u32, query: &Query) -> Result<Encoded> {
    let spare = lock(&daemon.readers).pop();
    let mut reader = spare.map_or_else(|| Reader::open(&daemon.feed.instance.state_dir()), Ok)?;
    // If the reader has met damage, it is for the writer to set the store aside.
    let page =
        reader.read(viewer, query).inspect_err(|_| drop(daemon.recorder.after(Writer::tidy)))?;
    let mut spares = lock(&daemon.readers);
    if spares.len() < SPARE_READERS {
        spares.push(reader);
    }
    drop(spares);
    let (empty, next, done) = (page.records.is_empty(), page.next, page.done);
    let line = encode(&Reply::Records { records: page.records, next, done })?;
    Ok(Encoded { line, empty, next, done })
}
