//! What a write costs, inside a session and outside.

use std::fs;

use agentwatch_tests::{Background, Exec as _};

use crate::bench::{Bench, figure};
use crate::figures::{compare, heading, line, pause, target};
use crate::peers;

const OPENS: &[&str] = &["open", "300000", "build/"];
const STORM: &[&str] = &["storm", "1000000"];

fn audited(bench: &Bench, job: &[&str]) -> f64 {
    figure(bench.job(&["agentwatch", "run", "--mode=audit", "--fail-on=alert", "--"], job).finish())
}

pub fn open() {
    let b = &Bench::in_memory();
    let [bare, audit, enforce, bpftrace, ..] = compare(
        "Open for writing and close, on tmpfs (µs)",
        7,
        [
            ("bare", &|| b.bare(OPENS)),
            ("agentwatch, auditing", &|| audited(b, OPENS)),
            ("agentwatch, enforcing", &|| b.watched(OPENS)),
            ("bpftrace", &|| peers::bpftrace(b, OPENS)),
            ("fatrace", &|| peers::fatrace(b, OPENS)),
            ("strace", &|| peers::strace(b, &["open", "10000", "build/"])),
        ],
    );
    target("added, auditing, over bpftrace's", (audit - bare) / (bpftrace - bare), 1. / 3.);
    target("added, enforcing, over bpftrace's", (enforce - bare) / (bpftrace - bare), 1. / 3.);
    let beside = &["open", "300000", ""];
    compare(
        "The same beside a guarded file (µs)",
        5,
        [("bare", &|| b.bare(beside)), ("agentwatch, enforcing", &|| b.watched(beside))],
    );
}

pub fn auditd() {
    let (b, job) = (&Bench::in_memory(), &["open", "30000", "build/"]);
    let [bare, ours, theirs] = compare(
        "Open for writing and close, emulated, with BPF LSM (µs)",
        3,
        [
            ("bare", &|| b.bare(job)),
            ("agentwatch, enforcing", &|| b.watched(job)),
            ("auditd", &|| peers::auditd(b, job)),
        ],
    );
    target("added, over auditd's", (ours - bare) / (theirs - bare), 0.1);
}

pub fn storm() {
    for (place, b) in [("the disk", Bench::new as fn() -> _), ("tmpfs", Bench::in_memory)] {
        let b = &b();
        let title =
            format!("Creating and removing distinct files on {place}, 1,000,000 operations (µs)");
        let [bare, audit, enforce] = compare(
            &title,
            3,
            [
                ("bare", &|| b.bare(STORM)),
                ("agentwatch, auditing", &|| audited(b, STORM)),
                ("agentwatch, enforcing", &|| b.watched(STORM)),
            ],
        );
        let last = b.last_session();
        line("last session", format_args!("{} recorded, {} lost", last["writes"], last["lost"]));
        target("auditing, over bare", audit / bare, 1.25);
        target("enforcing, over bare", enforce / bare, 1.25);
    }
}

pub fn outside() {
    let b = &Bench::in_memory();
    for (title, job) in [("getppid", &["getppid", "3000000"][..]), ("Open for writing", OPENS)] {
        let [bare, empty, _, ours] = compare(
            &format!("{title}, outside every session (µs)"),
            7,
            [
                ("daemon, no session", &|| b.bare(job)),
                ("an empty tracepoint program", &|| {
                    let _attached = peers::empty_program(c"sys_exit");
                    b.bare(job)
                }),
                ("two, on entry and exit", &|| {
                    let _attached = [c"sys_enter", c"sys_exit"].map(peers::empty_program);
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
        target("added, in µs", ours - bare, empty - bare);
    }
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
