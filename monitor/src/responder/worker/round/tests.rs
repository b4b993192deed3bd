use jiff::Timestamp;

use super::*;

const FILE: &str = "/p/dir/file";
const SAME: Reading = Reading {
    is_absent: false,
    is_new: false,
    is_empty: false,
    has_new_attributes: false,
    is_torn: false,
    was_rejected: false,
    is_explained: false,
};
const EDITED: Reading = Reading { is_new: true, ..SAME };
const GONE: Reading = Reading { is_absent: true, ..EDITED };
static NONE: Offences = Offences::new();
const QUIET: Records<'_> =
    Records { offences: &NONE, of_others: &NONE, git_configs: &NONE, has_gap: false };

fn offence(op: Op, precedes_reading: bool) -> Offence {
    let mut offence = Offence { precedes_reading, ..Offence::new(Timestamp::UNIX_EPOCH, None) };
    offence.add(op, None, None);
    offence
}

fn at(path: &str, op: Op, precedes_reading: bool) -> Offences {
    [(path.into(), offence(op, precedes_reading))].into()
}

fn fate(records: Records, reading: Reading) -> Fate {
    records.fate(FILE.as_ref(), reading, || Exposure::Exposed)
}

#[test]
fn a_change_with_no_offence_becomes_the_baseline() {
    let beside = &at("/p/dir/other", Op::Open, true);
    for reading in [EDITED, GONE] {
        assert_eq!(
            fate(Records { offences: beside, of_others: beside, ..QUIET }, reading),
            Fate::Adopt
        );
    }
}

#[test]
fn what_was_read_after_an_offence_at_or_above_it_does_not() {
    for path in [FILE, "/p/dir"] {
        let offences = &at(path, Op::Open, true);
        assert_eq!(fate(Records { offences, ..QUIET }, EDITED), Fate::Defer, "{path}");
        assert_eq!(fate(Records { of_others: offences, ..QUIET }, EDITED), Fate::Reject, "{path}");
    }
}

#[test]
fn nor_does_anything_that_a_call_under_way_can_have_left() {
    for (op, reading, expected) in [
        (Op::Open, Reading { is_empty: true, ..EDITED }, Fate::Defer),
        (Op::Open, Reading { is_torn: true, ..EDITED }, Fate::Defer),
        (Op::Open, EDITED, Fate::Adopt),
        (Op::Chmod, Reading { has_new_attributes: true, ..EDITED }, Fate::Defer),
        (Op::Chmod, EDITED, Fate::Adopt),
        (Op::Rename, EDITED, Fate::Defer),
        (Op::Rename, SAME, Fate::Adopt),
        (Op::Truncate, EDITED, Fate::Defer),
        (Op::Utime, SAME, Fate::Defer),
        (Op::Unlink, GONE, Fate::Defer),
        (Op::Unlink, EDITED, Fate::Adopt),
    ] {
        let offences = &at(FILE, op, false);
        assert_eq!(fate(Records { offences, ..QUIET }, reading), expected, "{op:?}");
    }
}

#[test]
fn a_directory_that_has_gone_stays_while_a_restore_beneath_needs_it() {
    let offences = &at("/p/dir/file/beneath", Op::Unlink, false);
    assert_eq!(fate(Records { offences, ..QUIET }, GONE), Fate::Defer);
}

#[test]
fn what_was_rejected_stays_so_until_it_is_edited() {
    let rejected = Reading { was_rejected: true, ..EDITED };
    assert_eq!(fate(QUIET, rejected), Fate::Reject);
    assert_eq!(fate(QUIET, Reading { is_explained: true, ..rejected }), Fate::Adopt);
}

#[test]
fn after_a_gap_only_what_the_session_cannot_have_forced_is_adopted() {
    let after_gap = |reading, exposure| {
        Records { has_gap: true, ..QUIET }.fate(FILE.as_ref(), reading, || exposure)
    };
    assert_eq!(after_gap(EDITED, Exposure::Exposed), Fate::RestoreInDoubt);
    assert_eq!(after_gap(GONE, Exposure::Exposed), Fate::RestoreInDoubt);
    assert_eq!(after_gap(EDITED, Exposure::Shared), Fate::RejectInDoubt);
    assert_eq!(after_gap(EDITED, Exposure::Safe), Fate::Adopt);
    assert_eq!(after_gap(SAME, Exposure::Exposed), Fate::Adopt);
    assert_eq!(after_gap(Reading { is_explained: true, ..EDITED }, Exposure::Exposed), Fate::Adopt);
}

#[test]
fn a_restore_lets_its_writer_finish_but_not_for_ever() {
    let (open, in_use) =
        (offence(Op::Open, true), Evidence { is_in_use: true, ..Evidence::default() });
    assert_eq!(answer(&open, Evidence::default()), Answer::Restore(None));
    assert_eq!(answer(&open, in_use), Answer::Wait);
    assert_eq!(answer(&open, Evidence { is_overdue: true, ..in_use }), Answer::Restore(None));
    assert_eq!(answer(&open, Evidence { above_waits: true, ..Evidence::default() }), Answer::Wait);
}

#[test]
fn a_doubt_is_said_and_the_file_is_restored_all_the_same() {
    let mixed = Evidence { has_other_writer: true, ..Evidence::default() };
    assert_eq!(answer(&offence(Op::Open, true), mixed), Answer::Restore(Some(OTHER_WRITER)));
    assert_eq!(answer(&offence(Op::Chmod, true), mixed), Answer::Restore(None));
    let lost = Offence { doubt: Some(LOST_RECORDS), ..offence(Op::Open, true) };
    assert_eq!(answer(&lost, Evidence::default()), Answer::Restore(Some(LOST_RECORDS)));
}
