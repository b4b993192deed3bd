//! What history costs, beside a shadow git repository and doover.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use agentwatch_tests::Signal;
use fastrand::Rng;

use crate::bench::Bench;
use crate::figures::{compare, heading, line, pause, target};
use crate::work::{FILES_IN_DIRECTORY, source_file};

/// As OpenCode keeps one, which saves the commit that others add.
const SHADOW_GIT: &str = "export GIT_DIR=$S/shadow GIT_WORK_TREE=$S/wt
    [ -e $GIT_DIR ] || git init -q; git add -A; git write-tree";
const DOOVER: &str = "DOOVER_HOME=$S/doover exec doover hook";

pub fn history() {
    let [small, large] = [1000, 100_000].map(project);
    for (files, b) in [("1,000", &small), ("100,000", &large)] {
        first_copy(files, b);
    }
    calls(&small, &large);
    commands(&small, &large);
    outside_edits(&large);
    heading("The daemon's peak resident memory, ring included (MB)");
    target("after all of that on 100,000 files", large.status("VmHWM")[0] / 1024., 64.);
}

/// Each file is 0.2 to 6 KB of words, and unlike the others.
fn project(files: usize) -> Bench {
    let (b, rng) = (Bench::new(), &mut Rng::with_seed(1));
    b.s.install(env::var_os("DOOVER").expect("doover's path: use cargo xtask bench"));
    let word = |_| String::from_iter((0..rng.usize(2..10)).map(|_| rng.lowercase()));
    let words = Vec::from_iter((0..2000).map(word));
    for number in 0..files {
        let file = b.s.root.join(source_file(number));
        if number % FILES_IN_DIRECTORY == 0 {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
        }
        let text = (0..rng.usize(30..900)).flat_map(|at| {
            let common = rng.usize(1..=words.len());
            [words[rng.usize(..common)].as_str(), if at % 8 == 7 { "\n" } else { " " }]
        });
        fs::write(file, String::from_iter(text)).unwrap();
    }
    b
}

/// Unlike the tests' helpers, it has no timeout.
fn output(command: &mut Command) -> String {
    let output = command.stdout(Stdio::piped()).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn seconds(b: &Bench, script: &str) -> f64 {
    let start = Instant::now();
    output(b.s.command("sh").args(["-ec", script]));
    start.elapsed().as_secs_f64()
}

fn disk_megabytes(dir: &Path) -> f64 {
    let text = output(Command::new("du").arg("-sB1").arg(dir));
    text.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1e6
}

fn first_copy(files: &str, b: &Bench) {
    let afresh = |clear: &str, script: &str| {
        seconds(b, &format!("{clear}; sync"));
        seconds(b, script)
    };
    let run = "agentwatch run --history -- true";
    let [git, own, without] = compare(
        &format!("The first copy of {files} files (s)"),
        3,
        [
            ("shadow git", &|| afresh("rm -rf $S/shadow", SHADOW_GIT)),
            ("run --history -- true", &|| afresh("agentwatch history --purge", run)),
            ("run -- true, with no copy", &|| {
                afresh("true", "cd $S/outside; agentwatch run -- true")
            }),
        ],
    );
    target("what the copy adds, over shadow git", (own - without) / git, 0.5);
    let store = || {
        pause();
        disk_megabytes(&b.s.state.join("history"))
    };
    let (first, git) = (store(), disk_megabytes(&b.s.dir.join("shadow")));
    line("the tree on disk, MB", format_args!("{:.1}", disk_megabytes(&b.s.root)));
    target("the store, MB, beside shadow git's", first, git);
    let worktree = format!("cd $S/outside; {run}");
    seconds(b, "cp -a . $S/outside");
    let mut size = first;
    for (name, script) in [("a second session", run), ("a second worktree", &worktree)] {
        let (time, now) = (seconds(b, script), store());
        line(name, format_args!("{time:.3} s, {:+.1} MB", now - size));
        size = now;
    }
}

fn calls(small: &Bench, large: &Bench) {
    let mut off = project(1000);
    off.s.write(off.s.state.join("policy.toml"), "[history]\nenabled = false\n");
    off.daemon.signal(Signal::HUP);
    let time = |b: &Bench, wrapper: &[&str], job: &[&str]| {
        output(&mut b.job(wrapper, &[&["calls"], job].concat())).trim().parse::<f64>().unwrap()
            / 1e3
    };
    let own = |b, flag| {
        time(
            b,
            &["agentwatch", "run", flag, "--"],
            &["100", "exec agentwatch hook", "exec agentwatch hook"],
        )
    };
    let git = |b| time(b, &[], &["5", "", SHADOW_GIT]);
    let doover = |b| time(b, &[], &["1", &format!("{DOOVER} pre"), &format!("{DOOVER} post")]);
    let [bare, without, with_small, with_large, _, git_large, ..] = compare(
        "A call that changes ten small files, with its hooks (ms)",
        5,
        [
            ("the changes alone", &|| time(small, &[], &["100", "", ""])),
            ("agentwatch, history off", &|| own(&off, "--quiet")),
            ("agentwatch, 1,000 files", &|| own(small, "--history")),
            ("agentwatch, 100,000 files", &|| own(large, "--history")),
            ("shadow git, 1,000 files", &|| git(small)),
            ("shadow git, 100,000 files", &|| git(large)),
            ("doover, 1,000 files", &|| doover(small)),
            ("doover, 100,000 files", &|| doover(large)),
        ],
    );
    target("added by history, 1,000 files", with_small - without, 5.);
    target("added by history, 100,000 files", with_large - without, 5.);
    target("the same, over shadow git's step", (with_large - without) / (git_large - bare), 0.05);
    target("the whole call, 100,000 files over 1,000", with_large / with_small, 1.2);
}

/// Of the last call of the sessions that [`calls`] has left.
fn commands(small: &Bench, large: &Bench) {
    for b in [small, large] {
        output(&mut b.job(
            &["agentwatch", "run", "--history", "--"],
            &["calls", "100", "exec agentwatch hook", "exec agentwatch hook"],
        ));
    }
    let undo = "agentwatch undo --yes --call call-99; agentwatch redo --yes";
    for (name, script) in [("diff", "agentwatch diff --call call-99"), ("undo and redo", undo)] {
        let [small, large] = compare(
            &format!("{name} of one call (ms)"),
            15,
            [
                ("1,000 files", &|| seconds(small, script) * 1e3),
                ("100,000 files", &|| seconds(large, script) * 1e3),
            ],
        );
        target("100,000 files over 1,000", large / small, 1.2);
    }
}

/// From a write outside the session to the next one in the store, which is idle otherwise.
fn outside_edits(b: &Bench) {
    let _session = b.s.idle_session(&["--history"]);
    let log = b.s.state.join("history/0/copies.db-wal");
    let written = || log.metadata().and_then(|it| it.modified()).unwrap();
    let delay = |number: usize| {
        thread::sleep(Duration::from_millis(300));
        let (before, start) = (written(), Instant::now());
        fs::write(b.s.root.join(source_file(number * 997)), format!("edit {number}")).unwrap();
        while written() == before {
            thread::sleep(Duration::from_micros(500));
        }
        start.elapsed().as_secs_f64() * 1e3
    };
    heading("Until an edit from outside is copied, 100,000 files (ms)");
    target("the longest of 50", (0..50).map(delay).fold(0., f64::max), 200.);
}
