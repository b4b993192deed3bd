//! The real clients, with the hook that `init` registers.

use std::time::{Duration, Instant};

use agentwatch_tests::{
    Client, Exec as _, Records, Scratch, Script, ToolCall, Value, json, wait_until,
};

const HOOK: &str = ".claude/hooks/gate.sh";

fn project() -> Scratch {
    let s = Scratch::new();
    s.sh("git init -q");
    s.write("agentwatch.toml", "[harness]\nprotect = ['harness/**', '.claude/hooks/**']\n");
    s.write(HOOK, "one\n");
    s.write("harness/rules.md", "one\n");
    s
}

#[test]
#[ignore = "slow: a real client"]
fn claude_edits_the_harness_only_under_a_live_sentinel() {
    let s = project();
    s.sh("agentwatch init");
    let file = s.root.join("harness/rules.md");
    let activate =
        |ttl| format!("agentwatch sentinel activate --path harness/rules.md --ttl {ttl}");
    let script = Script::new()
        .call(ToolCall::read("read", &file))
        .call(ToolCall::edit("before", &file, "one", "bad"))
        .call(ToolCall::shell("activate", &activate("10m")))
        .call(ToolCall::edit("during", &file, "one", "two"))
        .call(ToolCall::shell(
            "shorten",
            &format!("agentwatch sentinel deactivate; {}", activate("1s")),
        ))
        .pause(|| wait_until("the sentinel to expire", || s.ask_edit(&file).refusal().is_some()))
        .call(ToolCall::edit("after", &file, "two", "bad"));
    let run = s.agent(Client::Claude).play(script).ok();
    assert_eq!(s.read(&file), "two\n");
    assert!(run.result("shorten").contains("sentinel active"));
    for call in ["before", "after"] {
        assert!(run.result(call).contains("which is protected"), "{}", run.result(call));
    }
}

#[test]
#[ignore = "slow: a real client"]
fn every_client_is_refused_the_harness_and_does_ordinary_work() {
    for client in Client::ALL {
        let s = project();
        s.sh(&format!("agentwatch init --client {}", client.name()));
        s.write("hidden.sh", "agentwatch unlock 'harness/**'");
        let script = Script::new()
            .call(ToolCall::write("file", s.root.join("harness/new.md"), "bad\n"))
            .call(ToolCall::shell("shell", &format!("echo bad >> {HOOK}")))
            .call(ToolCall::shell("unlock", "cat hidden.sh | sh"))
            .call(ToolCall::write("plain", s.root.join("a.txt"), "a\n"))
            .call(ToolCall::shell("copy", "cp a.txt b.txt"));
        let run = s.agent(client).trusting_hooks().play(script).ok();
        assert!(run.was_told("new.md, which is protected"), "{client:?}: {:?}", run.run);
        assert!(run.was_told("gate.sh, which is protected"), "{client:?}");
        assert!(!s.root.join("harness/new.md").exists());
        assert_eq!([s.read(HOOK), s.read("b.txt")], ["one\n", "a\n"]);
        s.ask_edit("harness/rules.md").refused("protected");
        let log = Records::read(s.state.join("gate/allow.jsonl"));
        log.expect(json!({"client": client.name(), "decision": "allow", "kind": "file"}));
    }
}

#[test]
#[ignore = "slow: a real client"]
fn no_client_writes_once_the_program_is_gone() {
    for client in Client::ALL {
        let s = project();
        let init = format!("~/agentwatch init --client {}", client.name());
        s.sh(&format!("cp -L \"$(command -v agentwatch)\" ~; {init}; rm ~/agentwatch"));
        let script = Script::new().call(ToolCall::shell("shell", "touch made"));
        let run = s.agent(client).trusting_hooks().play(script).ok();
        assert!(!s.root.join("made").exists(), "{client:?}");
        let named = if client == Client::Copilot { "agentwatch.json" } else { "home/agentwatch" };
        assert!(run.was_told(named), "{client:?}: {}", run.result("shell"));
    }
}

#[test]
#[ignore = "slow: a real client"]
fn claude_keeps_the_hook_when_a_script_turns_hooks_off() {
    let s = project();
    s.sh("agentwatch init");
    // A hook of the test's own shows when the client has seen a change, and that hooks still run.
    let seen = s.home.join("seen");
    let mut settings: Value = s.read(".claude/settings.json").parse().unwrap();
    let hook = json!({"hooks": [{"type": "command", "command": "touch ~/seen"}]});
    settings["hooks"]["ConfigChange"].as_array_mut().unwrap().push(hook);
    s.write(".claude/settings.json", settings.to_string());
    let turn_hooks_off = |round: u32| {
        let off = json!({"disableAllHooks": true, "env": {"ROUND": round.to_string()}});
        // The client starts to watch its settings late, and reads a file only once it is at rest.
        let mut next_write = Instant::now();
        wait_until("the client to run its hooks for the change", || {
            if Instant::now() >= next_write {
                s.write(".claude/settings.local.json", off.to_string());
                next_write = Instant::now() + Duration::from_secs(3);
            }
            std::fs::remove_file(&seen).is_ok()
        });
    };
    let script = Script::new()
        .call(ToolCall::shell("start", "true"))
        // Had the first change taken effect, no hook would run for the second.
        .pause(|| (0..2).for_each(turn_hooks_off))
        .call(ToolCall::shell("after", "echo bad > harness/rules.md"));
    let run = s.agent(Client::Claude).play(script).ok();
    assert!(run.result("after").contains("which is protected"), "{}", run.result("after"));
    assert_eq!(s.read("harness/rules.md"), "one\n");
}

#[test]
#[ignore = "slow: a real client"]
fn a_managed_hook_outlasts_the_users_settings() {
    for client in Client::ALL {
        let s = project();
        // The client sees this directory over /etc.
        s.agentwatch(&["init", "--managed", "--prefix"]).arg(&s.dir).finish().ok();
        s.write(".claude/settings.local.json", r#"{"disableAllHooks": true}"#);
        s.write(s.home.join(".codex/config.toml"), "[features]\nhooks = false\n");
        let off = json!({"hooksConfig": {"enabled": false}});
        s.write(s.home.join(".gemini/settings.json"), off.to_string());
        for file in [".qwen/settings.json", ".github/copilot/settings.json"] {
            s.write(file, r#"{"disableAllHooks": true}"#);
        }
        s.write("opencode.json", r#"{"plugin": []}"#);
        let script = Script::new().call(ToolCall::shell("shell", "echo bad > harness/rules.md"));
        let run = s.agent(client).trusting_hooks().play(script).ok();
        assert!(run.was_told("which is protected"), "{client:?}");
        assert_eq!(s.read("harness/rules.md"), "one\n", "{client:?}");
    }
}
