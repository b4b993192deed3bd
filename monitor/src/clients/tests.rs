use serde_json::{Value, json};

use super::*;

fn input(json: &Value) -> Input {
    Input::parse(json.to_string().as_bytes(), Ok(()))
}

#[test]
fn every_recorded_payload_goes_to_its_own_adapter() {
    let recorded = [
        (Client::Claude, include_str!("../../../tests/data/payloads/claude.jsonl")),
        (Client::Codex, include_str!("../../../tests/data/payloads/codex.jsonl")),
        (Client::Gemini, include_str!("../../../tests/data/payloads/gemini.jsonl")),
        (Client::Copilot, include_str!("../../../tests/data/payloads/copilot.jsonl")),
        (Client::Qwen, include_str!("../../../tests/data/payloads/qwen.jsonl")),
    ];
    for (client, lines) in recorded {
        for line in lines.lines() {
            let Input { adapter, tools, payload, event, .. } = input(&line.parse().unwrap());
            assert_eq!(adapter.map(|it| it.client), Some(client), "{line}");
            if matches!(event, Some(Event::AfterCall)) {
                let failed = payload.event() == "PostToolUseFailure";
                let expected =
                    Ending { failed, changed: !failed && tools.kind(&payload) == ToolKind::File };
                assert_eq!(tools.read_ending(&payload), expected, "{line}");
            }
        }
    }
}

#[test]
fn a_file_tool_that_did_nothing_reports_no_change() {
    for (event, tool, response) in [
        ("PostToolUse", "Write", json!({"type": "update", "structuredPatch": []})),
        ("PostToolUse", "NotebookEdit", json!({"error": "no such cell"})),
        ("PostToolUseFailure", "Edit", json!(null)),
        ("PostToolUse", "apply_patch", json!("Exit code: 1\nOutput:\nFailed to write file")),
        ("AfterTool", "replace", json!({"error": {"message": "0 occurrences"}})),
        ("AfterTool", "write_file", json!({"returnDisplay": {"fileDiff": "--- a\n+++ a\n"}})),
    ] {
        let Input { tools, payload, .. } =
            input(&json!({"hook_event_name": event, "tool_name": tool, "tool_response": response}));
        assert!(!tools.read_ending(&payload).changed, "{tool}");
    }
}

#[test]
fn an_unlisted_tool_is_judged_by_its_name() {
    for (tool, seen, possible) in [
        ("mcp__fs__write_file", 1, 0),
        ("mcp__fs__move_file", 2, 0),
        ("mcp_fs_findAndReplace", 1, 0),
        ("mcp__fs__read_text_file", 0, 0),
        ("mcp__edit__listDirectory", 0, 0),
        ("mcp__t__w", 0, 1),
    ] {
        let paths = json!({"path": "/nowhere/a", "source": "/nowhere/b"});
        let Input { tools, payload, .. } = input(&json!({"tool_name": tool, "tool_input": paths}));
        let intent = tools.read_call(&payload).unwrap();
        assert_eq!((intent.seen.changes.len(), intent.possible.len()), (seen, possible), "{tool}");
    }
}

#[test]
fn each_tested_version_is_the_one_that_the_tests_install() {
    let package: Value = include_str!("../../../tests/package.json").parse().unwrap();
    let installed = package["dependencies"].as_object().unwrap();
    for adapter in all() {
        let is_own =
            |name: &str| adapter.files.npm_scope.is_some_and(|scope| name.starts_with(scope));
        let version = installed.iter().find(|(name, _)| is_own(name)).and_then(|it| it.1.as_str());
        assert_eq!(adapter.tested, version, "{}", adapter.title);
    }
}

#[test]
fn both_of_copilots_shapes_give_one_call() {
    let usual = input(&json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "timestamp": "2027-01-02T09:34:03.100Z",
        "cwd": "/p", "tool_name": "Write", "tool_input": {"path": "a", "file_text": ""},
    }));
    let arguments = json!({"path": "a", "file_text": ""});
    for arguments in [arguments.to_string().into(), arguments] {
        let own = input(&json!({
            "sessionId": "s", "timestamp": 1_798_882_443_100_u64, "cwd": "/p", "toolName": "create",
            "toolArgs": arguments,
        }));
        let [usual, own] = [&usual, &own].map(|Input { adapter, payload: it, .. }| {
            (adapter.map(|it| it.client), it.event(), it.call_id(), it.time(), it.conversation())
        });
        assert_eq!(usual, own);
    }
}
