use super::*;
use crate::storage::schema::select_integer;

const MAX_SIZE: u64 = 1_000_000;

fn small() -> Fixture {
    let mut fixture = Fixture::new();
    fixture.store.set_retention(Retention { max_size: MAX_SIZE, ..Retention::default() });
    fixture
}

fn storm(fixture: &mut Fixture, session: &str, batches: usize) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..batches {
        fixture.add((0..1000).map(|_| write(session, 1, &format!("/{:x}", rng.u128(..)))));
        fixture.settle(2);
    }
}

fn size(fixture: &Fixture) -> u64 {
    select_integer(fixture.store.connection(), "PRAGMA page_count", []).unwrap().unwrap() as u64
        * 4096
}

#[test]
fn alerts_outlive_writes_and_cursors_outlive_both() {
    let mut fixture = Fixture::new();
    fixture.add([start("s", 0), write("s", 1, "/old"), alert("s", 1, 1, 1), alert("s", 1, 1, 2)]);
    let ended = session("s", 20 * DAY, 0, SessionState::Ended);
    let last = fixture.add([write("s", 20 * DAY, "/new"), ended]);
    fixture.settle(31 * DAY);
    assert_eq!(fixture.all(&Query::of(&[Kind::Write])), [write("s", 20 * DAY, "/new")]);
    let state = fixture.state("s").unwrap();
    assert_eq!((state.writes, state.trimmed, fixture.count("s", Kind::Alert)), (2, 1, 2));

    fixture.settle(181 * DAY);
    assert_eq!(fixture.all(&Query::default()).len(), 2);
    fixture.settle(201 * DAY);
    assert_eq!(fixture.all(&Query::default()), []);
    assert_eq!(fixture.add([start("t", 0)]), last + 1);
}

#[test]
fn a_record_from_the_future_shields_nothing() {
    let mut fixture = Fixture::new();
    fixture.add([write("a", 9000 * DAY, "/future"), write("b", 1, "/old")]);
    fixture.settle(31 * DAY);
    assert_eq!(fixture.count("b", Kind::Write), 0);
}

#[test]
fn a_noisy_session_pushes_out_only_its_own_writes() {
    let mut fixture = small();
    fixture.add([start("quiet", 1), write("quiet", 1, "/q"), alert("quiet", 1, 1, 1)]);
    fixture.add([start("noisy", 1), alert("noisy", 1, 1, 1)]);
    storm(&mut fixture, "noisy", 70);
    assert!(size(&fixture) <= MAX_SIZE);
    let kept = fixture.count("noisy", Kind::Write) as u64;
    assert!(kept > 10_000);
    assert_eq!(fixture.state("noisy").unwrap().trimmed, 70_000 - kept);
    assert_eq!(fixture.count("noisy", Kind::Alert), 1);
    assert_eq!(fixture.state("quiet").unwrap().trimmed, 0);
    assert_eq!(fixture.all(&Query { path: Some("/q".into()), ..Query::default() }).len(), 1);
}

#[test]
fn a_flood_of_alerts_spares_other_sessions() {
    let mut fixture = small();
    fixture.add([start("quiet", 1), alert("quiet", 1, 1, 1), start("noisy", 1)]);
    storm(&mut fixture, "quiet", 2);
    fixture.add((0..4000).map(|number| alert("noisy", 1, number / 4, u64::from(number % 4) + 1)));
    fixture.settle(2);
    assert!(size(&fixture) <= MAX_SIZE);
    assert_eq!(fixture.state("quiet").unwrap().trimmed, 0);
    assert!(fixture.state("noisy").unwrap().trimmed > 0);
}

#[test]
fn a_user_with_many_sessions_spares_another_user() {
    let mut fixture = small();
    fixture.add([start("one", 1)]);
    storm(&mut fixture, "one", 6);
    for id in (0..12).map(|number| format!("many{number}")) {
        fixture.add([start(&id, 2)]);
        storm(&mut fixture, &id, 2);
    }
    assert!(fixture.state("many11").unwrap().trimmed + fixture.state("many0").unwrap().trimmed > 0);
    assert_eq!(fixture.state("one").unwrap().trimmed, 0);
}

#[test]
fn the_table_is_read_as_people_write_it() {
    let read = toml::from_str::<Retention>;
    let retention = read("max_age = '2 weeks'\nalert_age = '36h'\nmax_size = '1.5 GiB'").unwrap();
    let Retention { max_age, alert_age, max_size } = retention;
    assert_eq!((max_age.as_hours(), alert_age.as_hours(), max_size), (336, 36, 3 << 29));
    assert_eq!(read("max_size = '500MB'").unwrap().max_size, 500_000_000);
    let unitless = read("max_age = 14").unwrap_err();
    assert_eq!(unitless.message(), r#"14 is not an age: write "30d" or "12h""#);
    for bad in
        ["max_age = 'soon'", "max_age = '-1d'", "max_size = 5", "max_size = '1 cup'", "age = '1d'"]
    {
        assert!(read(bad).is_err(), "{bad}");
    }
}
