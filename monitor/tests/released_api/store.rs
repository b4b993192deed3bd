use std::fmt::Debug;

use agentwatch::record::{Body, Name, Record, SessionId};
use agentwatch::store::*;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::record::samples;
use crate::support::*;

structs! {
    Page { records: Vec<(u64, Record)>, next: u64, done: bool }
    Query {
        session: Option<SessionId>, path: Option<Name>, since: Option<Timestamp>,
        after: Option<u64>, kinds: Vec<Kind>, id: Option<String>, latest: bool, last: Option<usize>,
    }
    Retention { max_age: SignedDuration, alert_age: SignedDuration, max_size: u64 }
}
enums! {
    Kind { Write, Process, Call, CallEnd, Hook, Alert, Session, Grant, Loss, Response }
}
traits! {
    Kind => [Auto + Copy + Debug + Eq + Serde]
    Page => [Auto + Debug + Default]
    Query => [Auto + Clone + Debug + Default + PartialEq + Serde]
    Reader, Store => [Send + Unpin]
    Retention => [Auto + Clone + Debug + Default + DeserializeOwned + PartialEq]
}
const _: fn(Cursor) -> u64 = |cursor| cursor;
const _: fn(&Body) -> Kind = {
    const fn of(body: &Body) -> Kind {
        Kind::of(body)
    }
    of
};

/// One record of each type. The session's comes first, since it names the owner: user 1000.
fn records() -> Vec<Record> {
    let mut records: Vec<_> = samples().into_iter().map(|(record, _)| record).collect();
    records.sort_by_key(|record| Kind::of(&record.body) != Kind::Session);
    records
}

fn kinds(reader: &mut Reader, viewer: u32, query: Query) -> Vec<Kind> {
    let page = reader.read(viewer, &query).unwrap();
    page.records.iter().map(|(_, record)| Kind::of(&record.body)).collect()
}

#[test]
fn reads_back_what_was_written() {
    let s = Scratch::new();
    let mut reader = Reader::open(&s.dir).unwrap();
    assert_eq!(kinds(&mut reader, 0, Query::default()), []);

    let last = Store::open(&s.dir, Retention::default()).unwrap().append(&records()).unwrap();
    let Page { records: found, next, done } = reader.read(1000, &Query::default()).unwrap();
    let (cursors, found): (Vec<Cursor>, Vec<_>) = found.into_iter().unzip();
    assert_eq!((found, next, done), (records(), last, true));
    assert!(cursors.is_sorted() && cursors[9] == last);
    assert_eq!(kinds(&mut reader, 1001, Query::default()), []);

    let mut ask = |query| kinds(&mut reader, 0, query);
    let all = Query::default;
    assert_eq!(ask(Query::of(&[Kind::Loss, Kind::Write])), [Kind::Write, Kind::Loss]);
    assert_eq!(ask(Query { after: Some(cursors[8]), ..all() }), [Kind::Response]);
    assert_eq!(ask(Query { last: Some(2), ..all() }), [Kind::Loss, Kind::Response]);
    assert_eq!(ask(Query { path: Some("/p/r".into()), ..all() }), [Kind::Call]);
    assert_eq!(ask(Query { id: Some("s-".into()), ..all() }), [Kind::Alert]);
    assert_eq!(ask(Query { session: Some("other".into()), ..all() }), []);
    assert_eq!(ask(Query { since: Some(time() + MINUTE), ..all() }), []);
    let latest = reader.read(0, &Query { latest: true, ..Query::of(&[Kind::Session]) }).unwrap();
    assert!(matches!(&latest.records[0].1.body, Body::Session(session) if session.rules.is_none()));
}

#[test]
fn retention_removes_routine_records_first() {
    let s = Scratch::new();
    let mut store = Store::open(&s.dir, Retention::default()).unwrap();
    store.append(&records()).unwrap();
    let left_after_an_hour = |store: &mut Store| {
        while store.maintain(time() + 60 * MINUTE).unwrap() {}
        kinds(&mut Reader::open(&s.dir).unwrap(), 0, Query::of(&[Kind::Write, Kind::Alert]))
    };
    assert_eq!(left_after_an_hour(&mut store), [Kind::Write, Kind::Alert]);
    store.set_retention(Retention { max_age: SignedDuration::from_mins(1), ..Default::default() });
    assert_eq!(left_after_an_hour(&mut store), [Kind::Alert]);
}

#[test]
fn a_store_that_cannot_be_made_is_an_error() {
    let s = Scratch::new();
    let error = error(Store::open(&s.name("core/api.rs/store"), Retention::default()));
    says(error, "cannot open the store");
}

#[test]
fn kinds_queries_and_retention_have_their_text() {
    const KINDS: [Kind; 10] = Kind::ALL;
    spelled(&KINDS, "write process call call-end hook alert session grant loss response");
    assert_eq!(KINDS.map(|kind| kind as u8), [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
    for (record, json) in samples() {
        assert_eq!(json!(Kind::of(&record.body)), json["type"]);
    }
    let query = Query {
        session: Some("s".into()),
        path: Some("/p".into()),
        since: Some(time()),
        after: Some(3),
        kinds: vec![Kind::Alert],
        id: Some("i".into()),
        latest: true,
        last: Some(2),
    };
    let json = json!({"session": "s", "path": "/p", "since": TIME, "after": 3, "kinds": ["alert"],
                      "id": "i", "latest": true, "last": 2});
    round_trip(&query, json);

    let days = |days: i64| SignedDuration::from_hours(24 * days);
    let usual = Retention { max_age: days(30), alert_age: days(180), max_size: 1 << 30 };
    assert_eq!(Retention::default(), usual);
    let read = toml::from_str::<Retention>;
    let given = Retention { max_age: days(2), max_size: 5 << 20, ..usual };
    assert_eq!(read("max_age = '2d'\nmax_size = '5MiB'").unwrap(), given);
    assert!(read("max_size = 1").is_err() && read("no_such_key = 1").is_err());
}
