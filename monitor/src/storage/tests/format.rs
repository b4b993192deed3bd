use rusqlite::Connection;

use super::*;
use crate::storage::block::{Decoder, Encoder};
use crate::storage::schema;

/// The records in `v1.sql`, which is a dump of a store that the first release wrote.
fn v1_records() -> Vec<Record> {
    include_str!("v1.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn v1_store(dir: &TempDir) -> Connection {
    let db = Connection::open(dir.path().join("store.db")).unwrap();
    db.execute_batch(include_str!("v1.sql")).unwrap();
    db
}

#[test]
fn every_field_comes_back() {
    let mut fixture = Fixture::new();
    fixture.add(v1_records());
    assert_eq!(fixture.all(&Query::default()), v1_records());
}

#[test]
fn a_store_of_version_1_is_read_and_added_to() {
    let dir = TempDir::new().unwrap();
    v1_store(&dir);
    let mut fixture = Fixture::in_dir(dir);
    assert_eq!(fixture.all(&Query::default()), v1_records());
    let indexed = Query { path: Some("/p/out".into()), ..Query::default() };
    assert_eq!(fixture.all(&indexed), v1_records()[4..5]);
    fixture.add([write("s", 1, "/p/out/c")]);
    assert_eq!(fixture.pages(5, &indexed).len(), 2);
}

#[test]
fn a_migration_takes_every_step_or_none() {
    let dir = TempDir::new().unwrap();
    let mut db = v1_store(&dir);
    let step = "CREATE TABLE copy AS SELECT id FROM sessions";
    assert!(schema::migrate(&mut db, &[schema::MIGRATIONS, &[step, "nonsense"]].concat()).is_err());
    assert_eq!(schema::version(&db, 99).unwrap(), 1);

    let steps = [schema::MIGRATIONS, &[step]].concat();
    for _ in 0..2 {
        schema::migrate(&mut db, &steps).unwrap();
        assert_eq!(schema::version(&db, 99).unwrap(), steps.len());
        assert_eq!(schema::select_integer(&db, "SELECT count(*) FROM copy", []).unwrap(), Some(1));
    }
}

#[test]
fn a_mangled_block_is_an_error_and_never_a_panic() {
    let mut block = Encoder::default();
    for record in v1_records() {
        match &record.body {
            Body::Write(write) => block.write(record.time.as_microsecond(), write),
            Body::Process(process) => block.process(record.time.as_microsecond(), process),
            _ => {}
        }
    }
    let decode = |bytes: &[u8]| -> anyhow::Result<()> {
        let mut decoder = Decoder::new(bytes)?;
        while decoder.advance()? {
            decoder.record(&"s".into())?;
        }
        Ok(())
    };
    let mut rng = fastrand::Rng::with_seed(3);
    let mangled = (0..3000).filter(|_| {
        let mut bytes = block.bytes().to_vec();
        for _ in 0..3 {
            bytes[rng.usize(..block.bytes().len())] = rng.u8(..);
        }
        decode(&bytes).is_err()
    });
    assert!(mangled.count() > 1000);
}
