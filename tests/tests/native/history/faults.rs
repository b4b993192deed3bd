//! Full disks, damage and kills end in a clear refusal or a right result.

use std::fs;
use std::process::Command;

use agentwatch_tests::{Exec as _, Scratch, Signal, Tree, require, which};

use super::project::Project;

/// The system calls by which an undo changes anything, or speaks to the daemon.
const STEPS: &[&str] =
    &["mkdirat", "write", "sendto", "chmod", "symlinkat", "renameat2", "unlinkat"];

/// Kills `undo` as it enters each of its steps. Running it again must then give `before`.
pub fn kill_undo_at_each_step(p: &Project, before: &Tree, check: impl Fn()) {
    require!(which("strace").is_some(), "strace");
    let (after, mut kills) = (p.tree(), 0);
    for step in STEPS {
        for count in 1.. {
            let kill = format!("--inject={step}:signal=KILL:when={count}");
            let undo = p
                .command("strace")
                .args(["-o/dev/null", &kill, "agentwatch", "undo", "--yes"])
                .finish();
            let now = p.tree();
            for path in before.diff(&now).into_iter().filter(|path| after.diff(&now).contains(path))
            {
                let is_file = now
                    .0
                    .get(&path)
                    .is_some_and(|entry| entry.mode & libc::S_IFMT != libc::S_IFDIR);
                assert!(
                    !is_file || path.to_str().unwrap().contains(".agentwatch-aside"),
                    "{path:?} after {kill}"
                );
            }
            check();
            let again = p.cli("undo --yes");
            assert!(
                again.status == 0 && before.diff(&p.tree()).is_empty(),
                "after {kill}: {again:?}"
            );
            let redo = p.cli("redo --yes");
            assert!(redo.status == 0 && after.diff(&p.tree()).is_empty(), "after {kill}: {redo:?}");
            if undo.status == 0 {
                break;
            }
            assert_eq!(undo.status, 128 + libc::SIGKILL, "{undo:?}");
            kills += 1;
        }
    }
    assert!(kills > STEPS.len());
}

#[test]
#[ignore = "slow: an undo for each of its system calls"]
fn an_undo_that_is_killed_at_any_step_can_be_finished_and_redone() {
    let p = Project::with_bounds(
        "max_file = '1KiB'",
        "mkdir -p d/e; echo one | tee a b d/f; ln -s a l; seq 999 > big",
    );
    let before = p.tree();
    p.once("echo two > a; rm -r d b l; echo file > d; mkdir b; echo x > b/new; mv big moved");
    kill_undo_at_each_step(&p, &before, || {});
}

fn mount_small_disk(s: &Scratch, dir: &std::path::Path, size: &str) {
    let options = format!("size={size},mode=755");
    s.command_as(0, "mount").args(["-t", "tmpfs", "-o", &options, "small"]).arg(dir).finish().ok();
}

fn fill(dir: &std::path::Path) {
    Command::new("cp").arg("/dev/zero").arg(dir.join("filler")).finish().fails_with("No space");
}

#[test]
fn a_full_disk_in_the_project_changes_nothing() {
    let s = Scratch::new();
    mount_small_disk(&s, &s.root, "2m");
    let p = Project::in_scratch(s, "", "echo one > a; head -c 1M /dev/urandom > big");
    let before = p.tree();
    p.once("echo two > a; rm big");
    fill(&p.root);
    p.refuses("undo", "nothing was changed: cannot bring back");
    fs::remove_file(p.root.join("filler")).unwrap();
    p.undo("");
    p.expect_tree(&before);
}

#[test]
fn a_store_that_is_nearly_full_stops_copying_and_says_so() {
    let s = Scratch::new();
    fs::create_dir(s.state.join("history")).unwrap();
    mount_small_disk(&s, &s.state.join("history"), "4m");
    let p = Project::in_scratch(s, "", "echo one > a; head -c 6M /dev/urandom > big");
    let said = p.once("rm a big").output.stderr;
    assert!(said.contains("the disk is nearly full"), "{said}");
    p.refuses("undo", "no-copy  big");
    p.undo("--partial");
    assert_eq!(p.read("a"), "one\n");
}

