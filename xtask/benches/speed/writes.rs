//! What a write costs, inside a session and outside.

use std::fs;

use agentwatch_tests::Exec as _;

use crate::bench::{Bench, figure};
use crate::figures::{compare, heading, line, pause, target};
use crate::rounds::{added_over, paired};
use crate::{floor, peers};

const OPENS: &[&str] = &["open", "200000", "build/"];
const STORM: &[&str] = &["storm", "200000"];

fn audited(bench: &Bench, job: &[&str]) -> f64 {
    figure(bench.job(&["agentwatch", "run", "--mode=audit", "--fail-on=alert", "--"], job).finish())
}

pub fn open() {
    let (b, in_root) = (&Bench::in_memory(), &["open", OPENS[1], ""]);
    let [bare, fatrace, enforce, bare_root, fatrace_root, enforce_root, _, _, floor] = &paired(
        b,
        "Open for writing and close, on tmpfs, 200,000 times (µs)",
        9,
        [
            ("bare", &|| b.bare(OPENS)),
            ("fatrace", &|| peers::fatrace(b, OPENS)),
            ("agentwatch, enforcing", &|| b.watched(OPENS)),
            ("bare, in the root", &|| b.bare(in_root)),
            ("fatrace, in the root", &|| peers::fatrace(b, in_root)),
            ("agentwatch, enforcing, in the root", &|| b.watched(in_root)),
            ("agentwatch, auditing", &|| audited(b, OPENS)),
            ("empty programs and Landlock", &|| floor::fenced(b, OPENS)),
            ("those and inotify", &|| floor::fenced_and_heard(b, OPENS)),
        ],
    );
    added_over(enforce, fatrace, bare).target("added, over fatrace's", 0.75);
    added_over(enforce_root, fatrace_root, bare_root).target("the same in the root", 0.75);
    added_over(floor, fatrace, bare).show("the same for the mechanisms alone");
    compare(
        "The same with slower peers (µs)",
        3,
        [
            ("bare", &|| b.bare(OPENS)),
            ("bpftrace", &|| peers::bpftrace(b, OPENS)),
            ("strace", &|| peers::strace(b, &["open", "10000", "build/"])),
        ],
    );
}

/// In a guest whose kernel refuses by the layer of this name.
pub fn layer(name: &str) {
    let (b, job) = (&Bench::in_memory(), &["open", "20000", "build/"]);
    let [bare, ours, fatrace, auditd] = &paired(
        b,
        &format!("Open for writing and close, emulated, with {name}, 20,000 times (µs)"),
        6,
        [
            ("bare", &|| b.bare(job)),
            ("agentwatch, enforcing", &|| b.watched(job)),
            ("fatrace", &|| peers::fatrace(b, job)),
            ("auditd, 2,000 times", &|| peers::auditd(b, &["open", "2000", "build/"])),
        ],
    );
    let layers = &b.last_session()["layers"];
    assert!(layers.as_array().unwrap().contains(&name.into()), "the layers were {layers}");
    added_over(ours, fatrace, bare).show("added, over fatrace's");
    added_over(ours, auditd, bare).show("added, over auditd's");
    let most = if name == "bpf-lsm" { 0. } else { 1. };
    outside_sessions(b, "getppid, emulated", &["getppid", "500000"], (6, most));
}

pub fn storm() {
    let b = &Bench::in_memory();
    let [bare, enforce, floor] = &paired(
        b,
        "Creating and removing distinct files on tmpfs, 200,000 operations (µs)",
        7,
        [
            ("bare", &|| b.bare(STORM)),
            ("agentwatch, enforcing", &|| b.watched(STORM)),
            ("empty programs, Landlock and inotify", &|| floor::fenced_and_heard(b, STORM)),
        ],
    );
    (enforce / bare).target("over bare", 1.25);
    (floor / bare).show("the same for the mechanisms alone");
    b.watched(&["storm", "1000000"]);
    let last = b.last_session();
    line("a run of 1,000,000", format_args!("{} recorded, {} lost", last["writes"], last["lost"]));
    target("the daemon's peak resident memory, MB", b.status("VmHWM")[0] / 1024., 64.);

    let b = &Bench::new();
    let [bare, enforce] = &paired(
        b,
        "The same on the disk (µs)",
        6,
        [("bare", &|| b.bare(STORM)), ("agentwatch, enforcing", &|| b.watched(STORM))],
    );
    (enforce / bare).show("over bare");
}

/// What a running session adds to the `job` of another process. That should be at `most` so many times
/// what an empty program adds.
fn outside_sessions(b: &Bench, title: &str, job: &[&str], (rounds, most): (usize, f64)) {
    let [bare, empty, two, ours] = &paired(
        b,
        &format!("{title}, outside every session (µs)"),
        rounds,
        [
            ("daemon, no session", &|| b.bare(job)),
            ("an empty tracepoint program", &|| {
                let _attached = floor::empty_program(c"sys_exit");
                b.bare(job)
            }),
            ("two, on entry and exit", &|| {
                let _attached = floor::empty_programs();
                b.bare(job)
            }),
            ("daemon with a session", &|| {
                let session = b.s.idle_session(&[]);
                let time = b.bare(job);
                session.exit(0);
                time
            }),
        ],
    );
    added_over(ours, empty, bare).target("added, over the empty program's", most);
    added_over(two, empty, bare).show("the same for two empty programs");
}

pub fn outside() {
    let b = &Bench::in_memory();
    outside_sessions(b, "getppid", &["getppid", "1000000"], (9, 1.));
    // Not in the project, where inotify would hear of it.
    outside_sessions(b, "Open for writing", &["open", "100000", "../outside/"], (9, 1.));
    pause();
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", b.daemon.pid())).unwrap().flatten();
    let links = descriptors
        .filter(|fd| fs::read_to_string(fd.path()).is_ok_and(|it| it.contains("link_type")));
    heading("With no session");
    target("programs attached", links.count() as f64, 0.);
}

pub fn scale() {
    let b = &Bench::in_memory();
    let with_rules = |count: usize| {
        // They begin as the written paths do, so that the matcher has to tell them apart.
        let rules: Vec<_> = (0..count).map(|n| format!("build/file-{n}-guarded/*.sh")).collect();
        b.s.write("agentwatch.toml", format!("[harness]\nprotect = {rules:?}\n"));
        b.watched(OPENS)
    };
    let [few, many] = compare(
        "Open for writing, by the number of rules (µs)",
        7,
        [("10", &|| with_rules(10)), ("1,000", &|| with_rules(1000))],
    );
    target("1,000 over 10", many / few, 1.1);
    with_rules(10);
    let [one, crowd] = compare(
        "Open for writing, by the number of sessions (µs)",
        5,
        [
            ("1", &|| b.watched(OPENS)),
            ("200", &|| {
                let others: Vec<_> = (1..200).map(|_| b.s.idle_session(&[])).collect();
                let time = b.watched(OPENS);
                others.into_iter().for_each(|session| drop(session.exit(0)));
                time
            }),
        ],
    );
    target("200 over 1", crowd / one, 1.1);
}
