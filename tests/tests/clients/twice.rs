//! A hook that both the project's and the user's settings register, with different commands.

use agentwatch_tests::{Client, Scratch, Script, ToolCall, json};

use crate::forms::Form;
use crate::project::{PROTECTED, project};
use crate::records::expect_quiet;

mod each_call_is_recorded_once {
    crate::forms::in_every_form! {
        each_call_is_recorded_once;
        claude_headless: Claude, false;
        codex_headless: Codex, false;
        gemini_headless: Gemini, false;
        copilot_headless: Copilot, false;
        opencode_headless: Opencode, false;
        qwen_headless: Qwen, false;
    }
}

fn each_call_is_recorded_once(form: Form) {
    let s = project(form.client);
    register_for_user(&s, form.client);
    s.write(s.home.join(".cache/ran"), "");
    let script = Script::new()
        .call(ToolCall::shell("first", "echo >> made"))
        .call(ToolCall::shell("again", "echo >> made"))
        .call(ToolCall::shell("refused", &format!("echo >> {PROTECTED}")));

    let _daemon = s.daemon();
    let run = form.of(s.agent(form.client)).watched(&[]).play(script).ok();
    assert!(s.read(s.home.join(".cache/ran")).len() >= 3, "no second hook in {:?}", run.run);
    let calls = run.events.matching(json!({"type": "call"}));
    assert_eq!(calls.field("decision"), ["allow", "allow", "deny"]);
    assert_eq!(run.events.matching(json!({"type": "call-end"})).len(), 2);
    assert_eq!(run.events.under(s.root.join("made")).field("call"), calls.field("call")[..2]);
    expect_quiet(&run.events);
}

fn register_for_user(s: &Scratch, client: Client) {
    let command = "echo >> ~/.cache/ran; agentwatch hook";
    let (file, events) = match client {
        Client::Claude => (".claude/settings.json", ["PreToolUse", "PostToolUse"]),
        Client::Codex => (".codex/hooks.json", ["PreToolUse", "PostToolUse"]),
        Client::Gemini => (".gemini/settings.json", ["BeforeTool", "AfterTool"]),
        Client::Qwen => (".qwen/settings.json", ["PreToolUse", "PostToolUse"]),
        Client::Copilot => {
            // It also reads Claude Code's settings, and has another shape for these two names.
            s.sh("agentwatch init --client claude");
            let entries = json!([{"type": "command", "bash": command}]);
            let hooks =
                json!({"version": 1, "hooks": {"preToolUse": entries, "postToolUse": entries}});
            return s.add_settings(".copilot/hooks/own.json", hooks);
        }
        Client::Opencode => {
            let plugin = s.read(".opencode/plugins/agentwatch.js");
            let plugin = plugin.replace("COMMAND = \"", "COMMAND = \"echo >> ~/.cache/ran; ");
            return drop(s.write(s.home.join(".config/opencode/plugins/agentwatch.js"), plugin));
        }
    };
    let group = json!([{"hooks": [{"type": "command", "command": command}]}]);
    s.add_settings(file, json!({"hooks": {events[0]: group, events[1]: group}}));
}
