//! What it costs to start the hook and `run`.

use std::cell::Cell;

use crate::bench::Bench;
use crate::floor;
use crate::rounds::paired;

pub fn hook() {
    let b = &Bench::new();
    let program = b.s.bin.to_str().unwrap();
    for tool in ["Edit", "Bash"] {
        let (cat, hook) =
            (&["hooks", "100", tool, "/bin/cat"], &["hooks", "100", tool, program, "hook"]);
        let [cat, start, alone, cat_within, within] = &paired(
            b,
            &format!("The hook before one of 100 {tool} calls (µs)"),
            7,
            [
                ("cat", &|| b.bare(cat)),
                ("agentwatch --version", &|| b.bare(&["hooks", "100", tool, program, "--version"])),
                ("the hook, outside a session", &|| b.bare(hook)),
                ("cat, in a session", &|| b.watched(cat)),
                ("the hook, in a session", &|| b.watched(hook)),
            ],
        );
        (alone / cat).target("outside, over cat", 1.5);
        (within / cat_within).target("in a session, over cat there", 1.5);
        (start / cat).show("--version, over cat");
    }
}

pub fn start() {
    let b = &Bench::new();
    let run = |times: &str, option: &str| {
        let program = b.s.bin.to_str().unwrap();
        b.bare(&["spawn", times, "/dev/null", program, "run", "-q", option, "--", "/bin/true"])
    };
    let count = Cell::new(0);
    let with_new_rules = || run("1", &format!("--allow=new-{}", count.replace(count.get() + 1)));
    let [bare, _, in_a_row, alone, first, least, with_dirs] = &paired(
        b,
        "Starting a command and waiting for it (µs)",
        7,
        [
            ("true", &|| b.bare(&["spawn", "200", "/dev/null", "/bin/true"])),
            ("run -- true, auditing, 20 in a row", &|| run("20", "--mode=audit")),
            ("run -- true, enforcing, 20 in a row", &|| run("20", "--mode=enforce")),
            ("run -- true, enforcing, after a pause", &|| run("1", "--mode=enforce")),
            ("the same, with rules to compile", &with_new_rules),
            ("a new cgroup and Landlock", &|| floor::start(b, 0)),
            ("those, and 100 new directories", &|| floor::start(b, 100)),
        ],
    );
    (in_a_row / bare).target("in a row, over true", 15.);
    (alone / bare).target("after a pause, over true", 15.);
    (first / bare).target("with rules to compile, over true", 15.);
    (least / bare).show("the floor, over true");
    (with_dirs / bare).show("the same with the directories");
}