#[test]
fn a_store_that_fills_up_during_a_session_never_gives_wrong_contents() {
    let s = Scratch::new();
    let disk = s.state.join("history");
    fs::create_dir(&disk).unwrap();
    mount_small_disk(&s, &disk, "4m");
    let p = Project::in_scratch(s, "", "echo one | tee a b");
    let mut agent = p.agent();
    agent.call("early", "true");
    fill(&disk);
    p.sh("echo mine > a");
    let said = agent.call("blind", "echo agent | tee a b") + &agent.call("next", "true");
    assert!(said.contains("its disk is full"), "{said}");
    p.refuses("undo", "its disk is full");
    fs::remove_file(disk.join("filler")).unwrap();
    // The person's version was never seen, so the one before it must not pass for it.
    p.refuses("undo --path a", " a: ");
    p.undo("--path b");
    assert_eq!(p.read("b"), "one\n");
}

#[test]
fn a_damaged_database_is_a_refusal_and_a_new_one_begins() {
    let mut p = Project::new("echo one > a");
    p.once("echo two > a");
    p.restart(Signal::TERM, |p| {
        let _ = fs::remove_file(p.store().join("copies.db-wal"));
        fs::write(p.store().join("copies.db"), [7; 9000]).unwrap();
    });
    p.refuses("undo", "history");
    p.once("echo three > a");
    p.undo("");
    assert_eq!(p.read("a"), "two\n");
}

#[test]
fn a_store_of_a_later_version_is_left_alone() {
    let mut p = Project::new("echo one > a");
    p.once("echo two > a");
    p.restart(Signal::TERM, |p| p.alter_store("PRAGMA user_version = 2"));
    p.refuses("undo", "upgrade agentwatch");
    p.restart(Signal::TERM, |p| p.alter_store("PRAGMA user_version = 1"));
    p.undo("");
    assert_eq!(p.read("a"), "one\n");
}

#[test]
fn history_goes_on_after_a_killed_daemon_and_what_it_missed_is_in_doubt() {
    let mut p = Project::new("echo one | tee a b c mine");
    let mut shell = p.shell(&[]);
    p.next_steps().shell("before", "echo two > a").feed(&mut shell);
    p.restart(Signal::KILL, |p| {
        shell.ok("echo two > b");
        p.sh("echo two > mine");
    });
    p.next_steps().shell("after", "echo two > c").feed(&mut shell);
    p.refuses("undo", "conflict mine: records were lost");
    p.undo("--call before");
    p.undo("--call after");
    p.undo("--path b --force");
    assert_eq!(
        ["a", "b", "c", "mine"].map(|name| p.read(name)),
        ["one\n", "one\n", "one\n", "two\n"]
    );
}

#[test]
fn a_session_that_a_reboot_ended_is_undone_only_on_request() {
    let mut p = Project::new("echo one | tee a b");
    let mut shell = p.shell(&[]);
    p.next_steps().shell("seen", "echo two > a").feed(&mut shell);
    let session = shell.session();
    p.restart(Signal::KILL, |p| {
        shell.ok("echo two > b");
        shell.exit(0);
        p.cgroup.children().iter().for_each(|it| fs::remove_dir(it).unwrap());
        let saved = p.state.join(format!("running/{session}.json"));
        let boot = p.read("/proc/sys/kernel/random/boot_id");
        fs::write(&saved, p.read(&saved).replace(boot.trim(), "earlier")).unwrap();
    });
    p.refuses(&format!("undo {session}"), "the history may lack some changes");
    p.undo(&format!("{session} --partial"));
    assert_eq!([p.read("a"), p.read("b")], ["one\n", "two\n"]);
}

#[test]
fn a_persons_write_at_the_same_moment_is_never_undone_silently() {
    let mut p = Project::new("echo one > a");
    let mut shell = p.shell(&["--history"]);
    // Stopped, so that the daemon can read the file only after both have written.
    p.daemon.as_mut().unwrap().pause();
    p.sh("echo mine >> a");
    shell.ok("echo agent >> a");
    p.daemon.as_mut().unwrap().signal(Signal::CONT);
    p.refuses("undo", "conflict a: someone else changed it at the same moment");
}
