//! The form in which any agent can announce its calls, and shapes that nobody knows.

use agentwatch_tests::{Exec as _, Records, Scratch, USER, Value, json};

const MANUAL: &str = include_str!("../../../docs/clients.md");

fn project() -> Scratch {
    let s = Scratch::new().owned_by(USER);
    s.write("agentwatch.toml", "[harness]\nprotect = ['rules/**']\n");
    s.write("rules/a.md", "one\n");
    s
}

#[test]
fn the_manuals_example_is_judged_tied_and_undone() {
    let s = project();
    let example = MANUAL.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let commands = ["echo bad > rules/a.md", "echo a > first", "sh stray.sh", "rm old"];
    let calls = format!(
        "for number, command in enumerate({commands:?}):\n    print(shell(f'call-{{number}}', command))\n"
    );
    let agent = s.write(s.home.join("agent.py"), format!("{example}{calls}"));
    s.write("stray.sh", "echo x > ../outside/file");
    s.write("old", "kept\n");

    let _daemon = s.daemon();
    let run = s.run(&[], &["python3", agent.to_str().unwrap()]).ok();
    assert!(run.stdout.contains("a.md, which is protected"), "{run:?}");
    assert!(run.stdout.contains("which is outside the allowed paths"), "{run:?}");
    let calls = run.events.matching(json!({"type": "call", "client": null, "kind": "shell"}));
    assert_eq!(calls.field("decision"), ["deny", "allow", "allow", "allow"]);
    run.events.expect(json!({"path": s.root.join("first"), "call": "call-1", "certain": null}));
    assert_eq!(run.events.alerts().field("call"), ["call-2"]);
    s.agentwatch(&["undo", "--yes", "--call", "call-3"]).finish().ok();
    assert_eq!([s.read("old"), s.read("first"), s.read("rules/a.md")], ["kept\n", "a\n", "one\n"]);
}

#[test]
fn the_paths_that_a_tool_names_are_judged() {
    let s = project();
    let ask = |mut call: Value| {
        let common =
            json!({"agentwatch": 1, "event": "before", "id": "a", "tool": "t", "cwd": s.root});
        for (key, value) in common.as_object().unwrap() {
            call.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        s.hook(call.to_string())
    };
    ask(json!({})).allowed();
    ask(json!({"writes": ["a", "b"], "removes": ["c"]})).allowed();
    ask(json!({"writes": ["a", "rules/b.md"]})).refused("protected");
    ask(json!({"removes": ["rules"]})).refused("protected");
    ask(json!({"command": "true", "writes": ["rules/a.md"]})).refused("protected");
    ask(json!({"writes": "rules/a.md"})).refused("list of paths");
    ask(json!({"writes": ["a"], "id": 1})).refused("`id`");
    ask(json!({"command": ["ls"]})).refused("`command`");
    ask(json!({"event": "start"})).refused("the event `start`");
    ask(json!({"agentwatch": 2})).refused("shape is unknown");
}

#[test]
fn a_call_in_an_unknown_shape_is_refused_with_its_fields_and_none_of_their_values() {
    let s = project();
    for (payload, words) in [
        (json!({"action": "run", "line\u{1b}[2J": "secret"}), "has the fields action, line"),
        (json!({"hook_event_name": "pre_run", "command": "secret"}), "the event `pre_run`"),
        (
            json!({"hook_event_name": "preToolUse", "tool_name": "fs_write"}),
            "the event `preToolUse`",
        ),
    ] {
        let answer = s.hook(payload.to_string());
        let reason = answer.refused(words).refused("for any other agent").refusal().unwrap();
        assert!(!reason.contains("secret") && !reason.contains('\u{1b}'), "{reason}");
    }
    let log = Records::read(s.home.join(".local/state/agentwatch/allow.jsonl"));
    assert_eq!(log.matching(json!({"decision": "deny", "client": null})).len(), 3);
    for event in ["PermissionRequest", "PostToolBatch", "Notification"] {
        s.hook(json!({"hook_event_name": event, "tool_name": "Bash"}).to_string()).allowed();
    }
    s.hook(json!({"hook_event_name": "PreCompact"}).to_string()).allowed();
}
