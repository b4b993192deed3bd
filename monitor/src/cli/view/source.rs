//! Where records come from: the daemon, or with none running, the store itself.

use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;

use crate::protocol::{Connection, Reply, Request};
use crate::records::Record;
use crate::storage::{Cursor, Page, Query, Reader};
use crate::sys::Instance;

/// How often a follower looks for a daemon while there is none.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How often it retries after a repeated error.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How long the daemon may take to send a page, unless it is being followed.
const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// The pages of a query's answer, with no gap and no repeat while daemons come and go.
pub(crate) struct RecordSource {
    instance: Instance,
    query: Query,
    follow: bool,
    opened: Timestamp,
    daemon: Option<Connection>,
    store: Option<Reader>,
    caught_up: bool,
}

impl RecordSource {
    pub(crate) fn new(query: Query, follow: bool) -> Self {
        let (instance, opened) = (Instance::from_env(), Timestamp::now());
        Self { instance, query, follow, opened, daemon: None, store: None, caught_up: false }
    }

    /// The next page, or `None` after the last. A follower waits for one, through any error.
    pub(crate) fn next_page(&mut self) -> Result<Option<Page>> {
        if self.caught_up && !self.follow {
            return Ok(None);
        }
        for failures in 0u64.. {
            match self.fetch() {
                Ok(page) => {
                    (self.query.after, self.caught_up) = (Some(page.next), page.done);
                    return Ok(Some(page));
                }
                // The first error may only mean that the daemon is exiting, so retry at once.
                Err(_) if failures == 0 => {}
                Err(error) if !self.follow => return Err(error),
                Err(error) => self.wait_to_retry(failures, &error),
            }
            (self.daemon, self.store) = (None, None);
        }
        Ok(None)
    }

    fn wait_to_retry(&mut self, failures: u64, error: &anyhow::Error) {
        if failures == 1 {
            eprintln!("agentwatch: waiting: {error:#}");
        }
        // Counting back from a later end would skip what is recorded during the wait.
        if self.query.after.is_none() && self.query.last.take().is_some() {
            self.query.since = self.query.since.max(Some(self.opened));
        }
        thread::sleep(RETRY_INTERVAL);
    }

    fn fetch(&mut self) -> Result<Page> {
        if let Some(daemon) = &mut self.daemon {
            return page(daemon.receive()?);
        }
        loop {
            if let Some(daemon) = Connection::open(&self.instance)? {
                let daemon = self.daemon.insert(daemon);
                daemon.set_timeout((!self.follow).then_some(PAGE_TIMEOUT))?;
                self.store = None;
                let request = Request::Read { query: self.query.clone(), follow: self.follow };
                return page(daemon.ask(&request)?);
            }
            let store = match &mut self.store {
                Some(store) => store,
                none => none.insert(Reader::open(&self.instance.state_dir())?),
            };
            let page = store.read(rustix::process::geteuid().as_raw(), &self.query)?;
            if !self.caught_up || Some(page.next) != self.query.after {
                return Ok(page);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }
}

fn page(reply: Reply) -> Result<Page> {
    let Reply::Records { records, next, done } = reply else {
        bail!("the daemon did not answer with records: is it another version of agentwatch?");
    };
    Ok(Page { records, next, done })
}

/// Shows `visit` every record that answers `query` at present.
pub(crate) fn each(
    query: Query,
    mut visit: impl FnMut(Cursor, Record) -> Result<()>,
) -> Result<()> {
    let mut source = RecordSource::new(query, false);
    while let Some(page) = source.next_page()? {
        page.records.into_iter().try_for_each(|(cursor, record)| visit(cursor, record))?;
    }
    Ok(())
}

/// Every record that answers `query` at present.
pub(crate) fn all(query: Query) -> Result<Vec<(Cursor, Record)>> {
    let mut records = Vec::new();
    each(query, |cursor, record| {
        records.push((cursor, record));
        Ok(())
    })?;
    Ok(records)
}
