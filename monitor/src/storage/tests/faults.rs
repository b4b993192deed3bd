use std::fs;
use std::os::unix::fs::{FileExt as _, PermissionsExt as _};

use super::*;

fn set_aside(dir: &TempDir) -> Vec<Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let aside = paths.filter(|path| path.to_str().unwrap().ends_with('Z'));
    aside.map(|path| fs::read(path).unwrap()).collect()
}

#[test]
fn only_the_owner_can_read_the_files() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 0)]);
    let modes = fs::read_dir(&fixture.dir).unwrap();
    let modes = modes.map(|entry| entry.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600; 3]);
}

#[test]
fn a_store_that_is_corrupt_at_the_start_is_set_aside_as_it_is() {
    for offset in [0, 100, 3 * 4096, 5 * 4096] {
        let mut fixture = Fixture::new();
        let old = fixture.add([start("s", 0), write("s", 1, "/a")]);
        let Fixture { store, reader, dir } = fixture;
        drop((reader, store));
        let path = dir.path().join("store.db");
        let file = fs::File::options().write(true).open(&path).unwrap();
        file.write_all_at(&[0xaa; 4096], offset).unwrap();
        let damaged = fs::read(&path).unwrap();

        let mut fixture = Fixture::in_dir(dir);
        assert!(set_aside(&fixture.dir) == [damaged], "at {offset}");
        assert!(fixture.add([start("t", 0)]) > old);
        assert_eq!(fixture.all(&Query::default()), [start("t", 0)]);
    }
}

#[test]
fn damage_that_a_reader_meets_is_set_aside_and_running_sessions_go_on() {
    let mut fixture = Fixture::new();
    let old = fixture.add([start("s", 5), write("s", 1, "/a")]);
    fixture
        .store
        .connection()
        .execute("UPDATE rows SET data = x'01ff' WHERE kind = 0", [])
        .unwrap();
    let error = fixture.reader.read(5, &Query::default()).unwrap_err();
    assert!(error.to_string().contains("corrupt"), "{error}");

    fixture.add([write("s", 2, "/b")]);
    assert_eq!(set_aside(&fixture.dir).len(), 1);
    let resumed = fixture.pages(5, &Query { after: Some(old), ..Query::default() });
    assert!(resumed.into_iter().map(|(_, record)| record).eq([start("s", 5), write("s", 2, "/b")]));
}

#[test]
fn damage_that_the_writer_meets_is_set_aside() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 5)]);
    fixture.store.connection().execute("DELETE FROM progress", []).unwrap();
    fixture.add([write("s", 2, "/b")]);
    assert_eq!((set_aside(&fixture.dir).len(), fixture.count("s", Kind::Write)), (1, 1));
}

#[test]
fn a_store_that_is_deleted_is_made_again() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 5), write("s", 1, "/a")]);
    fs::remove_file(fixture.dir.path().join("store.db")).unwrap();
    fixture.add([write("s", 2, "/b")]);
    assert_eq!(fixture.all(&Query::default()), [start("s", 5), write("s", 2, "/b")]);
}

#[test]
fn a_full_disk_stores_nothing_and_passes() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 0)]);
    let batch: Vec<_> = (0..200).map(|number| alert("s", 1, number, 1)).collect();
    fixture.store.connection().pragma_update(None, "max_page_count", 1).unwrap();
    let error = fixture.store.append(&batch).unwrap_err();
    assert!(error.to_string().contains("free some space"), "{error}");
    assert_eq!(fixture.count("s", Kind::Alert), 0);

    fixture.store.connection().pragma_update(None, "max_page_count", 1 << 20).unwrap();
    fixture.add(batch);
    assert_eq!(fixture.count("s", Kind::Alert), 200);
    assert!(set_aside(&fixture.dir).is_empty());
}

#[test]
fn a_newer_store_is_refused_and_left_alone() {
    let Fixture { store, dir, .. } = Fixture::new();
    store.connection().pragma_update(None, "user_version", 99).unwrap();
    let errors =
        [Store::open(dir.path(), Retention::default()).err(), Reader::open(dir.path()).err()];
    for error in errors {
        assert!(error.unwrap().to_string().contains("upgrade agentwatch"));
    }
    assert!(set_aside(&dir).is_empty());
}
