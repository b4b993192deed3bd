//! Nothing that a session does goes missing, and nothing else gets in.

use std::path::Path;
use std::process::Stdio;

use agentwatch_tests::syscall::{Arg, Step};
use agentwatch_tests::{Exec as _, Records, Scratch, Signal, Tree, call, json, step, wait_until};
use fastrand::Rng;

const HELPER: &str = env!("CARGO_BIN_EXE_syscall");

/// A path of few names, so that operations meet each other's files and links.
fn random_path(rng: &mut Rng) -> Arg {
    let names = (0..rng.usize(1..4)).map(|_| ["a", "b", "c", "d", "."][rng.usize(..5)]);
    names.collect::<Vec<_>>().join("/").as_str().into()
}

fn random_change(rng: &mut Rng) -> Vec<Step> {
    let (path, other, number) = (random_path(rng), random_path(rng), rng.i32(1..100));
    let cwd = libc::AT_FDCWD;
    let step = match rng.u8(..16) {
        0 | 1 => {
            let open = call!("open", path, libc::O_RDWR | libc::O_CREAT | libc::O_APPEND, 0o644);
            return vec![open, step!(libc::SYS_write, Arg::Back(1), "x", 1)];
        }
        2..=5 => call!("mkdir", path, 0o755),
        6 => step!(libc::SYS_truncate, path, number),
        7 => call!("unlink", path),
        8 => call!("rmdir", path),
        9 => call!("rename", path, other),
        10 => step!(libc::SYS_renameat2, cwd, path, cwd, other, 2),
        11 => call!("symlink", path, other),
        12 => call!("chmod", path, 0o700 | number),
        13 => call!("lchown", path, number, number),
        14 => step!(libc::SYS_setxattr, path, "user.a", number.to_string().as_str(), 1),
        _ => call!("mknod", path, 0o644),
    };
    vec![step]
}

/// Whether a record is about `path` itself, or moved a directory above it.
fn accounts_for(records: &Records, path: &Path) -> bool {
    records.iter().any(|record| {
        let names = ["path", "to"].into_iter().filter_map(|field| record[field].as_str());
        names
            .map(Path::new)
            .any(|name| name == path || record["op"] == "rename" && path.starts_with(name))
    })
}

#[test]
fn records_account_for_every_difference_in_the_tree() {
    let s = Scratch::new();
    let _daemon = s.daemon();
    let _attached = s.keep_attached();
    // `read` on a silent pipe sleeps without the cost of starting a program.
    let noise = "while :; do : > $S/outside/noise; read -t 0.01; done";
    let _outsider = s.command("bash").args(["-c", noise]).stdin(Stdio::piped()).start();
    wait_until("the writer outside the session", || s.outside.join("noise").exists());
    let mut changed = 0;
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        // Many short sessions on one tree, so that one record cannot cover for a missing one.
        let lists: Vec<_> = (0..40).map(|_| random_change(&mut rng)).collect();
        let before = Tree::of(&s.root);
        let (run, endings) = s.syscalls(HELPER, &["--mode", "audit"], &lists);
        let writes = run.events.writes();
        let done = writes.matching(json!({"outcome": "done"}));
        for path in before.diff(&Tree::of(&s.root)) {
            assert!(
                accounts_for(&done, &path),
                "seed {seed}: {} is not in {done:?}",
                path.display()
            );
            changed += 1;
        }
        for ending in endings {
            let errno = (ending.status != 0).then_some(ending.status);
            assert_eq!(
                writes.matching(json!({"pid": ending.pid, "errno": errno})).total(),
                1,
                "seed {seed}"
            );
        }
        assert_eq!(writes.under(&s.root).total(), 40, "seed {seed}: {writes:?}");
        assert_eq!(writes.total(), 40, "seed {seed}: a writer outside the session was recorded");
    }
    assert!(changed > 20, "the operations changed only {changed} paths");
}

#[test]
fn recorded_plus_lost_is_performed_when_the_ring_overflows() {
    const PERFORMED: u64 = 4000;
    let s = Scratch::new();
    let daemon = &mut s.daemon();
    // Long paths fill the ring quickly.
    let dir = s.root.join(vec!["n".repeat(250); 15].join("/"));
    s.write(dir.join("keep"), "");
    let script = format!(
        "cd {}; echo ready; read; for n in $(seq {PERFORMED}); do : > $n; done; echo finished; read",
        dir.display()
    );
    let (mut run, events) = s.run_command(&["--mode", "audit"]);
    let mut run = run.args(["bash", "-c", &script]).stdin(Stdio::piped()).start();
    let mut input = run.stdin();
    run.wait_for_output("ready");
    daemon.pause();
    std::io::Write::write_all(&mut input, b"\n").unwrap();
    run.wait_for_output("finished");
    daemon.signal(Signal::CONT);
    drop(input);
    run.wait();

    let events = Records::read(events);
    let (recorded, lost) =
        (events.writes().under(&dir).total(), events.matching(json!({"type": "loss"})).total());
    assert!(recorded > 0 && lost > 0, "recorded {recorded}, lost {lost}");
    assert_eq!(recorded + lost, PERFORMED);
    assert_eq!(events.last().unwrap()["lost"], lost);
    events.expect(json!({"rule": "events-lost"}));
}
