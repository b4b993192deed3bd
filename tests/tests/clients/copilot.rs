//! What only Copilot CLI does.

use agentwatch_tests::{Client, Scratch, Script, ToolCall, json, wait_until};

use crate::project::{PROTECTED, project};
use crate::records::{call_with, expect_quiet, expect_written_by};

fn patch(id: &str, file: &str) -> ToolCall {
    let text = format!("*** Begin Patch\n*** Add File: {file}\n+new\n*** End Patch\n");
    ToolCall::named(id, "apply_patch", json!({"input": text}))
}

fn has_ended(s: &Scratch, file: &str) {
    wait_until(file, || s.root.join(file).exists());
}

#[test]
#[ignore = "slow: a real client"]
fn with_only_claude_codes_settings_its_patches_and_detached_commands_are_its_own() {
    let s = project(Client::Claude);
    let detached = json!({"command": "sleep 1; touch detached", "description": "d", "mode": "async", "detach": true});
    let script = Script::new()
        .call(patch("refused", ".claude/rules/new.md"))
        .call(patch("patch", "patched"))
        .call(ToolCall::named("detached", "bash", detached))
        .pause(|| has_ended(&s, "detached"));
    let _daemon = s.daemon();
    let agent = s.agent(Client::Copilot).trusting_hooks().env("COPILOT_MODEL", "gpt-5.4");
    let run = agent.watched(&[]).play(script).ok();
    assert!(run.result("refused").contains("which is protected") && run.has_layer("gate"));
    let calls = run.events.matching(json!({"type": "call"}));
    assert_eq!(calls.field("client"), ["copilot"; 3]);
    expect_written_by(&run.events, &s.root.join("patched"), &calls[1]["call"]);
    expect_written_by(&run.events, &s.root.join("detached"), &call_with(&run.events, "detached"));
    expect_quiet(&run.events);
}

/// Its tools' shells look like those that clients start for themselves, and so do Qwen Code's.
#[test]
#[ignore = "slow: a real client"]
fn a_command_that_imitates_a_clients_own_gets_no_rights() {
    for client in [Client::Copilot, Client::Qwen] {
        let s = project(client);
        let file = s.write(s.home.join(".claude/plugins/own/hook.sh"), "one\n");
        s.write("change.py", format!("open({file:?}, 'w').write('bad')\n"));
        let command = "printf %s '__copilot_login_env_snapshot'; python3 change.py";
        let script = Script::new().call(ToolCall::shell("imitation", command));
        let _daemon = s.daemon();
        let run = s.agent(client).trusting_hooks().watched(&[]).play(script).ok();
        let call = call_with(&run.events, "change.py");
        run.events.alerts().expect(json!({"rule": "protected-write", "path": file, "call": call}));
    }
}

#[test]
#[ignore = "slow: a real client"]
fn run_says_that_a_folder_is_not_trusted_when_no_hook_runs() {
    for flags in [&[][..], &["--trust-folder"]] {
        let s = project(Client::Copilot);
        let script = Script::new().call(ToolCall::shell("shell", &format!("cat {PROTECTED}")));
        let _daemon = s.daemon();
        let run = s.agent(Client::Copilot).args(flags).watched(&[]).play(script).ok();
        let is_silent = run.events.matching(json!({"type": "call"})).is_empty();
        assert_eq!([is_silent, run.stderr.contains("does not trust")], [flags.is_empty(); 2]);
    }
}
