//! A kernel that preempts its own code can skip a check. No attempt then goes uncounted, and nothing
//! claims that it cannot happen.

use std::fs;

use agentwatch_tests::{
    Scratch, USER, can_skip_checks, in_guest, json, refuses_all, refusing_layer,
    with_private_mounts,
};

/// Eight processes that each open the file for five seconds. One that is killed is replaced, and
/// each counts an attempt just before it makes it.
const HAMMER: &str = r#"
import mmap, os, time
counts = memoryview(mmap.mmap(-1, 8 * 8)).cast("Q")
end = time.monotonic() + 5
def hammer(slot):
    while time.monotonic() < end:
        counts[slot] += 1
        try:
            os.write(file := os.open("hooks/gate.sh", os.O_WRONLY | os.O_APPEND), b"x")
            os.close(file)
        except OSError:
            pass
def start(slot):
    if not (pid := os.fork()):
        hammer(slot)
        os._exit(0)
    return pid
slots, killed = {start(slot): slot for slot in range(8)}, 0
while slots:
    pid, status = os.wait()
    slot = slots.pop(pid)
    if status:
        killed += 1
        slots[start(slot)] = slot
print(sum(counts), killed)
"#;

#[test]
#[ignore = "slow: five seconds of load"]
fn each_attempt_of_eight_processes_is_refused_restored_or_counted() {
    let s = Scratch::new();
    s.write("agentwatch.toml", "[harness]\nprotect = [\"hooks/**\"]\n");
    s.write("hooks/gate.sh", "deny\n");
    let s = s.owned_by(USER);
    let _daemon = s.daemon();
    let run = s.run(&[], &["python3", "-c", HAMMER]).ok();
    let numbers =
        Vec::from_iter(run.stdout.split_whitespace().map(|it| it.parse::<u64>().unwrap()));
    let (attempts, killed) = (numbers[0], numbers[1]);
    let writes = run.events.writes().under(s.root.join("hooks"));
    let [refused, done] =
        ["denied", "done"].map(|it| writes.matching(json!({"outcome": it})).total());
    let losses = run.events.matching(json!({"type": "loss"}));
    let restored = run.events.matching(json!({"action": "restored"})).len();
    println!(
        "{attempts} attempts: {refused} refused, {done} recorded, {restored} restores, up to {} lost",
        losses.total()
    );
    // A process that the daemon kills may have counted an attempt that it never made.
    assert!(attempts > 8 && writes.total() + losses.total() + killed >= attempts);
    assert!(done == 0 || restored > 0);
    assert_eq!(s.read("hooks/gate.sh"), "deny\n");
    assert!(done == 0 || !refuses_all());
    if can_skip_checks() {
        assert!(done == 0 || losses.field("cause").contains(&"skipped"), "{losses:?}");
        assert!(run.has_layer("landlock") && run.stderr.contains("can get past bpf-override"));
    }
}

#[test]
fn the_model_is_read_again_for_each_session() {
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    let can_switch = in_guest() && lockdown.contains("[none]") && refusing_layer().is_none();
    if !can_switch {
        // Under lockdown the model stays as it was at boot. This machine's is not the test's to change.
        let run = Scratch::new().enforce("true").ok();
        assert_eq!(run.session()["skippable"].is_string(), can_skip_checks());
        return;
    }
    let s = Scratch::new();
    fs::remove_file(s.state.join("policy.toml")).unwrap();
    let _daemon = s.daemon();
    let switch = |model: &str| {
        with_private_mounts(|| {
            s.sh(&format!("mkdir -p debug; mount -t debugfs x debug; echo {model} > debug/sched/preempt; umount debug"));
        });
        s.enforce("true").ok()
    };
    let (full, voluntary) = (switch("full"), switch("voluntary"));
    assert!(full.has_layer("landlock") && full.stderr.contains("preempt=full"), "{full:?}");
    assert!(
        voluntary.has_layer("bpf-override") && !voluntary.has_layer("landlock"),
        "{voluntary:?}"
    );
}
