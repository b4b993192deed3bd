use super::*;

fn random_path(rng: &mut fastrand::Rng) -> String {
    (0..rng.usize(1..5)).map(|_| ["/a", "/b", "/ab", "/c", "/d", "/e"][rng.usize(..6)]).collect()
}

/// What a query means, said the slow way.
fn matches(query: &Query, viewer: u32, record: &Record) -> bool {
    let on_path =
        query.path.as_ref().is_none_or(|path| match &record.body {
            Body::Write(write) => write.to.iter().chain([&write.path]).any(|name| {
                name.starts_with(path) || write.op == Op::Rename && path.starts_with(name)
            }),
            Body::Alert(alert) => alert.path.as_ref().unwrap().starts_with(path),
            _ => false,
        });
    on_path
        && (viewer == 0 || *record.session == viewer.to_string())
        && query.session.as_ref().is_none_or(|session| *session == record.session)
        && query.since.is_none_or(|since| record.time >= since)
        && (query.kinds.is_empty() || query.kinds.contains(&Kind::of(&record.body)))
}

#[test]
fn every_query_agrees_with_a_plain_scan() {
    let mut rng = fastrand::Rng::with_seed(7);
    let mut fixture = Fixture::new();
    // Begins near the end of a segment, so that the records are partly indexed.
    fixture.store.connection().execute("UPDATE progress SET floor = 28000", []).unwrap();
    let ids = ["0", "1", "2"];
    let mut stored: Vec<_> = (0..).zip(ids).map(|(uid, id)| start(id, uid)).collect();
    fixture.add(stored.clone());
    for second in 0..400 {
        let batch: Vec<_> = (0..if second == 9 { 2500 } else { rng.usize(..20) })
            .map(|_| {
                let (id, second) = (ids[rng.usize(..3)], second + rng.i64(..).rem_euclid(9));
                let mut record = write(id, second, &random_path(&mut rng));
                match (&mut record.body, rng.u8(..40)) {
                    (_, 0) => record = alert(id, second, rng.u32(..20), 1),
                    (Body::Write(write), 1) => {
                        (write.op, write.to) = (Op::Rename, Some((*random_path(&mut rng)).into()));
                    }
                    _ => {}
                }
                record
            })
            .collect();
        fixture.add(batch.clone());
        stored.extend(batch);
    }
    fixture.settle(0);
    assert!(crate::storage::paths::first_unindexed(fixture.store.connection()).unwrap() > 0);

    let everything = fixture.pages(0, &Query::default());
    assert!(everything.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0));
    for id in ids {
        let own = |record: &&Record| &*record.session == id;
        assert!(
            everything.iter().map(|(_, record)| record).filter(own).eq(stored.iter().filter(own))
        );
    }
    for _ in 0..150 {
        let query = Query {
            session: (rng.u8(..3) == 0).then(|| ids[rng.usize(..3)].into()),
            path: rng.bool().then(|| {
                if rng.u8(..9) == 0 { "/".into() } else { (*random_path(&mut rng)).into() }
            }),
            since: (rng.u8(..3) == 0).then(|| at(rng.i64(0..420))),
            after: (rng.u8(..3) == 0).then(|| rng.u64(27_000..36_000)),
            last: (rng.u8(..3) == 0).then(|| [0, 1, 30, 2000][rng.usize(..4)]),
            ..Query::of([&[][..], &[Kind::Write], &[Kind::Alert, Kind::Session]][rng.usize(..3)])
        };
        let viewer = rng.u32(..4);
        let mut expected: Vec<_> = everything
            .iter()
            .filter(|(cursor, record)| {
                Some(*cursor) > query.after && matches(&query, viewer, record)
            })
            .cloned()
            .collect();
        if let (None, Some(last)) = (query.after, query.last) {
            expected.drain(..expected.len().saturating_sub(last));
        }
        assert!(fixture.pages(viewer, &query) == expected, "viewer {viewer}: {query:?}");
    }
}

#[test]
fn an_alert_is_listed_once_with_its_latest_count() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 5), alert("s", 1, 1, 1), alert("s", 2, 2, 1), alert("s", 3, 1, 2)]);
    let query = Query { latest: true, ..Query::of(&[Kind::Alert]) };
    assert_eq!(fixture.pages(5, &query), [(2, alert("s", 3, 1, 2)), (3, alert("s", 2, 2, 1))]);

    fixture.add([alert("s", 4, 1, 9), alert("s", 5, 3, 1)]);
    assert_eq!(fixture.all(&Query { after: Some(3), ..query.clone() }), [alert("s", 5, 3, 1)]);
    let by_id = Query { id: Some("s-1".into()), ..query };
    assert_eq!(fixture.all(&by_id), [alert("s", 4, 1, 9)]);
    assert_eq!(fixture.pages(6, &by_id), []);
}

#[test]
fn a_running_session_has_its_present_counts() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 5), write("s", 1, "/a"), alert("s", 1, 1, 1), alert("s", 2, 1, 2)]);
    let state = fixture.state("s").unwrap();
    assert_eq!((state.writes, state.alerts, state.started), (1, 1, Some(at(0))));
}

#[test]
fn only_root_sees_a_session_until_its_owner_is_named() {
    let mut fixture = Fixture::new();
    fixture.add([write("s", 1, "/a")]);
    assert_eq!(fixture.pages(5, &Query::default()), []);
    fixture.add([start("s", 5)]);
    assert_eq!(fixture.pages(5, &Query::default()).len(), 2);
}

#[test]
fn a_reader_finds_a_store_that_is_made_later() {
    let dir = TempDir::new().unwrap();
    let mut reader = Reader::open(dir.path()).unwrap();
    assert!(reader.read(0, &Query::default()).unwrap().done);
    Store::open(dir.path(), Retention::default()).unwrap().append(&[start("s", 0)]).unwrap();
    assert_eq!(reader.read(0, &Query::default()).unwrap().records.len(), 1);
}
