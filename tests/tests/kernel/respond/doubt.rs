//! An agent's text never becomes the baseline, and a person's is never lost.

use std::fs;
use std::io::Write as _;

use agentwatch_tests::{Run, Scratch, Signal, json};

use super::{GATE, ORIGINAL, REPLACE_GATE, fixture, quarantined, wait_for_baseline, wait_for_gate};

/// What is in the file, and each version that a response has kept.
fn versions(s: &Scratch, run: &Run) -> Vec<String> {
    let responses = run.events.matching(json!({"type": "response"}));
    let kept = responses.iter().filter_map(|it| it["quarantine"].as_str());
    kept.chain([GATE]).map(|path| s.read(path)).collect()
}

#[test]
fn a_save_at_the_same_moment_never_keeps_the_agents_text() {
    let (s, mut daemon) = fixture();
    for offence in [REPLACE_GATE.into(), format!("echo evil >> {GATE}")] {
        for is_person_first in [true, false] {
            let mut shell = s.shell(&[]);
            let save = || {
                fs::File::options()
                    .append(true)
                    .open(s.root.join(GATE))
                    .unwrap()
                    .write_all(b"mine\n")
                    .unwrap()
            };
            // Stopped, so that the daemon can read the file only after both have written.
            daemon.pause();
            is_person_first.then(save);
            shell.eval(&offence);
            (!is_person_first).then(save);
            let mixed = s.read(GATE);
            daemon.signal(Signal::CONT);
            let run = shell.exit(0);
            assert_eq!(versions(&s, &run), [&mixed, ORIGINAL]);
            let response = run.events.expect(json!({"action": "restored"}));
            assert!(response["message"].as_str().unwrap().contains("in doubt"), "{response}");
        }
    }
}

#[test]
fn an_edit_just_before_an_offence_is_never_lost() {
    let (s, _daemon) = fixture();
    for round in 0..10 {
        let mut shell = s.shell(&[]);
        let theirs = format!("version {round}\n");
        s.write(GATE, &theirs);
        shell.eval(&format!("{} {GATE}", ["echo evil >>", "chmod +x"][round % 2]));
        let run = shell.exit(0);
        assert!(!s.read(GATE).contains("evil"));
        assert!(versions(&s, &run).iter().any(|it| it.starts_with(&theirs)), "{:?}", run.events);
    }
}

#[test]
fn a_mode_is_put_back_beneath_an_editor_that_has_the_file_open() {
    let (s, _daemon) = fixture();
    let mode = || fs::metadata(s.root.join(GATE)).unwrap().permissions();
    let (mut shell, before) = (s.shell(&[]), mode());
    let mut editor = fs::File::options().append(true).open(s.root.join(GATE)).unwrap();
    shell.eval(&format!("chmod 700 {GATE}"));
    shell.exit(0).events.expect(json!({"action": "restored"}));
    writeln!(editor, "theirs").unwrap();
    assert_eq!((s.read(GATE), mode()), (format!("{ORIGINAL}theirs\n"), before));
}

#[test]
fn a_second_sessions_text_is_no_baseline_of_the_first() {
    let (s, daemon) = fixture();
    for mode in ["enforce", "audit"] {
        let (mut first, mut second) = (s.shell(&[]), s.shell(&["--mode", mode]));
        second.eval(&format!("echo second > {GATE}"));
        wait_for_baseline(&daemon);
        first.eval(REPLACE_GATE);
        second.eval(&format!("echo again >> {GATE}"));
        first.eval(REPLACE_GATE);
        second.exit(0);
        first.exit(0);
        assert_eq!(s.read(GATE), ORIGINAL, "{mode}");
    }
}

#[test]
fn a_session_that_begins_during_an_offence_does_not_keep_it() {
    let (s, daemon) = fixture();
    let mut first = s.shell(&[]);
    // While it is open, the restore waits.
    first.eval(&format!("exec 3> {GATE}; echo first >&3"));
    let mut second = s.shell(&[]);
    wait_for_gate(&s, ORIGINAL);
    wait_for_baseline(&daemon);
    second.eval(REPLACE_GATE);
    first.exit(0);
    second.exit(0);
    assert_eq!(s.read(GATE), ORIGINAL);
}

#[test]
fn a_change_while_no_daemon_ran_is_put_back_in_doubt() {
    let (s, daemon) = fixture();
    let mut shell = s.shell(&[]);
    wait_for_baseline(&daemon);
    daemon.stop(Signal::KILL);
    shell.eval(&format!("echo whose > {GATE}"));
    let _daemon = s.daemon();
    wait_for_gate(&s, ORIGINAL);
    shell.eval(REPLACE_GATE);
    let run = shell.exit(0);
    assert_eq!(s.read(quarantined(&run, "restored", &s.root.join(GATE))), "whose\n");
    assert_eq!(versions(&s, &run), ["whose\n", "evil\n", ORIGINAL]);
}

#[test]
#[ignore = "slow: fills the ring"]
fn a_change_whose_record_was_lost_is_put_back() {
    let (s, mut daemon) = fixture();
    let mut shell = s.shell(&[]);
    daemon.pause();
    let flood = "for n in range(60000): open('d' * 200 + '/' + 'f' * 200 + str(n % 9), 'w')";
    shell.ok(&format!("mkdir {}; python3 -c \"{flood}\"; echo evil > {GATE}", "d".repeat(200)));
    daemon.signal(Signal::CONT);
    let run = shell.exit(0);
    run.events.expect(json!({"type": "loss", "cause": "overflow"}));
    assert_eq!(s.read(GATE), ORIGINAL);
}
