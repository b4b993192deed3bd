//! An upgrade in the middle of a session: today's daemon starts on the state that 0.1.0 left.

use std::fs;
use std::os::unix::fs::MetadataExt as _;
use std::path::PathBuf;

use agentwatch_tests::{Cgroup, Records, Scratch, Shell, Tree, Value, json, wait_for};

use super::peer::Peer;
use super::{assert_kept, install_state, old_records, project, read_relocated, records_after};

/// The session that was running.
const ID: &str = "918cdbf307";

#[test]
fn a_running_session_is_taken_over() {
    let s = project("policy/host.toml");
    let cgroup = Cgroup { path: s.cgroup.path.join(format!("agentwatch-{ID}")) };
    fs::create_dir(&cgroup.path).unwrap();
    let mut shell = Shell::start(cgroup.enter(&mut s.command("bash")), PathBuf::new());
    let client = process_id(shell.process.pid());
    let (saved, counters) = install_session(&s, &cgroup, &client);
    let quarantine = s.state.join("quarantine").join(ID);
    let quarantined = Tree::of(&quarantine);
    let before = Tree::of(s.root.join("harness"));
    s.write("harness/edited.sh", "changed while there was no daemon");

    let _daemon = s.daemon();
    let last_cursor = old_records().last().unwrap()["cursor"].clone();
    let new_records = || records_after(&s, &last_cursor).matching(json!({"session": ID}));
    let wait_for_record = |pattern: Value| {
        wait_for(&pattern.to_string(), || new_records().matching(pattern.clone()).first().cloned())
    };

    // The hook is given the saved rules and grant.
    let mut hook = Peer::start(&s, &cgroup);
    let context = hook.ask(&json!({"v": 1, "request": "context"}));
    hook.exit();
    let expected = json!([{"session": ID, "mode": "enforce", "rules": saved["rules"], "grants": saved["grants"]}]);
    assert_kept("the context", &expected, &context["sessions"], &[]);

    // Only the old baseline has these contents.
    let path = s.root.join("harness/edited.sh");
    let restore = wait_for_record(json!({"action": "restored", "path": path}));
    assert_eq!(s.read(&path), "exit 1\n");
    assert!(s.read(restore["quarantine"].as_str().unwrap()).starts_with("changed while"));

    // The kernel enforces the saved rules and grant.
    shell.ok("echo granted > harness/open.sh");
    if shell.run("echo forbidden > harness/lint.sh") == 0 {
        wait_for_record(json!({"action": "restored", "path": s.root.join("harness/lint.sh")}));
    }
    shell.exit(0);
    let closing = wait_for_record(json!({"type": "session", "state": "ended"}));
    let records = new_records();
    assert_eq!(before.diff(&Tree::of(s.root.join("harness"))), [s.root.join("harness/open.sh")]);

    // Any other entry of the baseline that was read wrongly would have had a response too.
    let responses = records.matching(json!({"type": "response"})).under(&s.root);
    assert!(
        responses.paths().iter().all(|it| *it == path || it.ends_with("lint.sh")),
        "{responses:?}"
    );
    let now = Tree::of(&quarantine);
    assert!(quarantined.0.iter().all(|(path, entry)| now.0.get(path) == Some(entry)));

    // The client is still known, and the counters go on.
    let fork = records.expect(json!({"event": "fork", "ppid": client["pid"]}));
    assert!(fork["branch"].is_object(), "a client's child starts a subtree: {fork}");
    records.expect(json!({"type": "loss", "cause": "daemon-down", "since": counters["watched"]}));
    let count = |name| counters[name].as_u64().unwrap();
    assert_eq!(records.alerts()[0]["id"], format!("{ID}-{}", count("alerts") + 1));
    let mut expected = saved["start"].clone();
    expected["writes"] = json!(count("writes") + records.writes().total());
    expected["denied"] =
        json!(count("denied") + records.matching(json!({"outcome": "denied"})).total());
    assert_kept("the closing record", &expected, &closing, &["state", "alerts"]);
}

/// Installs the released state, changed only to name this boot, `cgroup` and a live `client`.
/// Returns the saved session and its counters.
fn install_session(s: &Scratch, cgroup: &Cgroup, client: &Value) -> (Value, Value) {
    install_state(s, "store.db");
    install_state(s, "quarantine");
    let read = |name: &str| read_relocated(s, &format!("state/{name}"));
    let baseline = format!("baselines/{ID}.jsonl");
    s.write(s.state.join(&baseline), read(&baseline));

    let name = format!("running/{ID}.json");
    let mut saved = Records::parse(&read(&name))[0].clone();
    saved["boot"] = s.read("/proc/sys/kernel/random/boot_id").trim().into();
    saved["cgroup"]["inode"] = cgroup.path.metadata().unwrap().ino().into();
    saved["launcher"] = client.clone();
    s.write(s.state.join(name), saved.to_string());

    let name = format!("running/{ID}.tally");
    let mut counters = Records::parse(&read(&name))[0].clone();
    counters["clients"][0] = client.clone();
    s.write(s.state.join(&name), format!("{:1$}", counters.to_string(), read(&name).len()));
    (saved, counters)
}

/// A process as the saved state names it: its pid and start time.
fn process_id(pid: u32) -> Value {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let start: u64 = stat.split(' ').nth(21).unwrap().parse().unwrap();
    json!({"pid": pid, "start": start})
}
