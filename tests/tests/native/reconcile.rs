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
    assert!(s.reconcile("", "{\"v\":1,\"ty").ok().stderr.contains("torn"));
    let absent = ["reconcile", "--allow-log", "/dev/null", "--events", "absent"];
    s.agentwatch(&absent).finish().fails_with("cannot read absent");
}

fn at(second: u32) -> String {
    format!("2026-01-01T00:{:02}:{:02}Z", second / 60, second % 60)
}

fn bare_write(second: u32, pid: u32, path: impl Into<Value>) -> Value {
    json!({"type": "write", "time": at(second), "session": "s", "pid": pid, "op": "open",
           "path": path.into(), "outcome": "done"})
}

fn bare_call(second: u32, id: &str, decision: &str, path: Option<&str>) -> Value {
    json!({"time": at(second), "call": id, "decision": decision, "paths": Vec::from_iter(path),
           "tool": if path.is_some() { "Edit" } else { "Bash" },
           "command": path.is_none().then_some("make")})
}

#[test]
fn calls_that_never_end_do_not_take_later_writes() {
    let s = Scratch::new();
    let [a, b] = ["a", "b"].map(|name| s.root.join(name).display().to_string());
    let log = [
        bare_call(1, "first", "allow", None),
        bare_call(5, "second", "allow", None),
        bare_call(7, "edit", "allow", Some(&a)),
    ];
    let events = [(2, 1, &*b), (6, 2, &b), (8, 3, &a), (3000, 3, &a), (3001, 4, &a)];
    let events = events.map(|(second, pid, path)| bare_write(second, pid, path));
    let writes = s.reconcile(&lines(&log), &lines(&events)).ok().records().writes();
    let calls: Vec<_> = writes.iter().map(|write| write["call"].as_str()).collect();
    assert_eq!(calls, [Some("first"), Some("second"), Some("edit"), None, None]);
}

#[test]
fn a_refusal_by_a_teams_own_rules_holds_until_it_allows_the_path() {
    let s = Scratch::new();
    let a = s.root.join("a").display().to_string();
    let refused = bare_call(1, "no", "deny", Some(&a));
    let rules = |next: Value| {
        let result = s.reconcile(&lines([&refused, &next]), &lines([&bare_write(3, 1, &*a)]));
        result.ok().records().alerts()
    };
    assert_eq!(rules(bare_call(2, "shell", "allow", None)).field("rule"), ["after-deny"]);
    assert!(rules(bare_call(2, "edit", "allow", Some(&a))).is_empty());
}

#[test]
fn records_of_another_project_are_not_held_to_this_one() {
    let log = bare_call(1, "edit", "allow", Some("/p/src/a.rs"));
    let mut write = bare_write(2, 1, "/p/src/a.rs");
    (write["errno"], write["shard"]) = ("EINTR".into(), 3.into());
    let alert =
        json!({"type": "alert", "time": at(2), "rule": "outside-root", "count": 1, "message": ""});
    let output = Scratch::new().reconcile(&lines([&log]), &lines([&write, &alert])).ok();
    output.records().expect(json!({"call": "edit", "verdict": "declared"}));
    assert!(output.records().alerts().is_empty() && !output.stderr.contains("unreadable"));
    assert!(output.stderr.contains("--root") && output.stderr.contains("shard"), "{output:?}");
}
