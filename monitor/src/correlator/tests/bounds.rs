//! Folding, order, and what happens with too much of everything.

use super::*;

#[test]
fn identical_writes_fold_and_are_not_held_for_long() {
    let mut w = World::claude();
    let shell = w.run("a", "make");
    assert_eq!(w.correlator.deadline(), None);
    for path in ["a"; 25].into_iter().chain(["b", "a"]) {
        w.feed(Body::Write(w.change(shell, Op::Open, path)));
    }
    w.correlator.tick(w.now, &mut w.out);
    assert_eq!(w.writes().len(), 4);
    w.correlator.tick(w.correlator.deadline().unwrap(), &mut w.out);
    assert_eq!(Vec::from_iter(w.writes().iter().map(|write| write.count)), [10, 10, 5, 1, 1]);
    assert_eq!(w.correlator.deadline(), None);
}

#[test]
fn times_rise_when_records_overtake_each_other() {
    let mut w = World::claude();
    for path in ["a", "b", "a"] {
        w.wait(-3);
        w.write(w.client, path);
    }
    w.out.records.retain(|record| !matches!(record.body, Body::Alert(_)));
    assert!(w.out.records.is_sorted_by(|earlier, later| earlier.time < later.time));
}

#[test]
fn lost_exits_and_calls_that_never_end_are_forgotten() {
    let mut w = World::claude();
    for n in 0..2000 {
        let shell = w.run(&format!("c{n}"), &format!("job {n}"));
        for _ in 0..40 {
            w.fork(shell);
        }
        w.out.records.clear();
    }
    let deepest = (0..1000).fold(w.last_pid, |parent, _| w.fork(parent));
    assert_eq!(attribution(&w.write(deepest, "out")), implied("c1999"));
    let tree = &w.correlator.tree;
    assert!(tree.get(deepest).unwrap().lineage.upwards().count() < 40);
    assert!((0..w.last_pid).filter_map(|pid| tree.get(pid)).count() <= 1 << 16);
    assert!(w.correlator.open_calls() <= 256 && w.correlator.under_client(w.client));
}

#[test]
fn random_sessions_keep_their_counts_and_replay_alike() {
    let paths = ["a", "b", "a.tmp.1", "harness/a", OUTSIDE, "/tmp/t"];
    let commands = ["make", "make test", "true"];
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut w =
            World::with(&[["/bin/claude", "/bin/agent"][rng.usize(..2)]], &[Layer::Landlock]);
        let (mut pids, mut fed) = (vec![w.client], 0);
        for _ in 0..300 {
            let pid = pids[rng.usize(..pids.len())];
            let (path, command) = (paths[rng.usize(..6)], commands[rng.usize(..3)]);
            let call = format!("c{}", rng.u8(..8));
            match rng.u8(..12) {
                0 => w.begin(bash(&call, command)),
                1 => w.begin(w.edit(&call, path)),
                2 => w.begin(Call { decision: Decision::Deny, ..w.edit(&call, path) }),
                3 => w.end(&call, rng.bool()),
                4 => pids.push(w.shell(command)),
                5 => pids.push(w.spawn(pid, &["/bin/sh", "-c", command])),
                6 => pids.push(w.fork(pid)),
                7 if pid != w.client => w.exit(pid),
                _ => {
                    let write = w.change(pid, Op::ALL[rng.usize(..3)], path);
                    let write = if rng.bool() { failed(write, libc::EACCES) } else { write };
                    for _ in 0..rng.u32(1..15) {
                        w.feed(Body::Write(write.clone()));
                        fed += 1;
                    }
                }
            }
        }
        w.correlator.flush(&mut w.out);
        assert_eq!(w.writes().iter().map(|write| write.count).sum::<u32>(), fed, "seed {seed}");
        w.replays();
    }
}

#[test]
fn huge_calls_push_each_other_out() {
    let mut w = World::claude();
    for n in 0..10 {
        w.begin(Call { reason: Some("x".repeat(1 << 20)), ..bash(&n.to_string(), "make") });
    }
    assert_eq!(w.correlator.open_calls(), 2);
    assert!(w.correlator.calls.get("0").is_none() && w.correlator.calls.is_open("9"));
}
