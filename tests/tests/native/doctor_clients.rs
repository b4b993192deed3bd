//! What `doctor` says of the clients' versions, and of attribution with a newer one.

use agentwatch_tests::{Exec as _, Scratch, USER, Value, json};

/// Announces a command as Qwen Code does, and runs it with a shell, or else with no sign of the call.
const AGENT: &str = r#"
import json, subprocess, sys
for number in range(3):
    command = f"touch {sys.argv[1]}{number}"
    call = {"timestamp": "now", "permission_mode": "yolo", "tool_name": "run_shell_command",
            "tool_use_id": command, "tool_input": {"command": command}}
    for event in ["PreToolUse", "PostToolUse"]:
        subprocess.run(["agentwatch", "hook"], input=json.dumps({"hook_event_name": event, **call}), text=True)
        if event == "PreToolUse":
            subprocess.run(command if sys.argv[1] == "shell" else command.split(), shell=sys.argv[1] == "shell")
"#;

fn install(s: &Scratch, name: &str, script: &str) {
    let program = s.write(s.bin.with_file_name(name), format!("#!/bin/sh\n{script}\n"));
    s.sh(&format!("chmod 755 {program:?}"));
}

fn qwen(s: &Scratch) -> Value {
    let report: Value = s.agentwatch(&["doctor", "--json"]).finish().ok().stdout.parse().unwrap();
    report["clients"].as_array().unwrap().iter().find(|it| it["client"] == "qwen").unwrap().clone()
}

#[test]
fn a_newer_client_is_named_with_what_its_sessions_show() {
    let s = Scratch::new();
    install(&s, "qwen", "echo 0.100.0");
    install(&s, "claude", "echo '2.1.9 (Claude Code)'");
    install(&s, "codex", "exit 1");
    let s = s.owned_by(USER);
    let _daemon = s.daemon();
    let said = s.agentwatch(&["doctor"]).finish().ok().stdout;
    for words in [
        "Qwen Code 0.100.0 is newer than the tested",
        "Whether attribution works is not known yet",
        "Claude Code 2.1.9 is older than the tested",
        "codex printed no version",
    ] {
        assert!(said.contains(words), "{said}");
    }

    s.run(&[], &["python3", "-c", AGENT, "shell"]).ok();
    assert_eq!(qwen(&s)["attribution"], json!({"works": true, "tied": 3, "untied": 0}));
    for _ in 0..2 {
        s.run(&[], &["python3", "-c", AGENT, "direct"]);
    }
    assert_eq!(qwen(&s)["attribution"], json!({"works": false, "tied": 3, "untied": 6}));
}
