use super::*;

const FILE: &str = "/p/dir/file";
const BEFORE: i64 = 1;
const READ_AT: i64 = 2;
const AFTER: i64 = 3;
const CLOSED: PathActivity =
    PathActivity { completed_changes: 1, closed: true, writing: false, deep: false };
const WRITING: PathActivity =
    PathActivity { completed_changes: 0, closed: false, writing: true, deep: false };
const EDITED: Reading = Reading { is_new: true, is_empty: false, has_new_attributes: false };
const UNCONTESTED: Evidence<'_> = Evidence {
    above_waits: false,
    later_changes: 0,
    written_by_others: &[],
    has_new_bytes: &|| true,
};

/// A round that has read `FILE`, and found it changed.
fn round(activity: PathActivity) -> Round {
    Round {
        activity: [(FILE.into(), activity)].into(),
        present: [(FILE.into(), EDITED)].into(),
        differing: [FILE.into()].into(),
        read_at: Timestamp::from_second(READ_AT).unwrap(),
        changed_while_reading: BTreeSet::new(),
        after_gap: false,
        overflowed: false,
    }
}

fn open_at(second: i64, killed: bool) -> Offence {
    let mut offence = Offence::new(Timestamp::from_second(second).unwrap(), None);
    offence.add(Op::Open, killed, None);
    offence
}

fn adopts(round: &Round, offence: Option<(&str, i64)>, later_changes: u32) -> bool {
    let offences =
        offence.map(|(path, at)| (path.into(), open_at(at, false))).into_iter().collect();
    round.adoptable(&offences, |_| later_changes).contains(&PathBuf::from(FILE))
}

#[test]
fn a_change_with_no_offence_becomes_the_baseline() {
    assert!(adopts(&round(CLOSED), None, 0));
    assert!(adopts(&round(CLOSED), Some(("/p/dir/other", BEFORE)), 0));
}

#[test]
fn what_was_read_after_an_offence_at_or_above_it_does_not() {
    for path in [FILE, "/p/dir"] {
        assert!(!adopts(&round(CLOSED), Some((path, BEFORE)), 1), "{path}");
    }
}

#[test]
fn an_edit_that_was_read_before_the_offence_does() {
    assert!(adopts(&round(CLOSED), Some((FILE, AFTER)), 0));
    assert!(adopts(&round(PathActivity::default()), Some((FILE, AFTER)), 1));
}

#[test]
fn an_offenders_truncation_does_not_though_its_record_is_later() {
    assert!(!adopts(&round(WRITING), Some((FILE, AFTER)), 1));
    assert!(!adopts(&round(PathActivity::default()), Some((FILE, AFTER)), 0));
    let torn = Round { changed_while_reading: [FILE.into()].into(), ..round(CLOSED) };
    assert!(!adopts(&torn, Some((FILE, AFTER)), 1));
}

#[test]
fn nor_does_anything_that_a_call_under_way_can_have_left() {
    for (op, reading, expected) in [
        (Op::Open, Reading { is_empty: true, ..EDITED }, false),
        (Op::Open, EDITED, true),
        (Op::Chmod, Reading { has_new_attributes: true, ..EDITED }, false),
        (Op::Chmod, EDITED, true),
        (Op::Rename, EDITED, false),
        (Op::Rename, Reading::default(), true),
        (Op::Truncate, EDITED, false),
        (Op::Utime, Reading::default(), false),
        (Op::Unlink, EDITED, true),
    ] {
        let round = Round { present: [(FILE.into(), reading)].into(), ..round(CLOSED) };
        let mut offence = Offence::new(Timestamp::from_second(AFTER).unwrap(), None);
        offence.add(op, false, None);
        let offences = Offences::from([(FILE.into(), offence)]);
        assert_eq!(!round.adoptable(&offences, |_| 1).is_empty(), expected, "{op:?}");
    }
}

#[test]
fn an_absence_does_only_if_no_restore_needs_the_path() {
    let gone = Round { present: BTreeMap::new(), ..round(CLOSED) };
    assert!(adopts(&gone, None, 0));
    assert!(!adopts(&gone, Some((FILE, AFTER)), 1));
    assert!(!adopts(&gone, Some(("/p/dir/file/beneath", AFTER)), 1));
}

#[test]
fn a_restore_waits_for_its_path_to_stop_changing_but_not_for_ever() {
    let (round, mut offence) = (round(CLOSED), open_at(BEFORE, false));
    let answer = |offence: &_, evidence| round.answer(FILE.as_ref(), offence, &evidence);
    assert_eq!(answer(&offence, UNCONTESTED), Answer::Restore);
    assert_eq!(answer(&offence, Evidence { later_changes: 1, ..UNCONTESTED }), Answer::Postpone);
    offence.postponed = MAX_POSTPONEMENTS;
    assert_eq!(answer(&offence, Evidence { later_changes: 1, ..UNCONTESTED }), Answer::Restore);
    assert_eq!(answer(&offence, Evidence { above_waits: true, ..UNCONTESTED }), Answer::Postpone);
}

#[test]
fn another_writer_makes_it_a_conflict() {
    let conflict = Answer::Conflict("another writer was at it too");
    let offences = Offences::from([(FILE.into(), open_at(BEFORE, false))]);
    for (completed_changes, expected) in [(1, &Answer::Restore), (2, &conflict)] {
        let round = round(PathActivity { completed_changes, ..CLOSED });
        let others: Vec<_> = unexplained(&round.activity, &offences).cloned().collect();
        let evidence = Evidence { written_by_others: &others, ..UNCONTESTED };
        assert_eq!(&round.answer(FILE.as_ref(), &open_at(BEFORE, false), &evidence), expected);
    }
    // The offender was killed before it wrote, so the bytes are somebody else's.
    assert_eq!(round(CLOSED).answer(FILE.as_ref(), &open_at(BEFORE, true), &UNCONTESTED), conflict);
}

#[test]
fn lost_records_make_it_a_conflict_unless_the_path_was_seen_whole_since() {
    let lost = Answer::Conflict("records were lost");
    let answer = |round: &Round, at| round.answer(FILE.as_ref(), &open_at(at, false), &UNCONTESTED);
    let changed = Round { after_gap: true, ..round(CLOSED) };
    assert_eq!(answer(&changed, AFTER), lost);
    let whole = Round { differing: BTreeSet::new(), ..changed };
    assert_eq!(answer(&whole, BEFORE), lost);
    assert_eq!(answer(&whole, AFTER), Answer::Restore);
    assert_eq!(answer(&Round { overflowed: true, ..whole }, AFTER), lost);
}
