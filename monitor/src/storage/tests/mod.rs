mod faults;
mod format;
mod queries;
mod retention;

use jiff::Timestamp;
use serde_json::json;
use tempfile::TempDir;

use super::{Cursor, Kind, Query, Reader, Retention, Store};
use crate::records::{Body, Op, Outcome, Record, Session, SessionState, Write};

const DAY: i64 = 86_400;

struct Fixture {
    store: Store,
    reader: Reader,
    dir: TempDir,
}

impl Fixture {
    fn new() -> Self {
        Self::in_dir(TempDir::new().unwrap())
    }

    fn in_dir(dir: TempDir) -> Self {
        let store = Store::open(dir.path(), Retention::default()).unwrap();
        Self { store, reader: Reader::open(dir.path()).unwrap(), dir }
    }

    fn add(&mut self, records: impl IntoIterator<Item = Record>) -> Cursor {
        self.store.append(&Vec::from_iter(records)).unwrap()
    }

    fn settle(&mut self, now: i64) {
        assert!((0..10_000).any(|_| !self.store.maintain(at(now)).unwrap()), "it never ends");
    }

    fn pages(&mut self, viewer: u32, query: &Query) -> Vec<(Cursor, Record)> {
        let (mut query, mut records) = (query.clone(), Vec::new());
        loop {
            let page = self.reader.read(viewer, &query).unwrap();
            records.extend(page.records);
            if page.done {
                return records;
            }
            query.after = Some(page.next);
        }
    }

    fn all(&mut self, query: &Query) -> Vec<Record> {
        self.pages(0, query).into_iter().map(|(_, record)| record).collect()
    }

    fn count(&mut self, session: &str, kind: Kind) -> usize {
        self.all(&Query { session: Some(session.into()), ..Query::of(&[kind]) }).len()
    }

    fn state(&mut self, session: &str) -> Option<Session> {
        let query =
            Query { session: Some(session.into()), latest: true, ..Query::of(&[Kind::Session]) };
        let Body::Session(state) = self.all(&query).pop()?.body else { panic!("not a session") };
        Some(*state)
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn session(id: &str, second: i64, uid: u32, state: SessionState) -> Record {
    let session = Session { uid, state, ..Session::default() };
    Record::new(at(second), id.into(), Body::Session(session.into()))
}

fn start(id: &str, uid: u32) -> Record {
    session(id, 0, uid, SessionState::Running)
}

fn write(session: &str, second: i64, path: &str) -> Record {
    let write = Write::new(7, "/bin/sh".into(), Op::Open, path.into(), Outcome::Done);
    Record::new(at(second), session.into(), Body::Write(write))
}

fn alert(session: &str, second: i64, number: u32, count: u64) -> Record {
    let alert = json!({
        "id": format!("{session}-{number}"), "rule": "outside-root", "path": "/a/b",
        "count": count, "message": "m".repeat(300), "certain": true,
    });
    Record::new(at(second), session.into(), Body::Alert(serde_json::from_value(alert).unwrap()))
}
