//! The daemon's own costs, and how soon and how fast it answers.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use agentwatch_tests::{Exec as _, wait_until};

use crate::bench::Bench;
use crate::figures::{Samples, compare, heading, line, target};
use crate::work::microseconds;

/// How often the daemon's threads are woken in a while.
fn wakeups(bench: &Bench, seconds: u64) -> f64 {
    let before = bench.status("voluntary_ctxt_switches");
    thread::sleep(Duration::from_secs(seconds));
    let after = bench.status("voluntary_ctxt_switches");
    if before.len() == after.len() {
        after.iter().sum::<f64>() - before.iter().sum::<f64>()
    } else {
        f64::NAN
    }
}

pub fn idle() {
    let b = &Bench::new();
    let _session = b.s.idle_session(&[]);
    // The threads that started the session linger for ten seconds.
    thread::sleep(Duration::from_secs(12));
    heading("An idle daemon with an idle session");
    target("wake-ups in 10 s", wakeups(b, 10), 0.);
}

pub fn latency() {
    const WRITES: usize = 400;
    let b = &Bench::new();
    heading(&format!("From a write to its line in tail, {WRITES} writes (ms)"));
    for flag in ["--all", "--json"] {
        let mut tail =
            b.s.agentwatch(&["tail", "--last=0", flag]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(tail.stdout.take().unwrap()).lines().map_while(Result::ok);
        let delays = lines.filter_map(|line| {
            let written: u128 = line.split_once("stamp-")?.1.get(..16)?.parse().ok()?;
            Some((microseconds() - written) as f64 / 1000.)
        });
        let reader = thread::spawn(|| Samples::new(delays.take(WRITES).collect()));
        b.watched(&["stamps", &(WRITES + 20).to_string()]);
        let delays = reader.join().unwrap();
        tail.kill().and_then(|()| tail.wait()).unwrap();
        line(&format!("tail {flag}"), &delays);
        target("99th percentile", delays.percentile(99), 50.);
    }
}

/// A store of about this many records, and the id of a small session with an alert in the middle.
fn filled(records: usize) -> (Bench, String) {
    let b = Bench::in_memory();
    // In parts, since a command may run for only a minute.
    let parts = records.div_ceil(2_000_000);
    let part = (records / 2 / parts).to_string();
    let fill_half = || (0..parts).for_each(|_| _ = b.watched(&["storm", &part]));
    fill_half();
    b.s.enforce("mkdir src; for n in $(seq 200); do : > src/$n; done; : > $S/outside/f");
    let session = b.last_session()["session"].as_str().unwrap().into();
    fill_half();
    (b, session)
}

/// Memory is measured here too, since it takes the same storms.
pub fn queries() {
    let [small, medium, large] = [100_000, 1_000_000, 10_000_000].map(filled);
    for (bench, _) in [&small, &medium, &large] {
        wait_until("the index", || wakeups(bench, 1) == 0.);
    }
    heading("The daemon's peak resident memory, ring included (MB)");
    let [after_one, after_ten] =
        [&medium, &large].map(|(bench, _)| bench.status("VmHWM")[0] / 1024.);
    target("after 1,000,000 events", after_one, 64.);
    target("after 10,000,000", after_ten, 64.);
    for command in ["who", "alerts", "report"] {
        let time = |(b, session): &(Bench, String)| {
            let argument = match command {
                "who" => "src/7",
                "alerts" => "--json",
                _ => session,
            };
            assert!(!b.s.agentwatch(&[command, argument]).finish().ok().stdout.is_empty());
            b.bare(&["spawn", "20", "/dev/null", b.s.bin.to_str().unwrap(), command, argument])
        };
        let [few, many] = compare(
            &format!("agentwatch {command} (µs)"),
            5,
            [("100,000 records", &|| time(&small)), ("10,000,000 records", &|| time(&large))],
        );
        target("the larger over the smaller", many / few, 2.);
    }
}
