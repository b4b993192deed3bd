//! Cursor's payloads, as its documentation gives them. The real client is not run.

use agentwatch_tests::{Exec as _, Scratch, Value, json};

const RULE: &str = ".cursor/rules/a.mdc";

fn project() -> Scratch {
    let s = Scratch::new();
    s.write(RULE, "one\n");
    s.sh("git init -q; mkdir src; agentwatch init");
    s
}

/// `fields`, with those that every event has.
fn payload(s: &Scratch, event: &str, mut fields: Value) -> String {
    fields["hook_event_name"] = event.into();
    fields["conversation_id"] = "conversation".into();
    fields["cursor_version"] = "3.0.0".into();
    fields["workspace_roots"] = json!([s.root]);
    fields.to_string()
}

/// Runs the registered command away from the project, as Cursor runs the user's hooks.
fn answer(s: &Scratch, input: &str) -> Value {
    let settings: Value = s.read(".cursor/hooks.json").parse().unwrap();
    let entry = &settings["hooks"]["preToolUse"][0];
    assert_eq!([&settings["version"], &entry["failClosed"]], [&json!(1), &json!(true)]);
    let mut shell = s.command("sh");
    shell.args(["-c", entry["command"].as_str().unwrap()]).current_dir(&s.home);
    shell.feed(input).ok().stdout.parse().expect("with `failClosed`, silence is a refusal")
}

#[test]
fn every_call_gets_a_verdict_in_its_words() {
    let s = project();
    let patch = format!("*** Begin Patch\n*** Delete File: {RULE}\n*** End Patch\n");
    for (tool, input, is_refused) in [
        ("Shell", json!({"command": "npm test", "working_directory": s.root}), false),
        ("Shell", json!({"command": format!("rm ../{RULE}"), "working_directory": "src"}), true),
        ("Write", json!({"file_path": s.root.join("src/a.ts")}), false),
        ("Write", json!({"file_path": s.root.join(RULE)}), true),
        ("Write", json!({"path": ".cursor/hooks.json"}), true),
        ("Write", json!({"contents": "no path"}), true),
        ("Delete", json!({"file_path": ".cursor/rules"}), true),
        ("ApplyPatch", json!(patch), true),
        ("Read", json!({"file_path": RULE}), false),
        ("Task", json!({}), false),
        ("MCP:write_file", json!({"path": RULE}), true),
        ("MCP:read_file", json!({"path": RULE}), false),
    ] {
        let call = json!({"tool_name": tool, "tool_input": input, "tool_use_id": "a", "cwd": ""});
        let answer = answer(&s, &payload(&s, "preToolUse", call));
        assert_eq!(
            answer["permission"],
            if is_refused { "deny" } else { "allow" },
            "{tool} {input}"
        );
        assert_eq!(answer["agent_message"].is_string(), is_refused, "{answer}");
    }
}

#[test]
fn its_other_events_and_broken_input_fail_closed_too() {
    let s = project();
    let in_text = json!({"path": RULE}).to_string();
    for (event, fields) in [
        ("beforeShellExecution", json!({"command": format!("rm {RULE}"), "cwd": s.root})),
        (
            "beforeMCPExecution",
            json!({"tool_name": "write_file", "tool_input": in_text, "command": "server"}),
        ),
        ("PreToolUse", json!({"tool_name": "Write", "tool_input": {"file_path": RULE}})),
    ] {
        assert_eq!(answer(&s, &payload(&s, event, fields))["permission"], "deny", "{event}");
    }
    let torn = r#"{"hook_event_name":"preToolUse","tool_name":"Shell","tool_input":{"comm"#;
    assert_eq!(answer(&s, torn)["permission"], "deny");
    s.hook(payload(&s, "afterFileEdit", json!({"file_path": RULE}))).allowed();
}

#[test]
fn a_call_that_two_registrations_announce_is_recorded_once() {
    let s = project();
    let call =
        json!({"tool_name": "Shell", "tool_input": {"command": "touch made"}, "tool_use_id": "a"});
    for (name, event) in [("before", "preToolUse"), ("after", "postToolUse")] {
        s.write(s.home.join(name), payload(&s, event, call.clone()));
    }
    let agent = "import os, subprocess\n\
        def hook(name): subprocess.run(['agentwatch', 'hook'], stdin=open(os.environ['HOME'] + name))\n\
        hook('/before'); hook('/before'); subprocess.run('touch made', shell=True); hook('/after'); hook('/after')";
    let run = s.run(&[], &["python3", "-c", agent]).ok();
    let calls = run.events.matching(json!({"type": "call", "client_session": "conversation"}));
    assert_eq!(calls.field("client"), ["cursor"]);
    assert_eq!(run.events.matching(json!({"type": "call-end"})).len(), 1);
    run.events.expect(json!({"path": s.root.join("made"), "call": "a"}));
}
