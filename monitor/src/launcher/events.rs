//! The file that `--events` names.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt as _;
use std::path::Path;

use anyhow::{Context as _, Result};
use jiff::Timestamp;

use super::daemon_client::{DaemonClient, unexpected_reply};
use crate::protocol::{Finished, Reply, Request};
use crate::records::{Body, Loss, LossCause, Record, Session, SessionId};
use crate::storage::Query;
use crate::sys::BytePath;

/// An events file that is open and still empty.
pub(crate) struct EventsFile {
    path: BytePath,
    file: File,
}

impl EventsFile {
    /// Opens `path` with the caller's rights.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let path = BytePath::from(path);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot write the events file {path}"))?;
        let events = Self { path, file };
        events.empty()?;
        Ok(events)
    }

    /// Writes the session's records in order, then each alert once, then the closing record.
    pub(crate) fn fill(mut self, daemon: &mut DaemonClient, finished: &Finished) -> Result<()> {
        let path = self.path.clone();
        let mut fill = || {
            // The command could reach the file too: it may have removed it, or written to it.
            if self.file.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0)
                && let Ok(file) = File::create_new(&self.path)
            {
                self.file = file;
            }
            self.empty()?;
            let mut lines = EventsWriter::new(&self.file);
            read_stored(daemon, finished, &mut lines)?;
            finished.unstored.iter().try_for_each(|record| lines.add(record.clone()))?;
            anyhow::Ok(lines.close(&finished.closing)?)
        };
        fill().with_context(|| format!("the events file {path} is not complete"))
    }

    /// Writes all that is known when the daemon is gone: a gap, and the closing record.
    pub(crate) fn give_up(self, session: &SessionId, closing: Session) -> Result<()> {
        let record = |body| Record::new(Timestamp::now(), session.clone(), body);
        let gap = Loss { count: 0, cause: LossCause::DaemonDown, processes: 0, since: None };
        let write = || {
            self.empty()?;
            let mut lines = EventsWriter::new(&self.file);
            lines.add(record(Body::Loss(gap)))?;
            lines.close(&record(Body::Session(closing.into())))
        };
        write().with_context(|| format!("cannot write the events file {}", self.path))
    }

    /// Empties a plain file, unless the command's own output goes there too.
    fn empty(&self) -> io::Result<()> {
        let identity = |fd: &dyn AsFd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let shared =
            [identity(&io::stdout()), identity(&io::stderr())].contains(&identity(&self.file));
        if self.file.metadata()?.is_file() && !shared { self.file.set_len(0) } else { Ok(()) }
    }
}

fn read_stored(
    daemon: &mut DaemonClient,
    finished: &Finished,
    lines: &mut EventsWriter<'_>,
) -> Result<()> {
    let mut query = Query { session: Some(finished.closing.session.clone()), ..Query::default() };
    let mut pending = None;
    loop {
        let ask = || daemon.ask(&Request::Read { query: query.clone(), follow: false });
        let Reply::Records { records, next, done } = pending.map_or_else(ask, Ok)? else {
            return Err(unexpected_reply());
        };
        let wanted = records.into_iter().filter(|(cursor, _)| *cursor <= finished.through);
        wanted.map(|(_, record)| record).try_for_each(|record| lines.add(record))?;
        if done {
            return Ok(());
        }
        query.after = Some(next);
        pending = daemon.receive()?;
    }
}

/// Writes records, and keeps the alerts for the end.
struct EventsWriter<'a> {
    out: BufWriter<&'a File>,
    alerts: Vec<Record>,
    /// The index of each alert in `alerts`, by its id.
    indexes: HashMap<String, usize>,
    writes: u64,
}

impl<'a> EventsWriter<'a> {
    fn new(file: &'a File) -> Self {
        let out = BufWriter::with_capacity(1 << 16, file);
        Self { out, alerts: Vec::new(), indexes: HashMap::new(), writes: 0 }
    }

    fn add(&mut self, record: Record) -> io::Result<()> {
        match &record.body {
            Body::Alert(alert) => {
                let index = *self.indexes.entry(alert.id.clone()).or_insert(self.alerts.len());
                match self.alerts.get_mut(index) {
                    Some(earlier) => earlier.body = record.body,
                    None => self.alerts.push(record),
                }
                return Ok(());
            }
            Body::Write(write) => self.writes += u64::from(write.count),
            _ => {}
        }
        self.write(&record)
    }

    fn close(mut self, closing: &Record) -> io::Result<()> {
        let mut closing = closing.clone();
        // Retention may have taken the first records of a long session.
        if let Body::Session(session) = &mut closing.body
            && let count @ 1.. = session.writes.saturating_sub(self.writes)
        {
            (session.writes, session.lost) = (self.writes, session.lost + count);
            let loss = Loss { count, cause: LossCause::Store, processes: 0, since: None };
            self.write(&Record::new(closing.time, closing.session.clone(), Body::Loss(loss)))?;
        }
        for record in std::mem::take(&mut self.alerts).iter().chain([&closing]) {
            self.write(record)?;
        }
        self.out.flush()
    }

    fn write(&mut self, record: &Record) -> io::Result<()> {
        serde_json::to_writer(&mut self.out, record)?;
        self.out.write_all(b"\n")
    }
}
