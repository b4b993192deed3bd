//! `agentwatch reconcile` on files as they come.

use agentwatch_tests::{Exec as _, Records, Run, Scratch, Value, json};

fn lines<'a>(records: impl IntoIterator<Item = &'a Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

fn session(s: &Scratch) -> Run {
    let client = s.stand_in().write("w", "a", "echo > a").shell("s", "cp a b; cp a $S/outside");
    client.itself("echo > stray").run(&["--mode", "audit"])
}

#[test]
fn damaged_files_give_the_same_result_with_notes() {
    let s = Scratch::new();
    let run = session(&s);
    assert_eq!(run.events.alerts().field("rule"), ["outside-root", "unexplained-write"]);
    let clean = s.reconcile("", &lines(run.events.iter())).ok();
    assert_eq!((clean.records(), &*clean.stderr), (run.events.clone(), ""));

    let mut events = [&run.events[..], &run.events[..]].concat();
    events.iter_mut().for_each(|record| record["host"] = "ci".into());
    events.push(json!({"v": 1, "type": "weather", "time": "2026-01-01T00:00:00Z"}));
    fastrand::Rng::with_seed(4).shuffle(&mut events);
    let events = format!("\u{feff}{}\n{{\"v\":1,\"ty", lines(&events)).replace('\n', "\r\n");
    let log = lines(run.events.matching(json!({"type": "call"})).iter());
    let damaged = s.reconcile(&log, &events).ok();
    assert_eq!(damaged.records(), run.events);
    for note in ["torn", "duplicate", "out-of-order", "unknown fields", "weather"] {
        assert!(damaged.stderr.contains(note), "no {note:?} in {damaged:?}");
    }
}

#[test]
fn sessions_in_one_file_stay_apart() {
    let s = Scratch::new();
    let runs = [session(&s), session(&s)];
    let both = s.reconcile("", &lines(runs.iter().flat_map(|run| run.events.iter()))).ok();
    for run in runs {
        let own = both.records().matching(json!({"session": run.session()["session"]}));
        assert_eq!(own, run.events);
    }
}

#[test]
fn a_teams_own_hook_takes_part() {
    let s = Scratch::new();
    let log = s.write(".git/log", "");
    let logs = |mut call: Value| {
        call["time"] = "%s".into();
        format!("printf '{call}\\n' $(date -u +%FT%T.%6NZ) >> .git/log")
    };
    let call = |id, tool, decision| json!({"v": 1, "type": "call", "session": "theirs", "call": id, "tool": tool, "decision": decision});
    let (mut write, mut shell) = (call("w", "Write", "allow"), call("s", "Bash", "allow"));
    let mut refused = call("no", "Write", "deny");
    (write["paths"], shell["command"]) = (json!([s.root.join("a")]), "cp a b".into());
    refused["paths"] = json!([s.outside.join("c")]);
    let script = [
        &logs(write),
        "echo > a",
        &logs(shell),
        "bash -c 'cp a b'",
        &logs(refused),
        "echo > $S/outside/c; echo > stray; exit",
    ];
    let run = s.audit(&script.join("\n")).ok();
    let result = s.reconcile(&s.read(log), &lines(run.events.iter())).ok().records();
    result.expect(json!({"path": s.root.join("a"), "call": "w", "verdict": "declared"}));
    result.expect(
        json!({"path": s.root.join("b"), "call": "s", "verdict": "implied", "certain": null}),
    );
    assert_eq!(result.alerts().field("rule"), ["outside-root", "after-deny", "unexplained-write"]);
}

#[test]
fn writes_with_no_processes_or_policy_are_matched_by_path_and_time() {
    let s = Scratch::new();
    let time = |second: u32| format!("2026-01-01T00:00:{second:02}Z");
    let write = |second, path: &str| {
        json!({"type": "write", "time": time(second), "session": "s", "pid": 7, "op": "open",
               "path": s.root.join(path), "outcome": "done"})
    };
    let log = [
        json!({"time": time(2), "call": "w", "tool": "Write", "decision": "allow", "paths": [s.root.join("a")]}),
        json!({"time": time(4), "call": null, "tool": "Bash", "decision": "allow", "command": "make"}),
    ];
    let events = [write(1, "early"), write(2, "a"), write(5, "built"), write(6, "/etc/motd")];
    let output = s.reconcile(&lines(&log), &lines(&events)).ok();
    let result: Records = output.records();
    assert_eq!(result.writes().field("verdict"), ["unexplained", "declared", "implied", "implied"]);
    result
        .expect(json!({"path": s.root.join("built"), "certain": false, "candidates": ["line-2"]}));
    assert_eq!(result.alerts().field("rule"), ["unexplained-write", "outside-root"]);
    assert!(output.stderr.contains("never ended"), "{output:?}");

    let files = ["--allow-log", "../offline/allow.jsonl", "--events", "../offline/events.jsonl"];
    let text = s.agentwatch(&["reconcile"]).args(files).finish().ok().stdout;
    assert!(text.contains("outside-root") && text.contains("/etc/motd"), "{text}");
}

#[test]
fn a_wrong_file_is_named() {
    let s = Scratch::new();
    s.reconcile("", "hello\nworld\n").fails_with("holds no records");
    let absent = ["reconcile", "--allow-log", "/dev/null", "--events", "absent"];
    s.agentwatch(&absent).finish().fails_with("cannot read absent");
}
