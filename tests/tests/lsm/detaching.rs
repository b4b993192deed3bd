//! The kernel detaches an unpinned program in its own time, and until then refuses to attach it again.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt as _, OpenOptionsExt as _};
use std::path::PathBuf;

use agentwatch_tests::{Background, Exec as _, Run, Scratch, json, wait_until};

fn pin_directory(s: &Scratch) -> PathBuf {
    let state = fs::metadata(&s.state).unwrap();
    format!("/sys/fs/bpf/agentwatch-{}-{}", state.dev(), state.ino()).into()
}

/// Ends a session, and keeps the programs whose names end in `name` attached until the result is dropped.
fn delay_detaching(s: &Scratch, name: &str) -> Vec<File> {
    let session = s.idle_session(&[]);
    let pins = fs::read_dir(pin_directory(s)).unwrap().map(|pin| pin.unwrap().path());
    let open = |pin| File::options().read(true).custom_flags(libc::O_PATH).open(pin).unwrap();
    let held = Vec::from_iter(pins.filter(|pin| pin.to_str().unwrap().ends_with(name)).map(open));
    assert!(!held.is_empty());
    session.exit(0);
    wait_until("the pins to go", || !pin_directory(s).exists());
    held
}

fn start(s: &Scratch) -> (Background, PathBuf) {
    let (mut run, events) = s.run_command(&["--no-landlock"]);
    (run.args(["sh", "-c", "mkdir d; mkdir $S/outside/d; true"]).start(), events)
}

fn expect_guarded(s: &Scratch, (mut process, events): (Background, PathBuf)) {
    let writes = Run::new(process.wait(), events).ok().events.writes();
    let outside = s.outside.join("d");
    assert_eq!(writes.matching(json!({"path": s.root.join("d"), "outcome": "done"})).total(), 1);
    assert_eq!(writes.matching(json!({"path": outside, "outcome": "denied"})).total(), 1);
    assert!(!outside.exists());
}

#[test]
fn a_session_waits_until_the_last_ones_programs_are_detached() {
    let s = Scratch::new();
    let daemon = s.daemon();
    let held = delay_detaching(&s, "");
    let mut run = start(&s);
    wait_until("the daemon to wait", || daemon.log().contains("to detach") || !run.0.is_running());
    drop(held);
    expect_guarded(&s, run);
}

#[test]
fn a_program_that_stays_attached_fails_one_start_and_leaves_none_of_the_others() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let held = delay_detaching(&s, "-path_mkdir");
    start(&s).0.wait().fails_with("path_mkdir is still attached");
    assert!(!pin_directory(&s).exists() && !s.root.join("d").exists());
    drop(held);
    expect_guarded(&s, start(&s));
}
