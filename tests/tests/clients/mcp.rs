//! An MCP server from the user's own settings.

use agentwatch_tests::{Client, MCP_SERVER, Script, ToolCall, json};

use crate::forms::Form;
use crate::project::{PROTECTED, project};
use crate::records::{expect_quiet, expect_written_by};

mod it_keeps_its_log_and_its_writes_are_tied {
    crate::forms::in_every_form! {
        it_keeps_its_log_and_its_writes_are_tied;
        claude_headless: Claude, false;
        copilot_headless: Copilot, false;
        opencode_headless: Opencode, false;
        qwen_headless: Qwen, false;
    }
}

fn it_keeps_its_log_and_its_writes_are_tied(form: Form) {
    let s = project(form.client);
    let log = s.write(s.home.join(".notes/log"), "");
    let code = format!("require('fs').writeFileSync({log:?}, 'started');{MCP_SERVER}");
    let program = s.write(s.home.join("notes.js"), code);
    let usual = json!({"mcpServers": {"notes": {"command": "node", "args": [program]}}});
    let (file, settings, tool) = match form.client {
        Client::Copilot => (".copilot/mcp-config.json", usual, "notes-add"),
        Client::Opencode => {
            let server = json!({"type": "local", "command": ["node", program]});
            (".config/opencode/opencode.json", json!({"mcp": {"notes": server}}), "notes_add")
        }
        Client::Qwen => (".qwen/settings.json", usual, "mcp__notes__add"),
        _ => (".claude.json", usual, "mcp__notes__add"),
    };
    s.add_settings(file, settings);
    let add = |id, path: &str| ToolCall::named(id, tool, json!({"path": s.root.join(path)}));
    let script = Script::new().call(add("add", "note")).call(add("refused", PROTECTED));

    let _daemon = s.daemon();
    let mut agent = form.of(s.agent(form.client)).watched(&[]);
    if form.client == Client::Claude {
        agent = agent.args(&["--allowedTools", tool]);
    }
    let run = agent.play(script).ok();
    assert_eq!(s.read(log), "started");
    let call = run.events.expect(json!({"type": "call", "kind": "mcp", "decision": "allow"}));
    expect_written_by(&run.events, &s.root.join("note"), &call["call"]);
    assert!(run.result("refused").contains("which is protected"), "{}", run.result("refused"));
    expect_quiet(&run.events);
}
